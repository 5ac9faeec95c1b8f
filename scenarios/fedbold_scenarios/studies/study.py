"""A study's file, checked in full before any work starts."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from fedbold_common.data.options import ScanOptions
from fedbold_common.encoders.lookup import plugins_named
from fedbold_common.errors import FedboldError
from fedbold_common.protocol.peer import check_site_name
from fedbold_common.records import Document, Record, explain
from fedbold_common.sharing.base import Share
from fedbold_scenarios.studies import study_path
from fedbold_scenarios.studies.methods import (
    SOURCE_FREE,
    Method,
    Names,
    SourceFreeMethod,
    known_kinds,
)
from fedbold_scenarios.synthetic import SyntheticSite

CHECKS = {
    "motion": "calls:motion",
    "healthy-site": "calls:healthy_site",
    "controls": "calls:controls",
    "labels": "calls:labels",
    "confidence": "confidence:confidence",
    "length": "scans:length",
    "other-half": "scans:other_half",
    "second-run": "scans:second_run",
    "scanners": "scanners:scanners",
    "guards": "guards:guards",
    "audit": "models:audit",
    "validation": "models:validation",
    "forecast": "forecasts:forecast",
    "cohort-table": "forecasts:cohort_table",
    "same-people": "models:same_people",
}
"""Each built-in check's name, and its function in the package `checks`."""

_SYNTHETIC_RANGES = {
    "subjects": (1, 10_000),
    "time_points": (20, 2_000),
    "repetition_time": (0.1, 10),
    "prevalence": (0, 1),
    "disorder": (0, 1_000),
}

Values = Annotated[
    str,
    BeforeValidator(
        lambda given: ",".join(map(str, given if isinstance(given, list) else [given]))
    ),
]
"""Label values, written as 1, "1,2" or [1, 2]."""


class LabelTable(Record):
    """The table `[labels]` says where the diagnoses are. Its defaults fit ABIDE's."""

    table: Path = Path("phenotypes.csv")
    """It lies in the data folder, or else in each site's."""
    column: str = "DX_GROUP"
    positive: Values = "1"
    negative: Values | None = None
    above_median: bool = False
    """The column holds numbers, and a subject above the site's median is positive."""
    id_column: str | None = None
    site_column: str | None = None
    """It holds the site folders' names, where sites number their own subjects."""
    motion_column: str = "func_mean_fd"
    """It holds mean framewise displacement. With "", motion is estimated from the series."""
    covariate_column: str | None = None
    """This column, such as sex, is regressed out for `auc_without_covariate`."""
    scanner_column: str | None = None
    """With this column, each scanner of a target is adapted on its own."""

    @model_validator(mode="after")
    def _never_guess(self) -> Self:
        if self.above_median:
            if self.model_fields_set & {"column", "positive", "negative"} != {"column"}:
                raise ValueError("`above_median` needs `column`, and no `positive` or `negative`")
        elif self.column != "DX_GROUP" and "positive" not in self.model_fields_set:
            raise ValueError("`column` needs `positive`, which is never guessed")
        return self


class FolderSettings(Record):
    """The table `[folders.NAME]` says how one folder differs from the rest of the study."""

    labels: LabelTable | None = None
    scans: ScanOptions | None = None
    keep_atlas: bool = False
    """Its sites are not mapped onto the atlas of the study's first site, as others are."""
    same_as: str | None = None
    """The folder whose scans these are, under other labels. "" is the data folder itself."""

    @model_validator(mode="after")
    def _scans_are_read_once(self) -> Self:
        if self.same_as is not None and (self.scans or self.keep_atlas):
            raise ValueError("a folder with `same_as` takes only `labels`")
        return self


