"""How far to trust a run. Only labels speak for it, but a confound speaks against it without."""

from dataclasses import dataclass
from itertools import starmap
from typing import Literal

import numpy as np

from fedbold_client.evaluation_format import Adjusted, CovariateFigures, Evaluation
from fedbold_client.predictions import SubjectTable
from fedbold_common.evaluation.metrics import MIN_CLASS_SIZE
from fedbold_common.models.card import Card
from fedbold_common.models.describe import figure_cells
from fedbold_common.pages import count, percent, span

CHANCE = 0.5
SLIGHT = 0.02
"""A difference of AUC too small to remark on."""
GOOD_AUC = 0.7
"""What the interval's lower end must reach for the calmest tone."""
NOTABLE_CORRELATION, STRONG_CORRELATION = 0.3, 0.6
_MIN_Z = 2.6
"""A correlation this many standard errors from zero arises by chance once in a hundred."""
_MOTION = "head motion"
_REMOVE_MOTION = "Adapt again with --adjust motion, and give measured displacement."


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "caution", "bad"]
    heading: str
    paragraphs: list[str]


def judge(card: Card, evaluation: Evaluation | None, table: SubjectTable) -> Verdict:
    followed = _confounds_followed(evaluation, table)
    doubts = [
        f"The score correlates {correlation:.2f} with {name}, so it may be measuring that. "
        + (
            _REMOVE_MOTION
            if name == _MOTION
            else f"Adapting with --adjust motion,{name} removes it."
        )
        for name, correlation in followed.items()
    ]
    verdict = _judge_accuracy(card, evaluation, doubts) if evaluation else _unchecked(card, doubts)
    strong = [name for name, value in followed.items() if abs(value) >= STRONG_CORRELATION]
    if not strong:
        return verdict
    heading = f"{verdict.heading}. The score follows {' and '.join(strong)}"
    return Verdict("bad", heading, verdict.paragraphs)


def motion_correlation(table: SubjectTable) -> tuple[float, int]:
    """The score's correlation with the rank of motion, and the number of subjects behind it."""
    motion = table.mean_fd if table.motion_percentile is None else table.motion_percentile
    known = np.flatnonzero(np.isfinite(motion))
    if len(known) < 3 or not (np.ptp(motion[known]) and np.ptp(table.score[known])):
        return 0.0, 0
    ranks = np.searchsorted(np.sort(motion[known]), motion[known])
    return float(np.corrcoef(ranks, table.score[known])[0, 1]), len(known)


def _confounds_followed(evaluation: Evaluation | None, table: SubjectTable) -> dict[str, float]:
    """The correlations that are too large to ignore and too sure to be chance, by confound."""
    found: list[tuple[str, float, float]] = [(_MOTION, *motion_correlation(table))]
    for name, each in (evaluation["covariates"] if evaluation else {}).items():
        # The correlation ratio of many groups is large by chance alone.
        spare = len(each["subgroups"]) - 1 if each["kind"] == "categorical" else 1
        subjects = each["subjects"] / max(spare, 1)
        found.append((_MOTION if name == "mean_fd" else name, each["correlation"] or 0, subjects))
    return {
        name: correlation
        for name, correlation, subjects in sorted(found, key=lambda each: abs(each[1]))
        if abs(correlation) >= NOTABLE_CORRELATION and abs(correlation) * subjects**0.5 >= _MIN_Z
    }


def _unchecked(card: Card, doubts: list[str]) -> Verdict:
    elsewhere = card.validation and card.validation.independent
    heading = "Not validated at this site" if elsewhere else "Not validated"
    unknown = (
        "These scores have not been checked against known diagnoses, so their accuracy here is "
        "unknown. It may be no better than chance."
    )
    return Verdict("caution", heading, [unknown, *doubts, *_elsewhere(card)])


