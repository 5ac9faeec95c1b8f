"""The steps of adaptation, in order, and the one path by which `adapt` and `predict` score."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fedbold_common.arrays import Arrays
from fedbold_common.data.atlases import require_same_atlas
from fedbold_common.data.cohort import Cohort
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.lookup import encoder_of, load_plugin
from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation.calibration import Calibrate
from fedbold_common.learning.adaptation.centring import BatchNorm, Centre
from fedbold_common.learning.adaptation.confounds import (
    RemoveConfounds,
    RemoveResidualConfounds,
    motion_notes,
)
from fedbold_common.learning.adaptation.explanation import Explain, RankRegions
from fedbold_common.learning.adaptation.filtering import Filter, Smooth
from fedbold_common.learning.adaptation.frozen import Scanner, under, with_prefix
from fedbold_common.learning.adaptation.labels import LearnFromLabels
from fedbold_common.learning.adaptation.length import CommonLength, DeferShort
from fedbold_common.learning.adaptation.mfe import MFE, SHOT
from fedbold_common.learning.adaptation.networks import network_pairs
from fedbold_common.learning.adaptation.options import AdaptOptions
from fedbold_common.learning.adaptation.recognition import Recognise
from fedbold_common.learning.adaptation.repeatability import (
    RepeatRange,
    ShrinkToControls,
    ViewRange,
)
from fedbold_common.learning.adaptation.scanners import FlagUnusual, in_cohort_order
from fedbold_common.learning.adaptation.step import Batch, Step, Target
from fedbold_common.learning.guards import require_scans
from fedbold_common.models.card import Card
from fedbold_common.models.model_file import Model

STEPS: dict[str, type[Step]] = {
    "length": CommonLength,
    "unusual": FlagUnusual,
    # These change the features,
    "batch_norm": BatchNorm,
    "centre": Centre,
    "confounds": RemoveConfounds,
    # these the head, or the layers under it,
    "filter": Filter,
    "mfe": MFE,
    "shot": SHOT,
    # these the logits,
    "smooth": Smooth,
    "rank_regions": RankRegions,
    "residual_confounds": RemoveResidualConfounds,
    "recognise": Recognise,
    "labels": LearnFromLabels,
    "short_scans": ShrinkToControls,
    # and these give the answers.
    "calibrate": Calibrate,
    "too_short": DeferShort,
    "range": RepeatRange,
    "view_range": ViewRange,
    "explain": Explain,
}
_OPTIONAL = {"batch_norm", "centre", "filter", "mfe", "shot", "smooth", "view_range"}
"""The steps that run only if they are chosen."""


@dataclass(frozen=True, eq=False)
class Pipeline:
    """One scanner's steps, by name and in order."""

    steps: dict[str, Step]

    @classmethod
    def chosen(cls, on_card: Sequence[str], options: AdaptOptions) -> Self:
        """The papers' methods run alone, but for the centring that an encoder's head relies on."""
        if options.is_papers_method:
            on_card = [*({"centre"} & {*on_card}), options.method]
        plugins = {name: _step_type(name) for name in on_card if name not in STEPS}
        steps = {}
        for name, kind in STEPS.items():
            if name in on_card or name not in _OPTIONAL:
                steps[name] = kind()
            steps |= {each: plugin() for each, plugin in plugins.items() if plugin.after == name}
        return cls(steps)

    def prepare(self, target: Target) -> None:
        for step in self.steps.values():
            step.prepare(target)

    def fit_transform(self, target: Target) -> None:
        """Fit each step on what the earlier ones left."""
        for step in self.steps.values():
            step.fit_transform(target)

    def transform(self, batch: Batch) -> None:
        for step in self.steps.values():
            step.transform(batch)

    @property
    def reference(self) -> np.ndarray | None:
        """Signatures of the scans that it was fitted on, to which later scans are matched."""
        return next(each for each in self.steps.values() if isinstance(each, FlagUnusual)).reference

    def freeze(self, target: Target) -> tuple[Scanner, Arrays]:
        """What an adapted model stores of this scanner."""
        fields: dict[str, Any] = {}
        arrays = with_prefix("encoder/", target.weights)
        for name, step in self.steps.items():
            fields |= {each: getattr(step, each) for each in step.stored_fields}
            arrays |= with_prefix(f"{name}/", step.arrays)
        return Scanner(name=target.scanner, steps=tuple(self.steps), **fields), arrays

    @classmethod
    def thaw(cls, scanner: Scanner, arrays: Arrays) -> tuple[Self, Arrays]:
        """The pipeline that `freeze` stored, and the encoder's weights."""
        steps = {name: _step_type(name)() for name in scanner.steps}
        for name, step in steps.items():
            step.arrays = under(f"{name}/", arrays)
            vars(step).update({each: getattr(scanner, each) for each in step.stored_fields})
        return cls(steps), under("encoder/", arrays)


