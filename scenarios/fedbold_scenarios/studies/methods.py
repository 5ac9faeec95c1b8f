"""What a study may say about a method, and the figures that the papers report for it."""

import tomllib
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    field_validator,
    model_validator,
)

from fedbold_common.models.card import EncoderName, Recipe
from fedbold_common.records import Record
from fedbold_common.sharing.methods import METHODS, THREE_WAY, Features, make_estimator
from fedbold_common.sharing.three_way import PAPER_THRESHOLDS
from fedbold_scenarios.baselines import BASELINES

SOURCE_FREE = "source-free"
MOTION = "motion"
COLUMN = "column"
ADAPTATIONS = ("none", "mfe", "shot")
ENTRY_POINT_GROUP = "fedbold.methods"

Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]
Settings = Annotated[dict[str, JsonValue], Field(default_factory=dict)]


@cache
def installed_methods() -> dict[str, str]:
    """Each plug-in's name and its `module:Class`. No package can take one of fedbold's names."""
    return {each.name: each.value for each in entry_points(group=ENTRY_POINT_GROUP)} | BASELINES


def known_kinds() -> tuple[str, ...]:
    return (*METHODS, MOTION, COLUMN, SOURCE_FREE, *installed_methods())


@cache
def _papers() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("papers.toml").read_text(encoding="utf-8"))


def _references() -> list[str]:
    """List what a method's `published` may name, as PAPER/METHOD."""
    return [f"{key}/{name}" for key, paper in _papers().items() for name in paper["figures"]]


def citation(reference: str) -> str:
    return _papers()[reference.partition("/")[0]]["citation"]


def published_figures(reference: str, source: str, target: str) -> dict[str, float] | None:
    """Return a paper's metrics, as fractions, if it has the task."""
    key, _, name = reference.partition("/")
    paper = _papers()[key]
    values = paper["figures"][name].get(f"{source} to {target}")
    if values is None:
        return None
    return {metric: value / 100 for metric, value in zip(paper["metrics"], values, strict=True)}


def _require_plugin(name: str, alternatives: tuple[str, ...]) -> str:
    if name not in alternatives and ":" not in name:
        raise ValueError(
            f"there is no method {name!r}. Use {', '.join(alternatives)}, or module:Class"
        )
    return name


class NamedMethod(Record):
    name: str = Field(min_length=1)
    published: str | None = None
    max_seeds: PositiveInt | None = None

    @field_validator("published")
    @classmethod
    def _known_reference(cls, reference: str | None) -> str | None:
        if reference not in (None, *_references()):
            raise ValueError(f"use one of {', '.join(_references())}")
        return reference


class SharingMethod(NamedMethod):
    kind: Literal["svm", "random-forest", "tca", "jda", "dalsc", "jda-3wd"]
    features: Features | None = None
    settings: Settings
    knows_prevalence: bool = False
    grid: tuple[tuple[float, float], ...] = ()

    @field_validator("grid", mode="before")
    @classmethod
    def _paper_grid(cls, grid: object) -> object:
        return PAPER_THRESHOLDS if grid == "paper" else grid

    @model_validator(mode="after")
    def _settings_fit(self) -> Self:
        if (self.grid or self.knows_prevalence) and self.kind != THREE_WAY:
            raise ValueError(f"only {THREE_WAY} takes `grid` and `knows_prevalence`")
        for settings in (self.settings, *self.grid_settings()):
            make_estimator(self.kind, settings)
        return self

    def grid_settings(self) -> list[dict[str, JsonValue]]:
        return [
            self.settings | {"alpha": alpha, "beta": beta, "costs": None}
            for alpha, beta in self.grid
        ]


class MotionMethod(NamedMethod):
    kind: Literal["motion"]


class ColumnMethod(NamedMethod):
    kind: Literal["column"]
    column: str
    value: str | int


class PluginMethod(NamedMethod):
    kind: str
    settings: Settings

    @field_validator("kind")
    @classmethod
    def _known_kind(cls, kind: str) -> str:
        return _require_plugin(kind, known_kinds())


class SourceFreeMethod(NamedMethod):
    kind: Literal["source-free"]
    encoder: EncoderName | None = None
    recipe: Recipe = "default"
    settings: Settings

    pretraining: Literal["none", "pooled", "federated", "flower"] = "none"
    pretraining_sites: Names = Field(default=("*",), min_length=1)
    pretrain_on_source: bool = True
    pretraining_recipe: Recipe | None = None
    pretraining_rounds: PositiveInt | None = None
    pretraining_seed: NonNegativeInt = 0
    pretraining_public: bool = False
    pretraining_epsilon: PositiveFloat | None = None

    parent: Literal["public-encoder", "public-model"] | None = None
    training: bool = True
    privacy: bool = True
    epsilon: PositiveFloat | None = None
    training_epochs: NonNegativeInt | None = None

    adaptation: str = "mfe"
    adaptation_epochs: NonNegativeInt | None = None
    adaptation_settings: Settings
    adjust: Names = (MOTION,)
    knows_prevalence: bool = False

    @property
    def pretrains_privately(self) -> bool:
        """A method with no privacy adds no noise to its pretraining either, unless it asks to."""
        return self.privacy or self.pretraining_epsilon is not None

    @field_validator("adaptation")
    @classmethod
    def _known_adaptation(cls, name: str) -> str:
        return _require_plugin(name, (*ADAPTATIONS, *installed_methods()))

    @model_validator(mode="after")
    def _stages_fit(self) -> Self:
        if self.privacy and (self.recipe == "paper" or self.training_epochs is not None):
            raise ValueError("the paper's recipe and `training_epochs` need `privacy = false`")
        if self.parent and self.pretraining != "none":
            raise ValueError("`parent` takes the place of `pretraining`")
        if not self.training and self.parent != "public-model":
            raise ValueError('`training = false` needs `parent = "public-model"`')
        if self.epsilon and not self.privacy:
            raise ValueError("`epsilon` contradicts `privacy = false`")
        if self.knows_prevalence and (self.adaptation != "mfe" or self.recipe == "paper"):
            raise ValueError("only the default recipe's `mfe` adaptation can use a prevalence")
        if self.adaptation not in ADAPTATIONS and self.adaptation_epochs is not None:
            raise ValueError("give a plug-in's epochs in `adaptation_settings`")
        return self


def _family(method: object) -> str:
    kind = method.get("kind") if isinstance(method, dict) else getattr(method, "kind", None)
    if kind in (MOTION, COLUMN, SOURCE_FREE):
        return str(kind)
    return "sharing" if kind in tuple(METHODS) else "plug-in"


Method = Annotated[
    Annotated[SharingMethod, Tag("sharing")]
    | Annotated[MotionMethod, Tag(MOTION)]
    | Annotated[ColumnMethod, Tag(COLUMN)]
    | Annotated[SourceFreeMethod, Tag(SOURCE_FREE)]
    | Annotated[PluginMethod, Tag("plug-in")],
    Discriminator(_family),
]
