"""What a site finds when it holds its own scans and labels against a plan, before it approves.

The plan's atlas and model are the coordinator's, so a finding is an answer to their question. It is
therefore only shown to the operator. It is never stored, and it decides no approval and no reply.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from fedbold_client.federation.plan_data import DataSource
from fedbold_client.home import SiteHome
from fedbold_client.home.plans import ServedLabels
from fedbold_common.data.atlases import describe as describe_atlas
from fedbold_common.data.cohort import Classes, Cohort, LabelledCohort
from fedbold_common.data.quality.findings import fit_warnings
from fedbold_common.data.quality.pairs import pair_warnings
from fedbold_common.data.quality.plausibility import MIN_TO_JUDGE, require_plausible
from fedbold_common.encoders.lookup import encoder_of
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import MIN_CLASS_SIZE, auc
from fedbold_common.learning.adaptation import AdaptOptions, SiteKnowledge, adapt
from fedbold_common.learning.guards import check_fit_to_model
from fedbold_common.models.class_names import are_reversed, differ
from fedbold_common.models.describe import printable
from fedbold_common.models.model_file import Model
from fedbold_common.protocol.plan import Plan

_RARE_CLASS = 0.1
_CHANGED_LABELS = 0.1
"""Corrections change a few diagnoses between two studies, and not a tenth of them."""


@dataclass(frozen=True)
class Finding:
    about: str
    ok: bool
    message: str

    @property
    def row(self) -> tuple[str, str]:
        """A heading and its text, for the approval screen."""
        return "Checked" if self.ok else "WARNING", printable(f"{self.about}: {self.message}")


def check_self(home: SiteHome, plan: Plan, source: DataSource | None) -> list[Finding]:
    """Check the files that `source` reads. It spends no budget and sends nothing."""
    if source is None:
        return [Finding("Scans", False, "not checked, as `serve` has not started.")]
    # The model is fetched before any scan is read, so that the registry sees nothing of them.
    parent, findings = _parent(home, plan)
    needs_labels = plan.needs_labels_of(home.keys.require().name)
    try:
        served, own, label_of = source.survey(needs_labels)
        cohort = source.read(plan.atlas)
    except (FedboldError, OSError) as error:
        return [*findings, Finding("Files", False, str(error))]
    if (shown := home.plans.served()) and shown.sha256 != served.sha256:
        findings.append(Finding("Files", False, "they have changed since `serve` read them."))
    with home.plugins():
        findings += _scans(cohort, plan, parent)
        if served.labels:
            kept = cohort.take(place for place, each in enumerate(cohort.ids) if each in label_of)
            labels = np.array([label_of[each] for each in kept.ids], int)
            wanted = plan.classes or (parent.card.classes if parent else None)
            findings += _balance(served.labels)
            findings += _earlier_approval(home, own, label_of, served.labels.column, wanted)
            findings += _scores(LabelledCohort(kept, labels, served.labels.classes), parent)
    return findings


def _parent(home: SiteHome, plan: Plan) -> tuple[Model | None, list[Finding]]:
    """The model that the plan starts from or validates, if it exists already."""
    named = next(filter(None, (stage.task.needs.parent for stage in plan.stages)), None)
    if named is None:
        return None, []
    try:
        model = home.registry.fetch(named.name).model
    except FedboldError as error:
        return None, [Finding("Model", False, f"the scans were not checked against it. {error}")]
    if model.sha256 != named.sha256:
        return None, [Finding("Model", False, f"the registry's {named.name} is not the plan's.")]
    return model, []


def _scans(cohort: Cohort, plan: Plan, parent: Model | None) -> Iterator[Finding]:
    faults = pair_warnings(cohort)
    try:
        require_plausible(cohort)
        if parent:
            encoder = encoder_of(parent.card, "cpu")
            encoder.require_weights(parent)
            faults += check_fit_to_model(cohort, encoder, parent.weights)
    except FedboldError as error:
        faults.append(str(error))
    yield from (Finding("Scans", False, each) for each in faults)
    if cohort.mapping:
        yield Finding("Atlas", True, str(cohort.mapping))
    if not faults:
        found = f"nothing is amiss in {describe_atlas(plan.atlas)}."
        yield Finding("Scans", True, found if len(cohort) >= MIN_TO_JUDGE else "too few to judge.")
    protocol = {
        name: getattr(plan.description, name) or (parent and getattr(parent.card, name))
        for name in ("repetition_time", "preprocessing")
    }
    for each in fit_warnings(cohort, SimpleNamespace(atlas=plan.atlas, **protocol)):
        yield Finding("Protocol", False, each)


def _balance(labels: ServedLabels) -> Iterator[Finding]:
    rarer, total = min(labels.positives, labels.negatives), labels.positives + labels.negatives
    if rarer < _RARE_CLASS * total:
        which = "positive" if labels.positives > labels.negatives else "negative"
        yield Finding(
            "Classes",
            False,
            f"{total - rarer} of the {total} labelled subjects are {which}. A model would learn "
            f"this site's scanner as a sign of the {which} class, and the site can hardly validate "
            "one. Check --positive, or ask to take part in pretraining alone.",
        )


def _earlier_approval(
    home: SiteHome, cohort: Cohort, labels: Mapping[str, int], column: str, wanted: Classes | None
) -> list[Finding]:
    """Compare each subject's class with that in the last approval for the same two classes."""
    for plan, approved in reversed(home.plans.approvals()):
        if not (before := approved.labels):
            continue
        is_turned = bool(wanted and plan.classes and are_reversed(wanted, plan.classes))
        if not (is_turned or _ask_the_same(wanted, plan.classes, column == before.column)):
            continue
        earlier = home.class_marks.earlier_labels(before.sha256, cohort)
        changed = [(labels[each] != earlier[each]) != is_turned for each in {*labels} & {*earlier}]
        if not changed:
            continue
        when = f"when plan {plan.short_hash} was approved"
        if np.mean(changed) <= _CHANGED_LABELS:
            return [Finding("Classes", True, f"the same way round as {when}.")]
        verdict = "they look swapped" if np.mean(changed) > 0.5 else "many labels have changed"
        meaning = plan.classes.positive if plan.classes else "the positive class"
        message = (
            f"{verdict}. {sum(changed)} of {len(changed)} subjects were in the other class {when}, "
            f"with {before.column} = {before.classes.positive} for {meaning}. Check --positive and "
            "the table."
        )
        return [Finding("Classes", False, message)]
    return []


