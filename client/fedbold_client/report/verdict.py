"""How far to trust a run. Only labels speak for it, but a confound speaks against it without."""

from dataclasses import dataclass, replace
from typing import Literal

from fedbold_client.evaluation_format import Evaluation, Subgroup
from fedbold_client.report.confounds import (
    CHANCE,
    FEW_SUBJECTS,
    MOTION,
    SCANNER,
    Confounds,
    high_motion,
)
from fedbold_client.run_folder import Run
from fedbold_common.evaluation.metrics import MIN_CLASS_SIZE
from fedbold_common.models.card import Card
from fedbold_common.models.describe import figure_cells
from fedbold_common.pages import count, percent, span

GOOD_AUC = 0.7
"""What the interval's lower end must reach for the calmest tone."""
_MAX_SCANNERS_NAMED = 3


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "caution", "bad"]
    heading: str
    paragraphs: list[str]


def judge(run: Run) -> tuple[Verdict, Verdict]:
    """Say how well the model does here, and whether something else explains that."""
    evaluation, confounds = run.evaluation, Confounds(run.table, run.evaluation)
    interval = _auc_interval(evaluation)
    beats_chance = bool(interval and interval[0] > CHANCE)
    doubts = confounds.followed()
    for name, text in confounds.rivals().items() if beats_chance else ():
        doubts[name] = f"{doubts.get(name, '')} {text}".strip()

    if evaluation and interval:
        accuracy = _measured(evaluation, interval, bool(doubts))
    else:
        accuracy = _unmeasured(run.summary.model.card, evaluation)
    if strong := confounds.followed_strongly:
        heading = f"{accuracy.heading}. The score follows {_listed(strong)}"
        accuracy = replace(accuracy, tone="bad", heading=heading)
    return accuracy, _explanation(run, confounds, doubts, beats_chance)


def _auc_interval(evaluation: Evaluation | None) -> list[float] | None:
    """None where there are too few labels to judge by."""
    if evaluation and min(evaluation["positives"], evaluation["negatives"]) >= MIN_CLASS_SIZE:
        return evaluation["auc_interval"]
    return None


def _unmeasured(card: Card, evaluation: Evaluation | None) -> Verdict:
    if evaluation:
        few = (
            f"The labels cover {evaluation['positives']} positive and {evaluation['negatives']} "
            f"negative subjects. Judging a model takes at least {MIN_CLASS_SIZE} of each, so "
            "the figures below may be far from the truth."
        )
        return Verdict("caution", "Not validated: too few labels", [few, *_elsewhere(card)])
    elsewhere = card.validation and card.validation.independent
    heading = "Not validated at this site" if elsewhere else "Not validated"
    unknown = (
        "These scores have not been checked against known diagnoses, so their accuracy here is "
        "unknown. It may be no better than chance."
    )
    return Verdict("caution", heading, [unknown, *_elsewhere(card)])


def _measured(evaluation: Evaluation, interval: list[float], is_confounded: bool) -> Verdict:
    measured = (
        f"Against the diagnoses of {count(evaluation['subjects'], 'subject')}, the AUC is "
        f"{evaluation['auc']:.2f} (95% interval {span(interval)}), where 0.50 is chance and 1 "
        "is perfect."
    )
    if (decided := evaluation["decided"])["accuracy"] is not None:
        measured += (
            f" Of its {count(decided['subjects'], 'decision')} on them, "
            f"{percent(decided['accuracy'])} were right."
        )
    scanners = _scanner_groups(evaluation)
    paragraphs = [measured, *_by_scanner(scanners)]
    if interval[1] < CHANCE:
        advice = "Check that --positive names the class that the model was trained to find."
        return Verdict("bad", "Checked at this site: worse than chance", [*paragraphs, advice])
    if interval[0] <= CHANCE:
        advice = "Chance alone could give such a result. Do not rely on these scores."
        heading = "Checked at this site: not shown to beat chance"
        return Verdict("bad", heading, [*paragraphs, advice])

    doubts = []
    if weak := [each["group"] for each in scanners if (each["auc_interval"] or [0])[0] <= CHANCE]:
        where = _listed(weak) if len(weak) <= _MAX_SCANNERS_NAMED else count(len(weak), "scanner")
        doubts.append(f"At {where} it is not shown to beat chance.")
    if (balanced := evaluation["balanced_accuracy_interval"]) and balanced[0] <= CHANCE:
        doubts.append(
            "The scores rank the subjects better than chance, but a yes or no for everyone may "
            f"not beat it: balanced accuracy is {span(balanced, '%')}."
        )
    is_doubted = is_confounded or bool(doubts)
    return Verdict(
        "good" if interval[0] >= GOOD_AUC and not is_doubted else "caution",
        "Checked at this site: better than chance" + (", with doubts" if is_doubted else ""),
        [*paragraphs, *doubts, "This holds only if none of these subjects trained the model."],
    )


