"""Refuse series that cannot be what they are given as: noise, transposed, or in another order.

Every check reads a site's mean correlations, from a sample of its subjects. They are measured in
docs/results.md.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from fedbold_common.connectivity import spectral, summed_correlations, to_edges, to_matrices, unit
from fedbold_common.data.atlases import describe, region_centroids
from fedbold_common.data.cohort import Atlas, Cohort, Subject
from fedbold_common.errors import FedboldError

MIN_TO_JUDGE = 10
"""Fewer subjects say too little about a site."""
_SAMPLE = 32
_MIN_REGIONS, _MAX_REGIONS = 8, 128
_MAX_TIME_POINTS = 200
_CHANCE_Z = 6.0
_SMOOTH = 3.0
_RIDGE = 0.1

_MIN_PLACED, _NEAR_SHARE, _MIN_NEAR = 30, 0.05, 5
_MISPLACED = 0.25
"""A share of direct coupling that is between near regions. Real sites have 0.58 or more."""
_BETTER_TIMES = 1.15
_MIN_BRAIN_REGIONS = 60
_UNRELATED, _WELL_RELATED = 0.2, 0.6
"""Correlations with a model's mean connectivity. Real sites reach 0.66 with an unnoised one."""
_UNRELATED_IF_MAPPED = 0.42
"""Mapping makes neighbours alike, whatever the order of the columns that it starts from."""
_ABOVE_NOISE, _NOISELESS = 1.2, 3.0
"""A model's largest eigenvalue over that of pure noise, which falls as privacy noise grows."""

_REORDER = "Put the columns in the atlas's order, or give them a header with the regions' names."


def require_plausible(cohort: Cohort) -> None:
    """Refuse ten or more subjects whose series are not those of brains in the cohort's atlas."""
    if fault := implausibility(cohort):
        raise FedboldError(fault)


def implausibility(cohort: Cohort) -> str | None:
    """Say what is wrong with a cohort's series as a whole, with the remedy."""
    if len(cohort) < MIN_TO_JUDGE or cohort.atlas.size < _MIN_REGIONS:
        return None
    subjects = _sample(cohort.subjects)
    by_region = [np.concatenate(each.runs) for each in subjects]
    columns = _correlations(by_region)
    is_noise = not _share_a_pattern(columns)
    if (is_noise or _is_smooth(by_region)) and _rows_are_regions(subjects):
        return (
            f"The series look transposed: their {cohort.atlas.size} columns behave as time points "
            "do, and their rows as regions. Give time points by regions."
        )
    if is_noise:
        return (
            f"These {len(cohort)} subjects share no pattern of connectivity, as with white noise, "
            "or with columns that are in another order for each subject. Check how the series "
            "were extracted and saved."
        )
    return _misplacement(cohort.atlas, _mean_correlations(subjects))


def is_brain_like(subjects: Sequence[Subject]) -> bool:
    """Whether regions have direct partners, as real ones do in any order and simulated ones lack.

    A simulation may have any anatomy and any effect, so limits from real scans do not bind it.
    """
    return _has_partners(_partial(_mean_correlations(_sample(subjects))))


def unlike_model(cohort: Cohort, model_mean: np.ndarray | None) -> tuple[str, bool] | None:
    """A finding if the cohort's mean edges are unlike a model's, and whether it is certain.

    This needs no coordinates, so it holds for any atlas.
    """
    size = cohort.atlas.size
    if len(cohort) < MIN_TO_JUDGE or size < _MIN_PLACED or model_mean is None:
        return None
    mean = _mean_correlations(_sample(cohort.subjects))
    ours, theirs = spectral(mean, np.log1p), unit(np.nan_to_num(model_mean - model_mean.mean()))

    def likeness(order: np.ndarray) -> float:
        edges = to_edges(ours[np.ix_(order, order)])
        return float(unit(edges - edges.mean()) @ theirs)

    if (found := likeness(np.arange(size))) > _WELL_RELATED:
        return None
    cause = _usual_mistake(cohort.atlas, likeness, _CHANCE_Z / len(theirs) ** 0.5)
    # Wigner's limit on the eigenvalues of a matrix of noise.
    strength = np.linalg.eigvalsh(to_matrices(theirs))[-1] / (2 * (size / len(theirs)) ** 0.5)
    trust = min(strength / _NOISELESS, 1)
    is_unrelated = found < _UNRELATED * trust
    is_doubtful = bool(cohort.mapping) and found < _UNRELATED_IF_MAPPED * trust**2
    if not cause and (strength < _ABOVE_NOISE or not (is_unrelated or is_doubtful)):
        return None
    finding = (
        "The scans' mean connectivity is unlike that of the scans which the model learnt from, "
        f"so their regions seem {cause or 'in another order, or of another atlas'}. {_REORDER}"
    )
    return finding, bool(cause or (is_unrelated and _has_partners(_partial(mean))))