def _ask_the_same(ours: Classes | None, theirs: Classes | None, is_same_column: bool) -> bool:
    """Where two plans' words do not settle it, the site's column does."""
    if ours and theirs and differ(ours, theirs):
        return False
    return is_same_column or bool(ours and ours == theirs)


def _scores(labelled: LabelledCohort, parent: Model | None) -> Iterator[Finding]:
    """A model that ranks the controls above the patients suggests swapped classes."""
    sizes = np.bincount(labelled.labels, minlength=2)
    if parent is None or parent.card.kind != "source" or sizes.min() < MIN_CLASS_SIZE:
        return
    known = SiteKnowledge(scanners=dict.fromkeys(labelled.cohort.ids, ""))
    try:
        answers = adapt(parent, labelled.cohort, AdaptOptions(epochs=0, device="cpu"), known=known)
    except FedboldError:
        yield Finding("Labels", False, "not checked, as the plan's model cannot score these scans.")
        return
    area = auc(labelled.labels, answers.predictions.score)
    chance = ((sizes.sum() + 1) / (12 * sizes.prod())) ** 0.5
    figure = f"the plan's model has an AUC of {area:.2f} on them, where 0.50 is chance"
    if area < 0.5 - chance:
        verdict = ". It ranks the controls above the patients, so the classes may be swapped"
        yield Finding("Labels", False, f"{figure}{verdict}. Check --positive and the table.")
    else:
        doubt = "" if area > 0.5 + chance else ", which says little of which way round they are"
        yield Finding("Labels", True, f"{figure}{doubt}. The figure has no noise, so keep it here.")
