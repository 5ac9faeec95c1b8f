"""Turn a scanner's logits into scores and, where something is known of the cohort, into calls.

For probabilities, the logits are taken as two normal classes of equal spread. Their mixture's mean
and spread are measured at the site. The prevalence and the distance between the classes cannot be
measured without labels, so they are stated, or come from `labels` or the model's evidence.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from fedbold_common.decisions import Costs
from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation.labels import KnownLabels
from fedbold_common.learning.adaptation.motion import percentiles
from fedbold_common.learning.adaptation.step import Batch, Step, Target, sigmoid
from fedbold_common.models.card import MIN_SEPARATION_TO_DECIDE
from fedbold_common.records import Record

_ROUNDING = 1e-4
_MIN_LABELS = 10
"""The fewest labels that measure a prevalence."""


@dataclass(frozen=True)
class Calibration:
    """Log-odds are `slope * score + offset`. A subject is positive from `threshold` up."""

    slope: float = 1.0
    offset: float = 0.0
    threshold: float = 0.5

    @classmethod
    def fit(cls, scores: np.ndarray, prevalence: float, separation: float) -> "Calibration":
        """The threshold calls positive the stated share of such a site's subjects."""
        mixture_spread = math.sqrt(1 + prevalence * (1 - prevalence) * separation**2)
        per_deviation = separation * mixture_spread
        at_mean = math.log(prevalence / (1 - prevalence)) + (prevalence - 0.5) * separation**2
        spread = float(np.std(scores, ddof=1))
        slope = per_deviation / spread if spread > 1e-9 else 0.0
        cut = at_mean + per_deviation * NormalDist().inv_cdf(1 - prevalence)
        return cls(slope, at_mean - slope * float(np.mean(scores)), float(sigmoid(np.array(cut))))

    @classmethod
    def of_balanced_model(cls, prevalence: float) -> "Calibration":
        """For logits that are already log-odds where the classes are equally common."""
        return cls(offset=math.log(prevalence / (1 - prevalence)))

    def cut(self) -> float:
        """The score at the threshold."""
        return (math.log(self.threshold / (1 - self.threshold)) - self.offset) / self.slope

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return sigmoid(self.slope * scores.astype(float) + self.offset)


def min_controls(false_positive_rate: float) -> int:
    """With fewer controls, even a score above every one of theirs is too likely by chance."""
    return math.ceil(1 / false_positive_rate - 1 - 1e-9)


class SiteRule(Record):
    """A score is `(logit - centre) / spread`. `logits` and `controls` are the scanner's, sorted.

    With `controls`, a subject is positive whose rank among them is a p-value of at most
    `false_positive_rate`. Otherwise `calibration` holds the threshold. Probabilities between `beta`
    and `alpha` are deferred. So is everyone, unless the model is `proven` to beat chance.
    """

    centre: float = 0.0
    spread: float = 1.0
    logits: tuple[float, ...] = ()
    controls: tuple[float, ...] = ()
    false_positive_rate: float = 0.1
    calibration: Calibration | None = None
    alpha: float
    beta: float
    proven: bool = True

    @classmethod
    def fit(
        cls,
        logits: np.ndarray,
        is_control: np.ndarray,
        calibration: Calibration | None,
        costs: Costs,
        false_positive_rate: float,
    ) -> Self:
        alpha, beta = costs.thresholds()
        if calibration:
            # The deferred range holds the threshold, so no decision contradicts its prediction.
            alpha, beta = max(alpha, calibration.threshold), min(beta, calibration.threshold)
        return cls(
            centre=float((logits[is_control] if is_control.any() else logits).mean()),
            spread=float(logits.std()) if logits.std() > 1e-9 else 1.0,
            logits=tuple(sorted(logits.tolist())),
            controls=tuple(sorted(logits[is_control].tolist())),
            false_positive_rate=false_positive_rate,
            calibration=calibration,
            alpha=alpha,
            beta=beta,
        )

    def score(self, logits: np.ndarray) -> np.ndarray:
        return (logits - self.centre) / self.spread

    def controls_cut(self) -> float:
        """The control's logit that a later subject must exceed to be positive."""
        return self.controls[
            -math.floor(self.false_positive_rate * (len(self.controls) + 1) + 1e-9)
        ]

    def cut(self) -> float | None:
        """The score above which a subject's prediction is positive."""
        if self.controls:
            return (self.controls_cut() - self.centre) / self.spread
        if self.calibration and self.calibration.slope:
            return (self.calibration.cut() - self.centre) / self.spread
        return None

    def answers(
        self, logits: np.ndarray, unusual: np.ndarray, is_control: np.ndarray | bool = False
    ) -> dict[str, np.ndarray]:
        """Return fields of `Predictions`. One of `controls` is ranked among the others."""
        found = {"score": self.score(logits), "unusual": unusual}
        if self.logits:
            found["percentile"] = percentiles(logits, self.logits)
        called = positive = negative = np.zeros(len(logits), bool)
        if self.calibration:
            found["probability"] = probability = self.calibration.probabilities(logits)
            called = probability >= self.calibration.threshold
            positive, negative = probability >= self.alpha, probability <= self.beta
        if self.controls:
            newcomer = 1 - np.asarray(is_control, int)
            # A control who is scored again must count themselves, whatever the rounding.
            lowered = logits - _ROUNDING * self.spread * is_control
            as_high = len(self.controls) - np.searchsorted(self.controls, lowered)
            found["p_value"] = np.maximum(as_high + newcomer, 1) / (len(self.controls) + newcomer)
            called = positive = found["p_value"] <= self.false_positive_rate + 1e-12
            negative = negative if self.calibration else ~called
        if calls := bool(self.calibration or self.controls):
            found["prediction"] = called.astype(np.int64)
        outcomes = [unusual, positive & self.proven, negative & self.proven]
        otherwise = ("uncertain" if self.proven else "unproven") if calls else "ranks only"
        return found | {
            "decision": np.select(outcomes, ["defer", "positive", "negative"], "defer"),
            "reason": np.select(outcomes, ["unusual", "", ""], otherwise),
        }


