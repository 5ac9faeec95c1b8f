"""What a site allows, from `policy.toml` in its home. No message can change it."""

import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import Field
from pydantic_core import to_json

from fedbold_common import files
from fedbold_common.errors import FedboldError
from fedbold_common.records import Document

_HEADING = "# What this site allows. Edit it with your privacy officer; a change holds at once."


class Policy(Document):
    format_version: int = Field(
        default=2, description="This is no setting: it tells fedbold how to read the file."
    )
    least_cohort_size: int = Field(
        default=10, ge=1, description="The site contributes nothing from fewer subjects than this."
    )
    least_pinned_peers: int = Field(
        default=2, ge=2, description="A plan must hold at least this many other sites, all pinned."
    )
    least_colluding_sites: int = Field(
        default=1,
        ge=0,
        description="A plan's epsilon must hold against at least this many colluding sites.",
    )
    tasks: tuple[Literal["pretrain", "train", "evaluate", "statistic"], ...] = Field(
        default=("pretrain", "train", "evaluate"),
        description="The tasks that a plan may ask for. Each plan still needs approval.",
    )
    scans: Literal["private", "consented", "public"] = Field(
        default="private",
        description='Only "consented" or "public" lets a plan pretrain on them without noise.',
    )
    epsilon_cap: float = Field(
        default=16.0, ge=0, description="The privacy budget of this site's subjects, in all."
    )
    allow_sharing: bool = Field(
        default=False, description="Whether `site-client share` may export per-subject features."
    )

    plugins: tuple[str, ...] = Field(
        default=(), description="The code from other packages that this site may run."
    )

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        # Every home was given `true` unasked, so it is nobody's consent.
        fields.pop("allow_unnoised_pretraining", None)
        return fields


class PolicyFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def load(self) -> Policy:
        if not self.path.exists():
            return Policy()
        try:
            fields = tomllib.loads(self.path.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise FedboldError(f"{self.path} is not valid TOML ({error}). Correct it.") from error
        return Policy.from_fields({"format_version": 1, **fields}, str(self.path))

    def write_defaults(self) -> None:
        """Spell out the defaults for the operator to edit, unless there is a policy already."""
        if self.path.exists():
            return
        fields = sorted(Policy.model_fields.items(), key=lambda item: item[0] == "format_version")
        blocks = [
            f"# {field.description}\n{name} = {to_json(field.default).decode()}"
            for name, field in fields
        ]
        files.write_bytes(self.path, ("\n\n".join([_HEADING, *blocks]) + "\n").encode())

    def require_cohort_size(self, subjects: int) -> None:
        if subjects < (least := self.load().least_cohort_size):
            raise FedboldError(
                f"There are {subjects} usable subjects, and `least_cohort_size` in {self.path} is "
                f"{least}. Add scans, or ask your privacy officer to lower it."
            )
