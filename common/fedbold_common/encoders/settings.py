"""The settings that every encoder has: how its models adapt. A model's card records them all."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from fedbold_common.records import Record

StepName = (
    Literal["batch_norm", "centre", "filter", "mfe", "smooth"]
    | Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_.]{0,99}:[A-Za-z_][A-Za-z0-9_]{0,99}$")]
)
"""A built-in step of adaptation, or a plug-in's `module:Class`."""


class EncoderSettings(Record):
    """Subclass it to add settings or to change defaults. docs/architecture.md explains each.

    A step works harder the more privacy noise the head has. Each `*_half_noise` is the card's
    `head_noise` at which the matching `*_with_noise` term has half of its effect.
    """

    constants: ClassVar[frozenset[str]] = frozenset(
        {
            *("filter_power", "filter_power_with_noise", "filter_half_noise"),
            *("direction_gain", "direction_gain_with_noise", "most_excess_variance", "full_site"),
            *("mfe_epochs", "largest_gain_step", "gain_decay"),
            *("smoothing", "smoothing_with_noise", "smoothing_half_noise"),
            *("smoothing_whitening", "most_neighbours"),
            *("separation", "separation_half_noise"),
        }
    )
    """The fields that no user sets. They are on the card so that its answers never change."""

    steps: tuple[StepName, ...] = Field(default=("centre", "filter", "mfe", "smooth"), max_length=8)

    filter_power: float = Field(default=0.0, ge=0, le=2)
    filter_power_with_noise: float = Field(default=0.9, ge=0, le=2)
    direction_gain: float = Field(default=0.0, ge=0, le=100)
    direction_gain_with_noise: float = Field(default=4.0, ge=0, le=100)
    filter_half_noise: float = Field(default=0.003, gt=0)
    most_excess_variance: float = Field(default=2.0, ge=0, le=100)
    """Keeps one strong nuisance, such as two scanners at a site, from taking over the head."""
    full_site: int = Field(default=150, ge=1)
    """A site with more subjects than this is filtered and smoothed no more strongly."""

    mfe_epochs: int = Field(default=30, ge=0, le=1000)
    mfe_rate: float = Field(default=2.0, gt=0, le=100)
    largest_gain_step: float = Field(default=0.05, gt=0, le=1)
    gain_decay: float = Field(default=0.02, ge=0, le=1)

    smoothing: float = Field(default=1.5, ge=0, le=100)
    smoothing_with_noise: float = Field(default=8.0, ge=0, le=100)
    smoothing_half_noise: float = Field(default=0.006, gt=0)
    smoothing_whitening: float = Field(default=0.3, ge=0, le=1)
    most_neighbours: int = Field(default=256, ge=2, le=2048)

    separation: float = Field(default=0.78, gt=0, le=10)
    """Expected between the classes with no noise, in class deviations. 0.78 is an AUC of 0.71."""
    separation_half_noise: float = Field(default=0.008, gt=0)

    ridge_penalty: float = Field(default=1.5, ge=0.01, le=1e6)

    @classmethod
    def offered(cls) -> list[str]:
        """The names of the settings that a user may give."""
        return [name for name in cls.model_fields if name not in cls.constants]
