"""The graph encoder's settings, which its card records, and what each recipe does with it."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

from pydantic import Field, JsonValue, ValidationInfo, field_validator, model_validator

from fedbold_common.encoders.networks import NetworkSettings
from fedbold_common.encoders.settings import StepName
from fedbold_common.encoders.views import VIEW_NAMES, ViewName
from fedbold_common.models.card import Recipe


class GraphSettings(NetworkSettings):
    """The defaults are the default recipe's network. docs/methods.md explains each."""

    constants = NetworkSettings.constants | {"mfe_batch_size", "mfe_full_steps"}

    whitening: float = Field(default=0.35, ge=0, le=0.5)
    edges: Literal["positive", "strongest"] = "positive"
    layers: Literal["side_by_side", "stacked"] = "side_by_side"
    readout: Literal["regions", "mean"] = "regions"
    networks: int = Field(default=0, ge=0, le=64)
    spatial_attention: bool = True
    temporal_attention: bool = True
    views: tuple[ViewName, ...] = VIEW_NAMES
    start_branch: ViewName | None = None
    ridge_penalty: float = Field(default=3.0, ge=0.01, le=1e6)
    """In units of a subject's mean squared distance from the cohort's centre."""

    steps: tuple[StepName, ...] = Field(default=("batch_norm", "filter", "mfe"), max_length=8)
    filter_power: float = Field(default=0.25, ge=0, le=2)
    filter_power_with_noise: float = Field(default=0.5, ge=0, le=2)
    direction_gain: float = Field(default=1.0, ge=0, le=100)
    mfe_epochs: int = Field(default=3, ge=0, le=1000)
    mfe_rate: float = Field(default=3e-4, gt=0, le=1)
    mfe_batch_size: int = Field(default=16, ge=3, le=1024)
    mfe_full_steps: int = Field(default=24, ge=1)

    def mfe_schedule(self, recipe: Recipe) -> "AdamSchedule":
        if recipe == "paper":
            return _PAPER
        return AdamSchedule(
            self.mfe_epochs, self.mfe_rate, self.mfe_batch_size, self.mfe_full_steps
        )

    @property
    def takes_networks(self) -> bool:
        return self.layers == "side_by_side" and self.readout == "regions"

    @model_validator(mode="after")
    def _networks_fit(self) -> Self:
        if self.networks and not self.takes_networks:
            raise ValueError("networks need layers side by side, and the readout of regions")
        return self

    @field_validator("views")
    @classmethod
    def _at_least_two_views(cls, views: tuple[ViewName, ...]) -> tuple[ViewName, ...]:
        if len(views) < 2 or len(set(views)) < len(views):
            raise ValueError("name two or three different views")
        return views

    @field_validator("start_branch")
    @classmethod
    def _one_of_the_views(cls, branch: ViewName | None, info: ValidationInfo) -> ViewName | None:
        if branch is not None and branch not in info.data.get("views", VIEW_NAMES):
            raise ValueError("name one of the branches in `views`")
        return branch


PAPER_NETWORK: dict[str, JsonValue] = {
    "whitening": 0.0,
    "edges": "strongest",
    "layers": "stacked",
    "readout": "mean",
}


@dataclass(frozen=True)
class AdamSchedule:
    """How Adam runs in one stage. The rate halves every 50 epochs."""

    epochs: int
    rate: float
    batch_size: int
    full_steps: float = math.inf
    """A run of more steps takes smaller ones: more subjects or epochs move weights no further."""

    def lasting(self, epochs: int | None) -> "AdamSchedule":
        return self if epochs is None else replace(self, epochs=epochs)

    def rate_at(self, epoch: int, steps_per_epoch: int) -> float:
        shrink = min(1, self.full_steps / (steps_per_epoch * self.epochs))
        return self.rate * shrink * 0.5 ** (epoch // 50)


_PAPER = AdamSchedule(epochs=150, rate=3e-4, batch_size=64)
PRETRAINING: dict[Recipe, AdamSchedule] = {
    "paper": _PAPER,
    "default": AdamSchedule(7, 3e-3, 16, full_steps=14),
}
TRAINING: dict[Recipe, AdamSchedule] = {
    "paper": _PAPER,
    "default": AdamSchedule(2, 3e-4, 16, full_steps=16),
}
FINE_TUNING = AdamSchedule(epochs=15, rate=3e-4, batch_size=64)
