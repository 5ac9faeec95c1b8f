"""A site's data, and which of its subjects each turn of a plan uses."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fedbold_client.home import SiteHome
from fedbold_client.home.plans import ServedCohort, ServedLabels
from fedbold_client.home.served_files import ServedFiles
from fedbold_client.site_files import SiteFiles
from fedbold_client.training import require_unseen, trained_here
from fedbold_common.data.cohort import Atlas, Classes, Cohort, LabelledCohort, Subject
from fedbold_common.data.demographics import describe_demographics, with_demographics
from fedbold_common.data.labels import label_cohort
from fedbold_common.data.options import DemographicOptions, LabelOptions, ScanOptions
from fedbold_common.data.scans import read_cohort
from fedbold_common.errors import FedboldError
from fedbold_common.job import SiteData, unlabelled
from fedbold_common.learning.confounding import require_unconfounded
from fedbold_common.learning.guards import require_different_people
from fedbold_common.learning.validation import subjects_at
from fedbold_common.models.card import Description
from fedbold_common.models.class_names import are_reversed
from fedbold_common.models.model_file import Model
from fedbold_common.protocol.errors import Refusal, refusing
from fedbold_common.protocol.plan import HELD_OUT_ONE_IN, Plan, Turn


@dataclass(frozen=True)
class DataSource:
    """How a site reaches its data. With no atlas, `read` gives the scans as they are."""

    read: Callable[[Atlas | None], Cohort]
    label: Callable[[Cohort], LabelledCohort] | None = None
    column: str = ""
    stated: Description = field(default_factory=Description)
    files: ServedFiles | None = None

    def survey(self, with_labels: bool = True) -> tuple[ServedCohort, Cohort, dict[str, int]]:
        """Read the files now. Return what a screen shows of them, the scans, and labels by id."""
        with refusing(Refusal.DATA):
            cohort = self.read(None)
            # In the site's own atlas: a check in the plan's would be the coordinator's question.
            require_different_people({"The scans": cohort})
        served = ServedCohort(subjects=len(cohort), sha256=cohort.sha256)
        if not (with_labels and self.label):
            return served, cohort, {}
        with refusing(Refusal.LABELS):
            found = self.label(cohort)
            require_unconfounded(found)
        labels = ServedLabels(
            column=self.column,
            classes=found.classes,
            positives=int(found.labels.sum()),
            negatives=int((found.labels == 0).sum()),
            sha256=found.sha256,
            stated=self.stated,
            demographics=describe_demographics(found.cohort),
        )
        label_of = dict(zip(found.cohort.ids, found.labels, strict=True))
        described = dict(zip(found.cohort.ids, found.cohort.subjects, strict=True))
        subjects = tuple(described.get(each.id, each) for each in cohort.subjects)
        cohort = replace(cohort, subjects=subjects)
        return served.model_copy(update={"labels": labels}), cohort, label_of


def source_on_disk(
    data: Path,
    scans: ScanOptions,
    labels: LabelOptions | None,
    show: Callable[[Cohort], None],
    demographics: DemographicOptions | None = None,
    site_files: SiteFiles | None = None,
) -> DataSource:
    """Files are read anew for each plan. `show` tells the operator who was left out."""
    shown: set[object] = set()
    demographics, site_files = demographics or DemographicOptions(), site_files or SiteFiles()
    files = ServedFiles.given(data, scans, labels, demographics, site_files)

    def show_news(cohort: Cohort) -> None:
        exclusions = tuple(each for each in cohort.exclusions if each not in shown)
        warnings = tuple(each for each in cohort.warnings if each not in shown)
        shown.update(exclusions, warnings)
        show(replace(cohort, exclusions=exclusions, warnings=warnings))

    def read(atlas: Atlas | None) -> Cohort:
        show_news(cohort := read_cohort(data, scans, atlas))
        return cohort

    if labels is None:
        return DataSource(read, files=files)

    def label(cohort: Cohort) -> LabelledCohort:
        labelled = label_cohort(with_demographics(cohort, labels, demographics), labels)
        labelled = replace(site_files, labels=labels).with_scanners(data, scans, labelled)
        show_news(labelled.cohort)
        return labelled

    stated = Description(repetition_time=scans.repetition_time, preprocessing=scans.preprocessing)
    return DataSource(read, label, labels.column, stated, files)


def served_source(home: SiteHome) -> DataSource | None:
    """The files that `serve` was last given."""
    if (files := home.plans.served_files()) is None:
        return None
    return source_on_disk(
        files.data, files.scans, files.labels, lambda _: None, files.demographics, files.site_files
    )


class CohortChangedError(FedboldError):
    """The files are no longer those that the operator approved."""


class PlanData:
    """The approved subjects of one plan, in the plan's atlas. They are read once."""

    def __init__(self, home: SiteHome, source: DataSource, plan: Plan, approved: ServedCohort):
        self.plan, self.approved = plan, approved
        self._home = home
        self._identity = home.keys.require()
        self._site = self._identity.public.contributor
        with refusing(Refusal.DATA):
            cohort = source.read(plan.atlas)
        # This read comes second, so that it sees whatever changed before the first.
        served, shown, self._label_of = source.survey(approved.labels is not None)
        if served != approved:
            raise CohortChangedError(
                f"The scans or labels have changed since the approval, which was for {approved}. "
                f"There are now {served}."
            )
        self.cohort = _among(cohort, set(shown.ids))
        self._demographics = {each.id: (each.age, each.sex) for each in shown.subjects}
        home.scan_marks.record(plan.sha256, self.cohort)
        content = f"{plan.sha256} {approved.model_dump_json()} {self.cohort.sha256}"
        self.tag = self._identity.secret("cohort tag", content.encode()).hex()

    def subjects_for(self, turn: Turn, parent: Model | None) -> SiteData:
        """Whether a subject is used depends on that subject alone, and so refuses nothing."""
        data = self._all(turn, parent)
        if parent and turn.task.trains:
            with refusing(Refusal.PARENT):
                require_unseen(self._home, parent, unlabelled(data))
        if self.plan.holds_out(self._site.name):
            held_out = np.array(list(map(self._is_held_out, unlabelled(data).ids)), bool)
            return data.take(np.flatnonzero(held_out == turn.task.validates))
        if parent and turn.task.validates and subjects_at(self._site, parent) == "new":
            unseen = data.take(np.flatnonzero(~trained_here(self._home, parent, unlabelled(data))))
            # Only where the operator approved this very model: else it would be a question.
            if turn.follows is None:
                with refusing(
                    Refusal.POLICY, "Subjects who trained the model cannot validate it. "
                ):
                    self._home.policy.require_cohort_size(len(unlabelled(unseen)))
            return unseen
        return data

    def _is_held_out(self, subject_id: str) -> bool:
        """The site's own secret decides, so a coordinator can neither choose nor know."""
        draw = self._identity.secret("held out", f"{self.plan.sha256} {subject_id}".encode())
        return draw[0] % HELD_OUT_ONE_IN == 0

    def _described(self, subject: Subject) -> Subject:
        age, sex = self._demographics[subject.id]
        return replace(subject, age=age, sex=sex)

    def _all(self, turn: Turn, parent: Model | None) -> SiteData:
        data: SiteData = self.cohort
        if turn.task.needs.labels and (served := self.approved.labels):
            with refusing(Refusal.LABELS):
                wanted = self.plan.classes or (parent.card.classes if parent else None)
                _require_same_sense(served.classes, wanted)
            cohort = _among(self.cohort, self._label_of)
            if turn.task.needs.demographics:
                cohort = replace(cohort, subjects=tuple(map(self._described, cohort.subjects)))
            labels = np.array([self._label_of[each] for each in cohort.ids])
            data = LabelledCohort(cohort, labels, served.classes)
        with refusing(Refusal.POLICY):
            self._home.policy.require_cohort_size(len(unlabelled(data)))
        return data


def _among(cohort: Cohort, ids: Container[str]) -> Cohort:
    return cohort.take(index for index, each in enumerate(cohort.ids) if each in ids)


def _require_same_sense(found: Classes, wanted: Classes | None) -> None:
    if wanted and are_reversed(found, wanted):
        raise FedboldError(
            f"The plan's positive class is {wanted.positive!r} and its negative class "
            f"{wanted.negative!r}, but --positive here is {found.positive!r}. Correct --positive."
        )