def _judge_accuracy(card: Card, evaluation: Evaluation, doubts: list[str]) -> Verdict:
    interval = evaluation["auc_interval"]
    if not interval or min(evaluation["positives"], evaluation["negatives"]) < MIN_CLASS_SIZE:
        few = (
            f"The labels cover {evaluation['positives']} positive and {evaluation['negatives']} "
            f"negative subjects. Judging a model takes at least {MIN_CLASS_SIZE} of each, so "
            "the figures below may be far from the truth."
        )
        return Verdict(
            "caution", "Not validated: too few labels", [few, *doubts, *_elsewhere(card)]
        )

    low, high = interval
    measured = (
        f"Against the diagnoses of {count(evaluation['subjects'], 'subject')} here, the AUC is "
        f"{evaluation['auc']:.2f} (95% interval {span(interval)}), where 0.50 is chance and 1 "
        "is perfect."
    )
    if (right := evaluation["accuracy"]) is not None:
        measured += (
            f" {percent(right)} of the predictions were right and {percent(1 - right)} wrong."
        )
    if high < CHANCE:
        advice = "Check that --positive names the class that the model was trained to find."
        return Verdict(
            "bad", "Checked at this site: worse than chance", [measured, advice, *doubts]
        )
    if low <= CHANCE:
        advice = "Chance alone could give such a result. Do not rely on these scores."
        return Verdict(
            "bad", "Checked at this site: not shown to beat chance", [measured, advice, *doubts]
        )
    doubts = [*doubts, *_doubts(evaluation)]
    return Verdict(
        "good" if low >= GOOD_AUC and not doubts else "caution",
        "Checked at this site: better than chance" + (", with doubts" if doubts else ""),
        [f"{measured} This holds only if none of these subjects trained the model.", *doubts],
    )


def _elsewhere(card: Card) -> list[str]:
    found = card.validation
    if found is None or not found.independent:
        return ["The model's card records no validation at any other site."]
    scores = "With head motion removed" if found.motion_removed else "Before adaptation"
    auc, _ = figure_cells(found)
    how = "measured with privacy noise" if found.privacy else "each left out of training in turn"
    return [
        f"{scores}, the model's AUC was {auc} on about {count(found.subjects, 'subject')} of "
        f"{count(len(found.sites), 'site')}, {how}. Another scanner or population can give "
        "another result."
    ]


def _doubts(evaluation: Evaluation) -> list[str]:
    doubts = []
    balanced = evaluation["balanced_accuracy_interval"]
    if balanced and balanced[0] <= CHANCE:
        doubts.append(
            "The scores rank the subjects better than chance, but the yes-or-no predictions may "
            f"not beat it: balanced accuracy is {span(balanced, '%')}."
        )
    doubts += filter(None, starmap(_covariate_doubt, evaluation["covariates"].items()))
    together = evaluation["covariates_together"]
    if together and _explained_away(together):
        doubts.append(
            f"With all of the covariates regressed out, the AUC is {together['adjusted_auc']:.2f} "
            "and no longer clearly above chance."
        )
    return doubts


def _covariate_doubt(name: str, figures: CovariateFigures) -> str | None:
    own, model, adjusted = figures["auc"], figures["model_auc"], figures["adjusted_auc"]
    if _explained_away(figures):
        return (
            f"With {name} regressed out, the AUC is {adjusted:.2f} and no longer clearly above "
            f"chance. The model may be measuring {name}."
        )
    if own is None or model is None or (alone := max(own, 1 - own)) <= model - SLIGHT:
        return None
    return (
        f"{name} alone, with no model, tells the classes apart about as well or better (AUC "
        f"{alone:.2f}). With it regressed out, the model's AUC is {adjusted:.2f}."
    )


def _explained_away(figures: Adjusted) -> bool:
    """A covariate that few subjects have widens the interval by itself, so a drop is needed too."""
    before, after = figures["model_auc"], figures["adjusted_auc"]
    interval = figures["adjusted_auc_interval"]
    if before is None or after is None or interval is None:
        return False
    return before - after >= SLIGHT and interval[0] <= CHANCE