class TaskEntry(Record):
    """One entry of a study's `tasks`.

    It means the `source` sites together to each `target`, every ordered pair of `pairs`, or
    cross-validation `within` each of some sites. The `public` sites make a method's `parent`.
    """

    source: Names = ()
    target: Names = ()
    pairs: Names = ()
    within: Names = ()
    public: Names = ()
    folds: int = Field(default=5, ge=2, le=100)
    """Each seed draws this many stratified folds.

    A method trains on the others and takes the held-out one as its target, and the answers are
    scored together. Pretraining leaves the whole site out.
    """
    prevalence: Share | None = None
    """Each seed draws the largest sample of the target with this share of patients."""
    subjects: int | None = Field(default=None, ge=2)
    """Each seed draws this many of the target's subjects."""
    group: str = ""
    """The tasks of a group get their own means."""
    methods: Names = ()
    """Only these methods run on these tasks."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        forms = sum(map(bool, (self.source, self.pairs, self.within)))
        if forms != 1 or bool(self.source) != bool(self.target):
            raise ValueError("give `source` and `target`, or `pairs` alone, or `within` alone")
        if "folds" in self.model_fields_set and not self.within:
            raise ValueError("`folds` goes with `within`")
        if self.public and not self.source:
            raise ValueError("`public` goes with `source` and `target`")
        return self


class CheckEntry(Record):
    """A check, which by default runs on every seed of every method that adapts as a site does."""

    name: str
    methods: Names = ()
    sites: Names = ()
    """Unset, they are the first task's sources."""
    max_seeds: PositiveInt | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, fields: object) -> object:
        return {"name": fields} if isinstance(fields, str) else fields

    @field_validator("name")
    @classmethod
    def _known_check(cls, name: str) -> str:
        if name not in CHECKS and ":" not in name:
            raise ValueError(f"there is no check {name!r}. Use {', '.join(CHECKS)}")
        return name