def _step_type(name: str) -> type[Step]:
    kind = STEPS.get(name) or load_plugin(name, Step, "adaptation step")
    if kind.after not in STEPS:
        raise FedboldError(
            f"The step {name} is to follow {kind.after!r}. Set its `after` to one of "
            f"{', '.join(STEPS)}."
        )
    return kind


@dataclass(frozen=True, eq=False)
class Predictions:
    """Each array has one entry, or one row, a subject.

    Attributes
    ----------
    score : ndarray
        Standard deviations above the scanner's mean subject, or its mean known control. From an
        unadapted model, or one adapted by release 0.1, it is the log-odds.
    percentile, motion_percentile : ndarray or None
        From 0 to 100, among the subjects that the scanner was adapted on.
    probability : ndarray or None
        Of the positive class. It needs a prevalence or labels.
    prediction : ndarray or None
        0 or 1. It needs a prevalence, controls or labels.
    p_value : ndarray or None
        The chance that a healthy person scores this high. It needs controls.
    decision, reason : ndarray
        "positive", "negative" or "defer"; and a deferral's key in `decisions.DEFERRAL_REASONS`.
    unusual : ndarray
        Whether the scan is unlike the rest of its scanner's.
    score_low, score_high : ndarray or None
        Where a second scan's score would lie, nine times in ten.
    contributions : ndarray or None
        A column for each of `network_pairs`, and a last one for the remainder. A row adds up to
        the subject's score.
    stable : ndarray or None
        A column for each of `network_pairs`: whether its contribution holds in both halves of the
        scan. Only those explain the score.
    networks : tuple of str
        Each region's network.
    exact_contributions : bool
        False where a regression on the edges stands in for the model in `contributions`.
    """

    subjects: list[str]
    score: np.ndarray
    decision: np.ndarray
    reason: np.ndarray
    unusual: np.ndarray
    features: np.ndarray
    scanner: np.ndarray
    percentile: np.ndarray | None = None
    probability: np.ndarray | None = None
    prediction: np.ndarray | None = None
    p_value: np.ndarray | None = None
    score_low: np.ndarray | None = None
    score_high: np.ndarray | None = None
    motion_percentile: np.ndarray | None = None
    contributions: np.ndarray | None = None
    stable: np.ndarray | None = None
    networks: tuple[str, ...] = ()
    exact_contributions: bool = True
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, cohort: Cohort, batches: Mapping[str, Batch], members: Iterable[np.ndarray]
    ) -> Self:
        """Join each scanner's answers, given the places of its subjects in the cohort."""
        parts = [
            batch.answers
            | {"scanner": np.full(len(batch.cohort), name, object), "features": batch.features}
            for name, batch in batches.items()
        ]
        answers: dict[str, Any] = in_cohort_order(parts, list(members))
        first = next(iter(batches.values()))
        estimated = sum(each.estimated_motion for each in batches.values())
        return cls(
            cohort.ids,
            **answers,
            networks=first.networks,
            exact_contributions=first.encoder.features_are_edges or not first.networks,
            notes=motion_notes(estimated, len(cohort)),
            warnings=tuple(warning for each in batches.values() for warning in each.warnings),
        )

    @property
    def network_pairs(self) -> list[tuple[str, str]]:
        return network_pairs(self.networks)[0]


def checked_encoder(model: Model, kind: str, cohort: Cohort, device: str) -> Encoder:
    """The model's encoder, if the model is of this kind and the cohort fits it."""
    require_kind(model.card, kind)
    require_scans(cohort)
    require_same_atlas(cohort.atlas, model.card.atlas, "This cohort")
    return encoder_of(model.card, device)


def require_kind(card: Card, kind: str) -> None:
    if card.kind != kind:
        maker = "train" if kind == "source" else "adapt"
        raise FedboldError(
            f"This model's kind is {card.kind!r}, not {kind!r}. Use one that "
            f"`site-client {maker}` made."
        )
