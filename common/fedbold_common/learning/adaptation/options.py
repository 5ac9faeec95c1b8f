"""What an operator gives an adaptation: choices, and what is known of the subjects."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from fedbold_common.data.cohort import Classes
from fedbold_common.data.messages import some
from fedbold_common.decisions import Costs
from fedbold_common.errors import FedboldError
from fedbold_common.models.card import Recipe

MOTION = "motion"

Method = Literal["mfe", "shot"]
Covariates = Mapping[str, Mapping[str, str | float]]


@dataclass(frozen=True)
class AdaptOptions:
    """How to adapt.

    Parameters
    ----------
    recipe : {"default", "paper"}, optional
        Unset, it is the model's.
    epochs : int, optional
        Of MFE or SHOT.
    prevalence : float, optional
        The share of patients. It is never guessed: with no prevalence, controls or labels,
        subjects are only ranked.
    expected_auc : float, optional
        Sets how bold probabilities are. Unset, it follows from the noise on the model's card.
    costs : Costs
        Decide which probabilities are deferred.
    method : {"mfe", "shot"}
    adjust : sequence of str
        Confounds to remove: "motion", and besides it any columns of `SiteKnowledge.covariates`.
        Empty, or "none", is the papers' protocol.
    false_positive_rate : float
        The share of healthy people who may be called positive, where controls are known.
    """

    recipe: Recipe | None = None
    epochs: int | None = None
    seed: int = 0
    device: str = "auto"
    prevalence: float | None = None
    expected_auc: float | None = None
    costs: Costs = field(default_factory=Costs)
    method: Method = "mfe"
    adjust: Sequence[str] = (MOTION,)
    false_positive_rate: float = 0.1

    def __post_init__(self) -> None:
        object.__setattr__(self, "adjust", parse_adjust(self.adjust))
        if not 0.001 <= self.false_positive_rate <= 0.5:
            raise FedboldError(
                f"`false_positive_rate` is {self.false_positive_rate:g}. Give a fraction from "
                "0.001 to 0.5, such as 0.1."
            )
        if self.method not in get_args(Method):
            raise FedboldError(f"`method` is {self.method!r}. Give mfe or shot.")
        if self.epochs is not None and self.epochs < 0:
            raise FedboldError(f"`epochs` is {self.epochs}. Give 0 or more.")
        if self.prevalence is not None and not 0.01 <= self.prevalence <= 0.99:
            raise FedboldError(
                f"`prevalence` is {self.prevalence:g}. Give the share of patients as a fraction "
                "from 0.01 to 0.99, such as 0.2."
            )
        if self.expected_auc is not None and not 0.5 < self.expected_auc < 1:
            raise FedboldError(
                f"`expected_auc` is {self.expected_auc:g}. Give a fraction between 0.5 and 1."
            )

    @property
    def is_papers_method(self) -> bool:
        """Whether the paper's recipe or SHOT runs, alone and with its own probabilities."""
        return self.recipe == "paper" or self.method == "shot"


def require_usable(options: AdaptOptions, known: "SiteKnowledge", classes: Classes | None) -> None:
    """Refuse knowledge of the target that would be ignored, or taken the wrong way round."""
    if known.covariates and not known.covariates.keys() & {*options.adjust}:
        raise FedboldError(
            f"`covariates` holds {some([*known.covariates])}, and `adjust` names none of them, so "
            "they would be ignored. Name them in `adjust`, or leave them out."
        )
    costs = options.costs
    is_symmetric = options.prevalence in (None, 0.5) and math.isclose(sum(costs.thresholds()), 1)
    # ABIDE codes patients as 1 and controls as 2, so sorted order gets them backwards.
    if classes and classes.guessed and (len(known.controls) or not is_symmetric):
        raise FedboldError(
            "A prevalence, controls or unequal costs need to know who the patients are, and the "
            f"model's labels are {classes.negative!r} and {classes.positive!r}. Fit it again with "
            "`positive`."
        )


def parse_adjust(names: str | Sequence[str]) -> tuple[str, ...]:
    """Names as a list or joined by commas. Motion is among them unless they are `none`."""
    parts = [each.strip() for each in (names.split(",") if isinstance(names, str) else names)]
    spelt = [each.casefold() if each.casefold() in (MOTION, "none") else each for each in parts]
    chosen = tuple(dict.fromkeys(filter(None, spelt)))
    if ("none" in chosen and len(chosen) > 1) or (parts and not chosen):
        raise FedboldError(
            f"`adjust` is {','.join(parts)!r}. Give none alone, or names such as age,sex."
        )
    return () if chosen in ((), ("none",)) else tuple(dict.fromkeys((MOTION, *chosen)))


@dataclass(frozen=True)
class SiteKnowledge:
    """Every part is optional, and goes by subject id.

    Parameters
    ----------
    covariates : mapping of column name to mapping of id to value
        The columns that `adjust` names. Head motion is `Subject.mean_fd`, not one of these.
    scanners : mapping of id to name, optional
        Each subject's scanner. Without it, scanners are told apart by folder and by the data.
    controls : collection of id
        Subjects known to be healthy. They set the zero of the score, and the threshold.
    labels : mapping of id to 0 or 1
        Diagnoses of some subjects, taken as a random sample unless a prevalence is given.
    """

    covariates: Covariates = field(default_factory=dict)
    scanners: Mapping[str, str] | None = None
    controls: Collection[str] = ()
    labels: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if strange := {*self.labels.values()} - {0, 1}:
            raise FedboldError(
                f"`labels` holds {some(sorted(map(str, strange)))}. Give 1 for a patient and 0 "
                "for a control."
            )
        if both := sorted(each for each in self.controls if self.labels.get(each)):
            raise FedboldError(
                f"`controls` lists {some(both)}, whom `labels` has as positive. Correct one of "
                "the two, or check `positive`."
            )

    def require_subjects(self, ids: Collection[str]) -> None:
        """Refuse controls or labels that name somebody with no scan."""
        for name, named in (("controls", self.controls), ("labels", self.labels)):
            if strangers := sorted(map(str, {*named} - {*ids})):
                raise FedboldError(
                    f"`{name}` names {some(strangers)}, with no scan here. Give subjects' ids."
                )