def _sample(subjects: Sequence[Subject]) -> list[Subject]:
    """The same subjects, in whatever order they were given."""
    ordered = sorted(subjects, key=lambda each: each.runs[0][0].tobytes())
    return ordered[:: -(-len(ordered) // _SAMPLE)]


def _mean_correlations(subjects: Sequence[Subject]) -> np.ndarray:
    return summed_correlations([each.runs for each in subjects]).astype(float) / len(subjects)


def _correlations(tables: Sequence[np.ndarray]) -> np.ndarray:
    """Between each table's columns, of shape (tables, columns, columns). Wide ones are thinned."""
    step = -(-tables[0].shape[1] // _MAX_REGIONS)
    columns = (unit((each[:, ::step] - each[:, ::step].mean(axis=0)).T) for each in tables)
    return np.array([each @ each.T for each in columns])


def _share_a_pattern(matrices: np.ndarray) -> bool:
    """Whether any edge, or any mixture of edges, recurs in subjects more than chance explains."""
    # A region that a site never covers makes a pattern, and so does a signal common to all regions.
    live = (matrices.diagonal(axis1=1, axis2=2) > 0).mean(axis=0) > 0.5
    if (regions := live.sum()) < _MIN_REGIONS:
        return True
    matrices = matrices[:, live][:, :, live]
    strength = (matrices.sum(axis=2) - matrices.diagonal(axis1=1, axis2=2)) / (regions - 2)
    edges = to_edges(matrices - strength[:, None] - strength[:, :, None])
    edges = unit(edges - edges.mean(axis=1, keepdims=True))
    count, size = edges.shape
    z = edges.sum(axis=0) * (size / count) ** 0.5
    return bool(
        np.abs(z).max() > _CHANCE_Z
        or np.mean(z**2) > 1 + _CHANCE_Z * (2 / size) ** 0.5
        # Marchenko and Pastur's limit on the eigenvalues of unrelated rows, with a margin.
        or np.linalg.eigvalsh(edges @ edges.T)[-1] > 0.1 + (1 + 1.3 * (count / size) ** 0.5) ** 2
    )


def _is_smooth(tables: Sequence[np.ndarray]) -> bool:
    """Whether every column is alike to its next to the same degree, as time points are."""
    width = min(tables[0].shape[1], _MAX_REGIONS)
    mean = _correlations([each[:, :width] - each.mean(axis=1)[:, None] for each in tables]).mean(0)
    neighbours = mean.diagonal(1)
    spread = 1.48 * np.median(np.abs(neighbours - np.median(neighbours)))
    return bool(np.median(neighbours) - np.median(mean.diagonal(4)) > _SMOOTH * spread)


def _rows_are_regions(subjects: Sequence[Subject]) -> bool:
    """The time points of a resting scan share nothing between subjects but their smoothness."""
    runs = [each.runs[0] for each in subjects]
    if len({len(run) for run in runs}) > 1 or len(runs[0]) < _MIN_REGIONS:
        return False
    by_row = [run[:_MAX_TIME_POINTS].T for run in runs]
    return not _is_smooth(by_row) and _share_a_pattern(_correlations(by_row))


def _partial(mean: np.ndarray) -> np.ndarray:
    """Partial correlations between the regions, with a zero diagonal."""
    precision = np.linalg.inv(mean + _RIDGE * np.eye(len(mean)))
    scale = np.sqrt(precision.diagonal())
    return np.eye(len(mean)) - precision / scale / scale[:, None]


def _has_partners(partial: np.ndarray) -> bool:
    """Whether a region's strongest partner stands far above its fifth and its fifteenth."""
    if len(partial) < _MIN_BRAIN_REGIONS:
        return False
    first, fifth, fifteenth = np.median(-np.sort(-partial, axis=1)[:, [0, 4, 14]], axis=0)
    return bool(first > 1.85 * fifth and first > 3.6 * fifteenth)


def _misplacement(atlas: Atlas, mean: np.ndarray) -> str | None:
    """A region's direct partners are its neighbours, and its twin in the other hemisphere."""
    near, live = _nearness(atlas), mean.diagonal() > 0.5
    if near is None or (live & near.any(axis=1)).sum() < _MIN_PLACED:
        return None
    partial = _partial(mean)
    ranked = np.sort(partial, axis=1)[near.any(axis=1), -near.sum(axis=1).max() :]

    def near_share(order: np.ndarray) -> float:
        return float(partial[np.ix_(order, order)][near].sum() / max(ranked.sum(), 1e-9))

    found = near_share(np.arange(atlas.size))
    cause = _usual_mistake(atlas, near_share, _MISPLACED)
    if not cause and (found > _MISPLACED or not _has_partners(partial)):
        return None
    return (
        f"The columns are not in the order of {describe(atlas)}: only {max(found, 0):.0%} of the "
        "regions' direct coupling is with neighbours and with twins in the other hemisphere. "
        f"They look {cause or 'shuffled, or of another atlas'}. {_REORDER}"
    )


@lru_cache(maxsize=2)
def _nearness(atlas: Atlas) -> np.ndarray | None:
    """For each region, which others lie nearest once the hemispheres are folded together."""
    if (centroids := region_centroids(atlas)) is None:
        return None
    folded = np.column_stack([np.abs(centroids[:, 0]), centroids[:, 1:]])
    distances = np.linalg.norm(folded[:, None] - folded, axis=2)
    np.fill_diagonal(distances, np.nan)
    ranks = distances.argsort(axis=1).argsort(axis=1)
    return (ranks < max(_NEAR_SHARE * atlas.size, _MIN_NEAR)) & np.isfinite(distances)


def _usual_mistake(atlas: Atlas, fit: Callable[[np.ndarray], float], min_fit: float) -> str | None:
    """The usual mistake of order, if any, whose undoing makes the columns fit far better."""
    places = np.arange(atlas.size)
    mistakes = {
        "sorted as text (1, 10, 100, 101 and so on)": np.argsort((places + 1).astype(str)),
        "sorted as text (0, 1, 10, 100 and so on)": np.argsort(places.astype(str)),
        "sorted by name": np.argsort(atlas.regions or places),
        "grouped by hemisphere": np.r_[places[::2], places[1::2]],
        "reversed": places[::-1],
        "shifted one to the right": np.roll(places, 1),
        "shifted one to the left": np.roll(places, -1),
    }
    fits = {name: fit(np.argsort(order)) for name, order in mistakes.items()}
    best = max(fits, key=fits.__getitem__)
    return best if fits[best] > max(min_fit, _BETTER_TIMES * fit(places)) else None