class Study(Document):
    """An experiment: the sites, the tasks between them, the methods and the checks."""

    format_version: int = 3
    """A newer one than fedbold knows is refused."""
    title: str
    """It heads the report. The default is the file's name."""
    description: str = ""
    seeds: tuple[Annotated[int, Field(ge=0, le=2**31)], ...] = Field(default=(0,), min_length=1)
    """Each method runs once a seed. For a private one, a seed is one more draw of the noise."""
    labels: LabelTable = LabelTable()
    scans: ScanOptions = ScanOptions()
    """These are the commands' reading options with underscores, such as `max_fd = 0.3`."""
    folders: dict[str, FolderSettings] = Field(default_factory=dict)
    synthetic: tuple[SyntheticSite, ...] = ()
    """These sites are simulated, in place of `--data`."""
    untried: bool = False
    """The data is not ABIDE, so fedbold never tries to fetch it."""
    tasks: tuple[TaskEntry, ...] = Field(min_length=1)
    defaults: dict[str, JsonValue] = Field(default_factory=dict)
    """These keys hold for every source-free method, which then needs no `kind`."""
    methods: tuple[Method, ...] = Field(min_length=1)
    compare_with: str | None = None
    """The name of the method against which each other one gets a paired test."""
    checks: tuple[CheckEntry, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _spell_out_methods(cls, fields: dict[str, Any]) -> dict[str, Any]:
        defaults, methods = fields.get("defaults", {}), fields.get("methods")
        if not isinstance(defaults, dict) or not isinstance(methods, list):
            return fields
        if unknown := defaults.keys() - SourceFreeMethod.model_fields.keys():
            raise ValueError(f"`defaults` has the unknown key {min(unknown)!r}")
        return fields | {"methods": [_spell_out(method, defaults) for method in methods]}

    @field_validator("synthetic")
    @classmethod
    def _can_be_simulated(cls, sites: tuple[SyntheticSite, ...]) -> tuple[SyntheticSite, ...]:
        for site in sites:
            check_site_name(site.name)
            for key, (low, high) in _SYNTHETIC_RANGES.items():
                if not low <= getattr(site, key) <= high:
                    raise ValueError(f"`{key}` of {site.name} must be from {low} to {high}")
        return sites

    @model_validator(mode="after")
    def _no_repeats(self) -> Self:
        lists: dict[str, Sequence[object]] = {
            "method name": [method.name for method in self.methods],
            "check": [check.name for check in self.checks],
            "seed": self.seeds,
            "synthetic site": [site.name for site in self.synthetic],
        }
        for what, values in lists.items():
            if repeated := [value for value in values if values.count(value) > 1]:
                raise ValueError(f"the {what} {repeated[0]!r} stands twice")
        return self

    @model_validator(mode="after")
    def _compares_with_a_method(self) -> Self:
        if self.compare_with not in (None, *(method.name for method in self.methods)):
            raise ValueError(f"`compare_with` is {self.compare_with!r}, which is no method's name")
        return self

    @model_validator(mode="after")
    def _tasks_name_its_methods(self) -> Self:
        named = {name for entry in self.tasks for name in entry.methods}
        if unknown := named - {method.name for method in self.methods}:
            raise ValueError(f"a task's `methods` has {min(unknown)!r}, which is no method's name")
        return self

    @model_validator(mode="after")
    def _folders_lead_to_scans(self) -> Self:
        copies = {name: each.same_as for name, each in self.folders.items()}
        for name, original in copies.items():
            if original is not None and copies.get(original) is not None:
                raise ValueError(f"`same_as` of {name} must name a folder that has none itself")
        return self

    @model_validator(mode="after")
    def _checks_have_methods(self) -> Self:
        for check in self.checks:
            found = {method.name for method in self.checked_methods(check)}
            if not found or set(check.methods) - found:
                raise ValueError(
                    f"the check {check.name} needs `methods` of this study that are source-free "
                    "and adapt by mfe or shot"
                )
        return self

    def checked_methods(self, check: CheckEntry) -> list[SourceFreeMethod]:
        """List the methods on which a check runs."""
        return [
            method
            for method in self.methods
            if isinstance(method, SourceFreeMethod)
            and method.adaptation in ("mfe", "shot")
            and method.name in (check.methods or [method.name])
        ]

    @property
    def plugins(self) -> set[str]:
        """The plug-in encoders and steps of adaptation that its methods name."""
        methods = [each for each in self.methods if isinstance(each, SourceFreeMethod)]
        return {
            name for method in methods for name in plugins_named(method.encoder, method.settings)
        }

    def narrowed(
        self,
        methods: Sequence[str] = (),
        seeds: Sequence[int] = (),
        checks: Sequence[str] = (),
        groups: Sequence[str] = (),
    ) -> Self:
        """Return the study with only these methods, checks and groups of tasks, and these seeds.

        The check "none" leaves all checks out.
        """
        changes = {
            "methods": _only(self.methods, methods, "method"),
            "checks": () if "none" in checks else _only(self.checks, checks, "check"),
            "tasks": _only(self.tasks, groups, "group", "group"),
            "seeds": tuple(dict.fromkeys(seeds)) or self.seeds,
        }
        return self.model_copy(update=changes)


def _only(
    entries: Sequence[Any], wanted: Sequence[str], noun: str, key: str = "name"
) -> tuple[Any, ...]:
    names = list(dict.fromkeys(getattr(entry, key) for entry in entries))
    if unknown := set(wanted) - set(names):
        raise FedboldError(
            f"The study has no {noun} {min(unknown)!r}. Its {noun}s are "
            f"{', '.join(names) or 'none'}."
        )
    return tuple(entry for entry in entries if getattr(entry, key) in (wanted or names))


def _spell_out(method: object, defaults: dict[str, Any]) -> object:
    fields = {"name": method} if isinstance(method, str) else method
    if not isinstance(fields, dict):
        return fields
    # With [defaults], a table whose name is no kind of method is a source-free one.
    name = fields.get("name")
    implied = SOURCE_FREE if defaults and name not in known_kinds() and method is fields else name
    fields = {"kind": implied} | fields
    return defaults | fields if fields["kind"] == SOURCE_FREE else fields


def load_study(name_or_path: str | Path) -> Study:
    """Read and check a study.

    Parameters
    ----------
    name_or_path : str or Path
        A name from `scenario list`, or a TOML file.

    Examples
    --------
    >>> load_study("abide-sharing").methods[0].name
    'svm'
    """
    path = study_path(name_or_path)
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return Study.model_validate({"title": path.stem} | fields)
    except ValidationError as error:
        raise FedboldError(f"{path} {explain(error, 'study')}") from error
    except ValueError as error:
        raise FedboldError(f"{path} is not valid UTF-8 TOML ({error}). Correct it.") from error
    except FedboldError as error:
        raise FedboldError(f"{path}: {error}") from error