def _scanner_groups(evaluation: Evaluation) -> list[Subgroup]:
    """The scanners that have an AUC, the best first."""
    scanner = evaluation["covariates"].get("scanner")
    groups = [each for each in (scanner["subgroups"] if scanner else []) if each["auc"] is not None]
    return sorted(groups, key=lambda each: -(each["auc"] or 0))


def _by_scanner(scanners: list[Subgroup]) -> list[str]:
    texts = [f"{s['auc']:.2f} at {s['group']} ({span(s['auc_interval'])})" for s in scanners]
    if len(texts) > _MAX_SCANNERS_NAMED:
        return [f"Over {len(texts)} scanners, the AUC runs from {texts[-1]} to {texts[0]}."]
    return [f"By scanner, the AUC is {_listed(texts)}."] if texts else []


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


def _explanation(
    run: Run, confounds: Confounds, doubts: dict[str, str], beats_chance: bool
) -> Verdict:
    """The doubts come first. Whatever was not checked is always named."""
    motion = "" if MOTION in doubts else confounds.motion()
    if run.table.motion_percentile is not None and not (run.table.mean_fd >= 0).any():
        motion += " Motion was not measured, only estimated from the scans."
    if len(calls := run.table.decision[high_motion(run.table)]) and not run.summary.ranks_only:
        positive = (calls == "positive").sum()
        motion += f" Of {count(len(calls), 'scan')} with high motion, it calls {positive} positive."
    scanner = "" if SCANNER in doubts else confounds.without(SCANNER) or _scanners_compared(run)
    paragraphs = [*doubts.values(), motion.strip(), scanner, _others(confounds, doubts)]
    paragraphs = [each for each in paragraphs if each]

    if doubts:
        tone: Literal["bad", "caution"] = "bad" if confounds.followed_strongly else "caution"
        core = [name for name in doubts if name in (MOTION, SCANNER)]
        cleared = beats_chance and not core and _motion_was_tested(confounds)
        start = "No sign of either, but it may reflect" if cleared else "It may reflect"
        return Verdict(tone, f"{start} {_listed(list(doubts))}", paragraphs)
    if not beats_chance:
        is_judged = _auc_interval(run.evaluation) is not None
        heading = "There is no accuracy to explain" if is_judged else "Unknown without diagnoses"
        return Verdict("caution", heading, paragraphs)
    if not _motion_was_tested(confounds):
        return Verdict("caution", "Not ruled out: too little is known of motion", paragraphs)
    return Verdict("good", "No sign that either does", paragraphs)


def _motion_was_tested(confounds: Confounds) -> bool:
    """It takes measured displacement, for most of the labelled subjects."""
    figures = confounds.covariates.get(MOTION)
    return bool(figures and figures["subjects"] >= max(FEW_SUBJECTS, figures["missing"]))


def _scanners_compared(run: Run) -> str:
    if len(run.summary.scanners) > 1:
        return "Each subject is compared only with those of the same scanner."
    return "The scans were taken as one scanner's."


def _others(confounds: Confounds, doubts: dict[str, str]) -> str:
    others = [name for name in confounds.covariates if name not in (MOTION, SCANNER)]
    if not others:
        return (
            "No other confound was checked. Age or sex can predict a diagnosis by themselves, "
            "which site-client evaluate --covariates tests for."
        )
    quiet = [name for name in others if name not in doubts]
    return f"Also checked: {_listed(quiet)}." if quiet else ""


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
