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
    """Every method's table takes these keys."""

    name: str = Field(min_length=1)
    published: str | None = None
    """A reference such as "shi-2021/jda" sets that paper's figures beside the method's."""
    max_seeds: PositiveInt | None = None
    """With 1, a method that draws nothing at random skips the study's other seeds."""

    @field_validator("published")
    @classmethod
    def _known_reference(cls, reference: str | None) -> str | None:
        if reference not in (None, *_references()):
            raise ValueError(f"use one of {', '.join(_references())}")
        return reference


class SharingMethod(NamedMethod):
    """These methods need the source's features. `settings` are the estimator's parameters."""

    kind: Literal["svm", "random-forest", "tca", "jda", "dalsc", "jda-3wd"]
    features: Features | None = None
    """They are "pearson" or "tangent"."""
    settings: Settings
    knows_prevalence: bool = False
    """With this, `jda-3wd` is told the task's `prevalence`."""
    grid: tuple[tuple[float, float], ...] = ()
    """For `jda-3wd`, "paper" or a list of `[alpha, beta]` adds a labelled upper bound."""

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
    """The rival `motion` ranks the target by mean displacement, and calls the upper half positive.

    Where motion is unknown, it is left out with a note.
    """

    kind: Literal["motion"]


class ColumnMethod(NamedMethod):
    """The rival `column` calls those positive who have `value` in the label table's `column`."""

    kind: Literal["column"]
    column: str
    value: str | int


class PluginMethod(NamedMethod):
    """The `kind` is a rival, an entry point or `module:Class`. `settings` are its arguments."""

    kind: str
    settings: Settings

    @field_validator("kind")
    @classmethod
    def _known_kind(cls, kind: str) -> str:
        return _require_plugin(kind, known_kinds())


class SourceFreeMethod(NamedMethod):
    """A source-free method pretrains, trains and adapts as sites do."""

    kind: Literal["source-free"]
    encoder: EncoderName | None = None
    """It is "connectome", which is the default, "graph" or a plug-in. `settings` are its own."""
    recipe: Recipe = "default"
    """"paper" follows the SCDA paper's text, and needs `privacy = false`."""
    settings: Settings

    pretraining: Literal["none", "pooled", "federated", "flower"] = "none"
    """"federated" does a federation's arithmetic in one process.

    "flower" runs its apps and masks in Flower's simulation, and needs three sites.
    """
    pretraining_sites: Names = Field(default=("*",), min_length=1)
    """These sites pretrain, such as `["dparsf:*"]`, and the report lists those used.

    The target's people are always left out, under any folder or name, and no site counts twice. If
    no site has the target's atlas, there is no encoder.
    """
    pretrain_on_source: bool = True
    """With `false`, the source is left out of pretraining too."""
    pretraining_recipe: Recipe | None = None
    """The default is `recipe`."""
    pretraining_rounds: PositiveInt | None = None
    pretraining_seed: NonNegativeInt = 0
    pretraining_public: bool = False
    """Those scans count as public, so they get no noise and cost the source no epsilon."""
    pretraining_epsilon: PositiveFloat | None = None
    """The default is 1.

    Pretraining has noise if this is given or `privacy` is on, and is then drawn anew for each seed.
    Otherwise one encoder serves all seeds.
    """

    parent: Literal["public-encoder", "public-model"] | None = None
    """The task's `public` sites make this, and the sources start from it."""
    training: bool = True
    """With `false`, the public model is adapted as it is."""
    privacy: bool = True
    """Several sources add noise as a federation does. Without privacy they are pooled."""
    epsilon: PositiveFloat | None = None
    """It includes pretraining's.

    The default is 4 for one source, or 8 with no pretraining, and 2 for several.
    """
    training_epochs: NonNegativeInt | None = None

    adaptation: str = "mfe"
    """It is "mfe", "none", "shot", "cdcl" or a plug-in."""
    adaptation_epochs: NonNegativeInt | None = None
    adaptation_settings: Settings
    """These change encoder settings for adaptation alone, or are a plug-in's arguments."""
    adjust: Names = (MOTION,)
    """"mfe" and "shot" remove head motion and any columns named here. The papers use `[]`."""
    knows_prevalence: bool = False
    """Adaptation is told the task's `prevalence`. Otherwise it takes one half."""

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