class FoldRule(Record):
    """The fields of a `SiteRule` that change when one fold of the labels is left out."""

    calibration: Calibration | None
    alpha: float
    beta: float
    proven: bool


class Calibrate(Step):
    """Fit the scanner's `SiteRule`, from its controls, its labels or a stated prevalence."""

    stored_fields = ("rule", "fold_rules", "labels", "prevalence")
    rule: SiteRule
    fold_rules: tuple[FoldRule, ...]
    labels: int
    prevalence: float | None

    def prepare(self, target: Target) -> None:
        """Where the cohort has controls or labels, each scanner needs its own."""
        options, values = target.options, KnownLabels.of(target).values
        whose = f" from {target.scanner}" if target.scanner else ""
        rate, controls = options.false_positive_rate, int(target.is_control.sum())
        if options.expected_auc and options.is_papers_method:
            raise FedboldError(
                "The paper's recipe and SHOT keep their own probabilities, so they cannot use "
                "`expected_auc`. Leave it out, or give `recipe=default`."
            )
        if len(target.known.controls) and controls < min_controls(rate):
            higher = f", or raise `false_positive_rate` to {np.ceil(100 / (controls + 1)) / 100:g}"
            raise FedboldError(
                f"A false-positive rate of {100 * rate:g}% needs at least {min_controls(rate)} "
                f"known controls from each scanner, and `controls` lists {controls}{whose}. Add "
                f"controls{higher if controls > 1 else ''}."
            )
        if options.prevalence or not len(target.known.labels):
            return
        if len(values) < _MIN_LABELS:
            raise FedboldError(
                f"Measuring the prevalence needs at least {_MIN_LABELS} labels from each scanner, "
                f"and `labels` has {len(values)}{whose}. Add labels, or give `prevalence` too."
            )
        if not np.ptp(values):
            target.warnings.append(
                f"Every label{whose} is {'positive' if values[0] else 'negative'}, so nearly "
                "everyone is taken to be. If they were chosen by diagnosis, give --prevalence or "
                "--controls."
            )

    def fit(self, target: Target) -> None:
        labels = KnownLabels.of(target)
        self.labels = len(labels.values)
        self.rule, self.prevalence = self._rule(target, labels)
        without = (self._rule(target, kept)[0] for kept, _ in labels.folds())
        self.fold_rules = tuple(
            FoldRule(**{name: getattr(each, name) for name in FoldRule.model_fields})
            for each in without
        )
        if self.labels:
            target.done("calibration on labels")
        elif self.prevalence and not target.options.is_papers_method:
            target.done("calibration without labels")
        if self.rule.controls:
            target.done("a threshold from known controls")

    def transform(self, batch: Batch) -> None:
        """A labelled subject's answers come from a rule that did not see their label."""
        given = batch.logits, batch.answers["unusual"], batch.is_known_control
        answers = self.rule.answers(*given)
        for fold, changes in enumerate(self.fold_rules):
            held = batch.label_fold == fold
            for name, values in self.rule.model_copy(update=dict(changes)).answers(*given).items():
                answers[name] = np.where(held, values, answers[name])
        batch.answers |= answers
        batch.logit_spread = self.rule.spread

    def _rule(self, target: Target, labels: KnownLabels) -> tuple[SiteRule, float | None]:
        """The rule that these labels give, and the prevalence that it rests on."""
        options, logits, calibration = target.options, target.logits, None
        prevalence = options.prevalence or (labels.prevalence() if self.labels else None)
        separation = labels.fitted_separation(logits)
        if prevalence and (len(labels.values) or not options.is_papers_method):
            calibration = Calibration.fit(logits, prevalence, separation)
        elif prevalence:
            calibration = Calibration.of_balanced_model(prevalence)
        rate = options.false_positive_rate
        rule = SiteRule.fit(logits, target.is_control, calibration, options.costs, rate)
        proven = target.evidence is None or separation >= MIN_SEPARATION_TO_DECIDE
        return rule.model_copy(update={"proven": proven}), prevalence
