"""Whether head motion, the scanner or a covariate could be what a run's scores measure."""

from dataclasses import dataclass

import numpy as np

from fedbold_client.evaluation_format import Adjusted, CovariateFigures, Evaluation
from fedbold_client.predictions import SubjectTable
from fedbold_common.data.quality.findings import HIGH_MOTION_MM
from fedbold_common.pages import count, decimal

CHANCE = 0.5
SLIGHT = 0.02
"""A difference of AUC too small to remark on."""
NOTABLE_CORRELATION, STRONG_CORRELATION = 0.3, 0.6
FEW_SUBJECTS = 20
HIGH_MOTION_PERCENTILE = 90
MOTION, SCANNER = "head motion", "the scanner"
_MIN_Z = 2.6
"""A correlation this many standard errors from zero arises by chance once in a hundred."""


@dataclass(frozen=True)
class Correlation:
    """A confound's correlation with the score. `basis` says how it was measured."""

    value: float
    subjects: float
    basis: str = ""

    @property
    def concern(self) -> int:
        """0 if it is slight or may be chance, 1 if it is notable, and 2 if it is strong."""
        size = abs(self.value)
        if size * self.subjects**0.5 < _MIN_Z:
            return 0
        return (size >= NOTABLE_CORRELATION) + (size >= STRONG_CORRELATION)


class Confounds:
    """What a run, and its evaluation if it has one, show of each confound."""

    def __init__(self, table: SubjectTable, evaluation: Evaluation | None) -> None:
        self.together = evaluation["covariates_together"] if evaluation else None
        self.covariates = _by_plain_name(table, evaluation) if evaluation else {}
        self.correlations = {name: _correlation(each) for name, each in self.covariates.items()}
        # The page gives motion one figure: the evaluation's, unless another is of more concern.
        readings = [*filter(None, [self.correlations.get(MOTION)]), *_motion_correlations(table)]
        if readings:
            self.correlations[MOTION] = max(readings, key=lambda each: each.concern)

    @property
    def followed_strongly(self) -> list[str]:
        return [name for name, each in self.correlations.items() if each.concern == 2]

    def followed(self) -> dict[str, str]:
        """A sentence for each confound that the score follows. It needs no labels."""
        return {
            name: f"{self._correlates(name)}, so it may be measuring that. {_remedy(name)}"
            for name, each in self.correlations.items()
            if each.concern
        }

    def rivals(self) -> dict[str, str]:
        """A sentence for each confound that could account for an AUC above chance."""
        found = {name: _rival(name, each) for name, each in self.covariates.items()}
        if self.together and _explained_away(self.together):
            found["the covariates together"] = (
                "With all of the covariates regressed out, the AUC is "
                f"{self.together['adjusted_auc']:.2f} and no longer clearly above chance."
            )
        return {name: text for name, text in found.items() if text}

    def motion(self) -> str:
        """What is known of motion, where it raises no doubt."""
        found = self.correlations.get(MOTION)
        if found is None:
            return "Head motion was not given, and was not checked."
        if found.subjects < FEW_SUBJECTS:
            return f"Head motion cannot be checked on {count(int(found.subjects), 'scan')}."
        return f"{self._correlates(MOTION)}. {self.without(MOTION)}".strip()

    def without(self, name: str) -> str:
        """The AUC with one confound regressed out, where the evaluation has it."""
        figures = self.covariates.get(name)
        if figures is None or figures["adjusted_auc"] is None:
            return ""
        whose = f" among the {figures['subjects']} who have it" if figures["missing"] else ""
        return f"With {name} regressed out, the AUC is {figures['adjusted_auc']:.2f}{whose}."

    def _correlates(self, name: str) -> str:
        found = self.correlations[name]
        return f"The score correlates {decimal(found.value)}{found.basis} with {name}"


def high_motion(table: SubjectTable) -> np.ndarray:
    """Mark the scans by their displacement or, where it was not measured, by their rank."""
    if table.motion_percentile is None:
        return table.mean_fd > HIGH_MOTION_MM
    estimated = table.motion_percentile >= HIGH_MOTION_PERCENTILE
    return np.where(np.isnan(table.mean_fd), estimated, table.mean_fd > HIGH_MOTION_MM)


def _by_plain_name(table: SubjectTable, evaluation: Evaluation) -> dict[str, CovariateFigures]:
    """A covariate that repeats the run's own displacement is head motion, whatever its name."""
    labelled = table.labelled(evaluation["labels"])[0]
    motion, covariates = _pearson(labelled.mean_fd, labelled.score), evaluation["covariates"]
    names = {"mean_fd": MOTION, "scanner": SCANNER}
    if motion and "mean_fd" not in covariates:
        same = (n for n, e in covariates.items() if np.isclose(_correlation(e).value, motion.value))
        names[next(same, "mean_fd")] = MOTION
    return {names.get(name, name): each for name, each in covariates.items()}


def _correlation(figures: CovariateFigures) -> Correlation:
    # The correlation ratio of many groups is large by chance alone.
    spare = len(figures["subgroups"]) - 1 if figures["kind"] == "categorical" else 1
    return Correlation(figures["correlation"] or 0, figures["subjects"] / max(spare, 1))


def _motion_correlations(table: SubjectTable) -> list[Correlation]:
    """Displacement in mm shows a few extreme scans, and its rank a trend among the rest."""
    is_measured = ~np.isnan(table.mean_fd)
    motion = table.mean_fd if table.motion_percentile is None else table.motion_percentile
    ranks = np.where(np.isnan(motion), np.nan, np.searchsorted(np.sort(motion), motion))
    found = [
        _pearson(table.mean_fd, table.score),
        _pearson(ranks, table.score, " by rank" if is_measured.any() else ""),
    ]
    return sorted(filter(None, found), key=lambda each: -each.subjects)


def _pearson(values: np.ndarray, scores: np.ndarray, basis: str = "") -> Correlation | None:
    known = np.flatnonzero(np.isfinite(values))
    if not len(known):
        return None
    varied = len(known) > 2 and np.ptp(values[known]) and np.ptp(scores[known])
    value = float(np.corrcoef(values[known], scores[known])[0, 1]) if varied else 0.0
    return Correlation(value, len(known), basis)


def _remedy(name: str) -> str:
    return {
        MOTION: "Adapt again with --adjust motion and measured displacement, and leave out "
        "extreme scans with --max-fd.",
        SCANNER: "Compare subjects only within a scanner.",
    }.get(name, f"Adapting with --adjust motion,{name} removes it.")


def _rival(name: str, figures: CovariateFigures) -> str:
    own, model, adjusted = figures["auc"], figures["model_auc"], figures["adjusted_auc"]
    if _explained_away(figures):
        return (
            f"With {name} regressed out, the AUC is {adjusted:.2f} and no longer clearly above "
            f"chance. The model may be measuring {name}."
        )
    if own is None or model is None or (alone := max(own, 1 - own)) <= model - SLIGHT:
        return ""
    figure = f"{own:.2f}" + (
        f", which is as far from chance as {alone:.2f}" if own < CHANCE else ""
    )
    return (
        f"With no model, {name} alone tells the classes apart about as well or better (AUC "
        f"{figure}). With it regressed out, the model's AUC is {adjusted:.2f}."
    )


def _explained_away(figures: Adjusted) -> bool:
    """A covariate that few subjects have widens the interval by itself, so a drop is needed too."""
    before, after = figures["model_auc"], figures["adjusted_auc"]
    interval = figures["adjusted_auc_interval"]
    if before is None or after is None or interval is None:
        return False
    return before - after >= SLIGHT and interval[0] <= CHANCE
