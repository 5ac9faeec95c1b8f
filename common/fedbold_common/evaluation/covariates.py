"""How much of a classifier's success a covariate, such as head motion, could explain."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedbold_common.data.cells import to_number
from fedbold_common.data.missing import without_codes
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import auc, json_ready, metrics_with_intervals

MAX_LEVELS = 20
MAX_CODES = 5
MISSING_CODES = (-999, -9999)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([,. ']\d{3})+([.,]\d+)?")


@dataclass(frozen=True, eq=False)
class Covariate:
    """One value a subject, NaN where missing. With `levels`, a value is a level's index."""

    name: str
    values: np.ndarray
    levels: tuple[str, ...] | None = None
    unreadable: tuple[str, ...] = ()

    @classmethod
    def from_cells(cls, name: str, cells: Sequence[str]) -> "Covariate":
        """Numbers are a measure, unless they are two values or a few much-repeated whole codes."""
        cells = [_tidy(cell) for cell in cells]
        _refuse_thousands(name, cells)
        parsed = [parse_cell(cell) for cell in cells]
        values = np.array([value if isinstance(value, float) else math.nan for value in parsed])
        is_code = np.isnan(without_codes(values)) & ~np.isnan(values)
        codes = {f"{code:.0f}" for code in values[is_code]}
        parsed = [None if code else value for code, value in zip(is_code, parsed, strict=True)]
        numbers = [value for value in parsed if isinstance(value, float)]
        words = [value for value in parsed if isinstance(value, str)]
        distinct = set(numbers)
        few = len(distinct) <= min(MAX_CODES, len(numbers) / 3)
        coded = len(distinct) <= 2 or (few and all(number.is_integer() for number in distinct))
        if len(numbers) > len(words) and not coded:
            unreadable = tuple(sorted({*words, *codes}))
            return cls(name, np.where(is_code, np.nan, values), unreadable=unreadable)

        spellings: dict[str, str] = {}
        for word in sorted(set(words)):
            spellings.setdefault(word.casefold(), word)
        levels = {number: f"{number:.12g}" for number in sorted(distinct)} | spellings
        if len(levels) > MAX_LEVELS or len(spellings) > max(2, len(words) / 2):
            raise FedboldError(
                f"The covariate {name!r} holds {len(levels)} different texts, such as "
                f"{words[0]!r}. Give a column of numbers, "
                f"or of up to {MAX_LEVELS} groups with several subjects each."
            )
        places: dict[object, int] = {key: place for place, key in enumerate(levels)}
        keys = [value.casefold() if isinstance(value, str) else value for value in parsed]
        indices = np.array([places.get(key, math.nan) for key in keys], float)
        return cls(name, indices, tuple(levels.values()))

    @property
    def known(self) -> np.ndarray:
        return ~np.isnan(self.values)

    def design(self) -> np.ndarray:
        """Regressors, one row a subject: the measure, or one indicator a level."""
        column = self.values[:, None]
        return column if self.levels is None else 1.0 * (column == np.arange(len(self.levels)))

    def groups(self) -> dict[str, np.ndarray]:
        """Who is in each subgroup: a level, or a third of a measure (a half, below 60 subjects)."""
        if self.levels is not None:
            groups = {level: self.values == place for place, level in enumerate(self.levels)}
        else:
            parts = 3 if self.known.sum() >= 60 else 2
            cuts = np.nanquantile(self.values, np.arange(1, parts) / parts)
            places = np.where(self.known, np.searchsorted(cuts, self.values), -1)
            members = (places == place for place in np.unique(places[self.known]))
            groups = {_extent(self.values[inside]): inside for inside in members}
        return groups if self.known.all() else groups | {"(missing)": ~self.known}


