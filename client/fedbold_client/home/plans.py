"""The plans that a site has been offered, and its operator's approvals."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import AwareDatetime

from fedbold_client.home.log import SiteLog
from fedbold_client.home.served_files import ServedFiles
from fedbold_common import files
from fedbold_common.data.cohort import Classes
from fedbold_common.errors import FedboldError
from fedbold_common.models.card import Description
from fedbold_common.protocol.errors import Refusal, RefusedError
from fedbold_common.protocol.plan import Plan
from fedbold_common.protocol.visits import APPROVAL_DAYS
from fedbold_common.records import Document, Hex32, Record, now

MIN_HASH_DIGITS = 12


class ServedLabels(Record):
    """The values that `serve` was told mean positive and negative, and who has each."""

    column: str
    classes: Classes
    positives: int
    negatives: int
    sha256: Hex32
    stated: Description
    """What the operator gave for a model's card and a study's report."""
    demographics: str = ""
    """What was read of the labelled subjects' age and sex, in words."""


class ServedCohort(Document):
    """What `serve` found in the site's files, for the approval screen."""

    subjects: int
    sha256: Hex32
    labels: ServedLabels | None = None

    def without_labels(self) -> Self:
        return self.model_copy(update={"labels": None})

    def __str__(self) -> str:
        counts = self.labels and f" ({self.labels.positives} positive)"
        return f"{self.subjects} subjects{counts or ''}"


class Approval(Document):
    """An approval covers one cohort for a time. Version 1 had neither, and counts as expired."""

    format_version: int = 2
    cohort: ServedCohort | None = None
    expires_at: AwareDatetime | None = None

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        return {}


class Plans:
    def __init__(self, folder: Path, log: SiteLog) -> None:
        self._folder = folder
        self._log = log
        self._served_path = folder / "served.json"
        self._files_path = folder / "files.json"

    def folder(self, plan: Plan) -> Path:
        return self._folder / plan.sha256

    def known(self) -> list[Plan]:
        """Oldest first."""
        paths = sorted(self._named(""), key=lambda path: path.stat().st_mtime)
        return [Plan.load(path) for path in paths]

    def find(self, reference: str) -> Plan:
        """The plan in the file `reference`, or the offered plan whose hash starts with it."""
        if Path(reference).is_file():
            return Plan.load(Path(reference))
        found = [plan for plan in self.known() if plan.sha256.startswith(reference.lower())]
        if len(reference) < MIN_HASH_DIGITS or len(found) != 1:
            raise FedboldError(
                f"{reference!r} is neither a plan file nor {MIN_HASH_DIGITS} or more digits of "
                f"the hash of one plan offered to {self._folder.parent}. `site-client approve` "
                "lists those; they arrive while `site-client serve` runs."
            )
        return found[0]

    def receive(self, plan: Plan) -> None:
        """Keep a plan for the operator to read."""
        path = self.folder(plan) / "plan.json"
        if not path.exists():
            # The log and the ledger name a plan by its short hash.
            if any(each.parent != path.parent for each in self._named(plan.short_hash)):
                raise RefusedError(
                    Refusal.BAD_REQUEST,
                    f"Another plan here also has a hash that starts with {plan.short_hash}, which "
                    "chance does not explain. Approve neither, and tell the other operators.",
                )
            self._log.record("plan received", _summary(plan), plan.to_bytes())
            files.private_folder(self._folder)
            plan.save(path)

    def state(self, plan: Plan) -> Literal["approved", "expired", "not approved"]:
        if not self._approval(plan).exists():
            return "not approved"
        return "approved" if self.is_approved(plan) else "expired"

    def is_approved(self, plan: Plan) -> bool:
        return self.approved_cohort(plan) is not None

    def approved_cohort(self, plan: Plan) -> ServedCohort | None:
        """Return the cohort that the operator was shown, while the approval holds."""
        path = self._approval(plan)
        if not (path.exists() and path.stat().st_size):  # Version 1 could be empty.
            return None
        approval = Approval.load(path)
        return approval.cohort if approval.expires_at and now() < approval.expires_at else None

    def approvals(self) -> list[tuple[Plan, ServedCohort]]:
        """Each approved plan and its cohort, oldest approval first, expired ones included."""
        paths = sorted(self._folder.glob("*/approved"), key=lambda path: path.stat().st_mtime_ns)
        cohorts = {path: Approval.load(path).cohort for path in paths if path.stat().st_size}
        return [
            (Plan.load(at.with_name("plan.json")), each) for at, each in cohorts.items() if each
        ]

    def approval_times(self) -> set[int]:
        """Return a value that changes whenever a plan is approved."""
        return {path.stat().st_mtime_ns for path in self._folder.glob("*/approved")}

    def approve(self, plan: Plan, cohort: ServedCohort) -> datetime:
        """Record an approval for the cohort that was shown, and return when it expires."""
        self.receive(plan)
        self._log.record("plan approved", _summary(plan, f", on {cohort}"), plan.to_bytes())
        expires_at = now() + timedelta(days=APPROVAL_DAYS)
        Approval(cohort=cohort, expires_at=expires_at).save(self._approval(plan))
        return expires_at

    def withdraw_approval(self, plan: Plan) -> None:
        if not self._approval(plan).exists():
            raise FedboldError(f"Plan {plan.short_hash} is not approved, so nothing was withdrawn.")
        self._approval(plan).unlink()
        self._log.record("approval withdrawn", _summary(plan), plan.to_bytes())

    def served(self) -> ServedCohort | None:
        return ServedCohort.load(self._served_path) if self._served_path.exists() else None

    def set_served(self, cohort: ServedCohort) -> None:
        files.private_folder(self._folder)
        cohort.save(self._served_path)

    def served_files(self) -> ServedFiles | None:
        return ServedFiles.load(self._files_path) if self._files_path.exists() else None

    def set_served_files(self, given: ServedFiles) -> None:
        files.private_folder(self._folder)
        given.save(self._files_path)

    def _named(self, digits: str) -> list[Path]:
        return list(self._folder.glob(f"{digits}*/plan.json"))

    def _approval(self, plan: Plan) -> Path:
        return self.folder(plan) / "approved"


def _summary(plan: Plan, subjects: str = "") -> str:
    stated = [stage.task.privacy for stage in plan.stages if stage.task.privacy]
    epsilons = ", ".join(f"{terms.epsilon:.3g}" for terms in stated)
    by_stage = " by stage" if len(stated) > 1 else ""
    noise = f"epsilon {epsilons}{by_stage}, delta {stated[-1].delta:g}" if stated else "no noise"
    sites = ", ".join(plan.names)
    return f"plan {plan.short_hash}: {plan.kind} with {sites}{subjects}; {noise}"