def assess_covariate(
    covariate: Covariate, labels: np.ndarray, all_scores: np.ndarray, predictions: np.ndarray | None
) -> dict[str, Any]:
    """Figures over the subjects who have a value, ready for JSON.

    `auc` is the covariate's own: below one half, the positive class has the lower values. Of two
    levels the later counts as higher; more levels are ranked by their share of positives, which
    flatters the covariate. Their `correlation` with the score is the correlation ratio.
    """
    known = covariate.known
    if not known.any():
        raise FedboldError(
            f"The covariate {covariate.name!r} has no value for any labelled subject. Leave it out."
        )
    truth, scores, design = labels[known], all_scores[known], covariate.design()[known]
    own = basis = covariate.values[known]
    if len(covariate.levels or ()) > 2:
        own = design @ (truth @ design / design.sum(axis=0))
        basis = design @ (scores @ design / design.sum(axis=0))

    varied = np.ptp(basis) > 0 and np.ptp(scores) > 0
    result = {
        "kind": "numeric" if covariate.levels is None else "categorical",
        "subjects": known.sum(),
        "missing": (~known).sum(),
        "correlation": np.corrcoef(basis, scores)[0, 1] if varied else math.nan,
        "model_auc": auc(truth, scores),
        **_auc("auc", truth, own),
        **_auc("adjusted_auc", truth, regress_out(scores, design)),
        "subgroups": [
            {
                "group": group,
                "subjects": inside.sum(),
                "positives": labels[inside].sum(),
                **metrics_with_intervals(
                    labels[inside],
                    all_scores[inside],
                    None if predictions is None else predictions[inside],
                ),
            }
            for group, inside in covariate.groups().items()
        ],
    }
    return dict(json_ready(result))


def assess_together(
    covariates: Sequence[Covariate], labels: np.ndarray, all_scores: np.ndarray
) -> dict[str, Any] | None:
    """The AUC with several covariates regressed out at once, over subjects who have them all."""
    known = np.all([each.known for each in covariates], axis=0)
    if len(covariates) < 2 or not known.any():
        return None
    truth, scores = labels[known], all_scores[known]
    design = np.hstack([each.design() for each in covariates])[known]
    adjusted = _auc("adjusted_auc", truth, regress_out(scores, design))
    return dict(json_ready({"subjects": len(truth), "model_auc": auc(truth, scores), **adjusted}))


def regress_out(scores: np.ndarray, design: np.ndarray) -> np.ndarray:
    """What a least-squares fit on the regressors leaves of the scores."""
    centred, regressors = scores - scores.mean(), design - design.mean(axis=0)
    # Rounded, so that arithmetic noise cannot rank subjects whom the fit leaves tied.
    return np.round(centred - regressors @ np.linalg.lstsq(regressors, centred)[0], 12)


def _auc(name: str, labels: np.ndarray, scores: np.ndarray) -> dict[str, Any]:
    found = metrics_with_intervals(labels, scores, None)
    return {name: found["auc"], f"{name}_interval": found["auc_interval"]}


def _refuse_thousands(name: str, cells: Sequence[str]) -> None:
    """Beside 987, the cell 1,234 may be a thousand times more than it reads."""
    grouped = [cell for cell in cells if _THOUSANDS.fullmatch(cell)]
    others = [cell for cell in cells if not _THOUSANDS.fullmatch(cell)]
    plain = [cell for cell in others if isinstance(parse_cell(cell), float)]
    unclear = plain and all(cell.lstrip("-").isdecimal() for cell in plain)
    if grouped and (unclear or None in map(to_number, grouped)):
        raise FedboldError(
            f"The covariate {name!r} has values such as {grouped[0]!r}, which may hold a thousands "
            "separator. Save the column without one, or with the same decimals throughout."
        )


def _tidy(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", cell).split())


def parse_cell(cell: str) -> float | str | None:
    """A number, a word, or None for a missing value."""
    cell = _tidy(cell)
    number = to_number(cell)
    if number is None:
        return cell.removesuffix(".")
    return number if math.isfinite(number) and number not in MISSING_CODES else None


def cell_key(cell: str) -> str:
    """The same for every spelling of one value, such as `Trio`, `TRIO.` or `1` and `1.0`."""
    return str(parse_cell(cell)).casefold()


def _extent(values: np.ndarray) -> str:
    low, high = (f"{end:.4g}" for end in (values.min(), values.max()))
    return low if low == high else f"{low} to {high}"
