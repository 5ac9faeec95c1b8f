"""What a step of adaptation is, and the scans that it works on.

A subject goes from features to a logit to answers. MFE gives a model several *branches*, each with
its own view of the scans and its own linear head, and the logit joins theirs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar

import numpy as np

from fedbold_common.arrays import Arrays, Checkpoint
from fedbold_common.connectivity import chunks, unit
from fedbold_common.data.cohort import Cohort, Subject
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.windows import measure_halves, with_windows_as_runs
from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation.motion import MotionReadings
from fedbold_common.learning.adaptation.networks import network_pairs
from fedbold_common.learning.adaptation.options import AdaptOptions, SiteKnowledge
from fedbold_common.models.card import Evidence
from fedbold_common.progress import Progress, silent
from fedbold_common.resources import in_threads

LARGE_CHUNK = 2**24
"""The values in a chunk, for work that has a cost for each chunk, once the branches are freed."""

Correction = Callable[[np.ndarray], None]
"""A change, in place, to features of shape (branches, subjects, features)."""
TermWeights = Callable[[slice], np.ndarray]
"""For some subjects, the weights on their features that add up to a term of their logits."""
_Value = TypeVar("_Value")


class Step(ABC):
    """One thing that adaptation learns from a scanner's scans, and applies to any later scan.

    Attributes
    ----------
    arrays : dict of ndarray
        What `fit` learnt. The adapted model stores it, and gives it back before `transform`.
    after : str
        For a plug-in, the built-in step that it follows, whether or not that one runs.

    Examples
    --------
    >>> class RemoveCensoring(Step):
    ...     def fit(self, target):
    ...         lost = [each.censored_points for each in target.cohort.subjects]
    ...         self.arrays["line"] = np.polyfit(lost, target.logits, 1)
    ...         target.done("removal of censoring")
    ...
    ...     def transform(self, batch):
    ...         lost = [each.censored_points for each in batch.cohort.subjects]
    ...         batch.add(-np.polyval(self.arrays["line"], lost))
    """

    after: ClassVar[str] = "smooth"
    stored_fields: ClassVar[tuple[str, ...]] = ()
    """The attributes of a built-in step that are stored as JSON, in `frozen.Scanner`."""

    def __init__(self) -> None:
        self.arrays: Arrays = {}

    def prepare(self, target: "Target") -> None:
        """Refuse unusable input. Every scanner is prepared before any long work starts."""
        return

    @abstractmethod
    def fit(self, target: "Target") -> None:
        """Learn from the target's scans, and say so with `target.done`."""

    def transform(self, batch: "Batch") -> None:
        """Apply what was learnt. No subject's result may depend on the others in the batch.

        A step that only changes the encoder's `weights` has nothing left to do here.
        """
        return

    def fit_transform(self, target: "Target") -> None:
        """Fit and apply. Override it where a subject whom `fit` saw needs a held-out answer."""
        self.fit(target)
        self.transform(target)


@dataclass(eq=False)
class Batch:
    """One scanner's subjects on their way through the steps.

    Features are computed when first needed. Steps change them with `correct`, then change the
    logits with `add`, and last fill in `answers`.
    """

    encoder: Encoder
    weights: Arrays
    """The encoder's own weights, with its head."""
    cohort: Cohort
    known: SiteKnowledge = field(default_factory=SiteKnowledge)
    networks: tuple[str, ...] = ()
    """Each region's network, if the scores are to be explained."""
    signatures: np.ndarray = field(default_factory=lambda: np.empty(0))
    """A row a subject, by which scanners are told apart."""

    def __post_init__(self) -> None:
        self.window: int | None = None
        """The common length that features and motion are measured on, or None for whole scans."""
        self.half_differences: np.ndarray | None = None
        """How far the first half's features lie from the whole scan's, before any correction."""
        self.feature_scales = np.ones((len(self.cohort), 1), np.float32)
        """What centring multiplied each subject's features by."""
        self.unit_length = False
        """Whether each subject's features have length one, which corrections must keep."""
        self.heads: np.ndarray | None = None
        """Each branch's head, of shape (branches, features), in place of the encoder's."""
        self.design = np.empty((len(self.cohort), 0))
        """The confounds, of shape (subjects, regressors)."""
        self.label_fold = np.full(len(self.cohort), -1)
        """For a scan whose label the run was given, the fold that left it out; else -1."""
        self.is_known_control = np.zeros(len(self.cohort), bool)
        self.logit_spread = 1.0
        """How many units of the logit make one of the score."""
        self.head_shares = np.empty((len(self.cohort), 0))
        """Each pair of networks' share of the heads' logits, where features are edges."""
        self.term_weights: list[TermWeights] = []
        self.answers: dict[str, np.ndarray] = {}
        """Fields of `Predictions`."""
        self.warnings: list[str] = []
        self.estimated_motion = 0
        """How many subjects had motion removed on the strength of their series alone."""
        self._corrections: list[Correction] = []
        self._added = np.zeros(len(self.cohort))
        self._branches: np.ndarray | None = None
        self._features: np.ndarray | None = None
        self._by_branch: np.ndarray | None = None
        self._derived: dict[str, Any] = {}

    @cached_property
    def motion(self) -> MotionReadings:
        """The subjects' head motion, as measured and as the series show it."""
        return MotionReadings.of(self.cohort, self.window)

    @cached_property
    def windowed(self) -> Sequence[Subject]:
        """The subjects, with their windows as runs."""
        subjects, window = self.cohort.subjects, self.window
        return [with_windows_as_runs(each, window) for each in subjects] if window else subjects

    @property
    def branches(self) -> np.ndarray:
        """Each branch's corrected features, of shape (branches, subjects, features)."""
        self._require_open_features()
        if self._branches is None:
            measure = partial(self.encoder.branch_features, self.weights)
            subjects = self.cohort.subjects
            if self.window:
                found = measure_halves(measure, subjects, self.window)
                self._branches, self.half_differences = found
            else:
                self._branches = measure(subjects)
            for correction in self._corrections:
                correction(self._branches)
        return self._branches

    @property
    def features(self) -> np.ndarray:
        """The mean of the branches, of shape (subjects, features)."""
        if self._features is None:
            self._features = self.features_of(slice(None))
        return self._features

    def features_of(self, rows: slice) -> np.ndarray:
        """Some rows of `features`. A large atlas has no room for them all beside the branches."""
        if self._features is not None:
            return self._features[rows]
        mean = self.branches[:, rows].mean(0)
        return unit(mean) if self.unit_length else mean

    def correct(self, correction: Correction) -> None:
        """Change the branches' features: now, and whenever they are computed again."""
        self._require_open_features()
        self._corrections.append(correction)
        self._features, self._derived = None, {}
        if self._branches is not None:
            correction(self._branches)

    def forget_features(self) -> None:
        """Compute the features afresh, after a change to the weights that make them."""
        self._branches, self._features, self._derived = None, None, {}

    def once(self, name: str, compute: Callable[[], _Value]) -> _Value:
        """Return `compute()`, which runs only once for as long as the features stay the same."""
        if name not in self._derived:
            self._derived[name] = compute()
        return self._derived[name]

    @property
    def by_branch(self) -> np.ndarray:
        """Each head's own logit, of shape (subjects, branches).

        Reading it makes features and heads final, and frees the branches: most of the memory.
        """
        if self._by_branch is None:
            heads, bias = self.encoder.branch_heads(self.weights)
            heads = heads if self.heads is None else self.heads
            logits = np.vecdot(self.branches, heads[:, None]).T + bias.astype(float)
            if self.networks and self.encoder.features_are_edges:
                pair = network_pairs(self.networks)[1]
                shares = ((each * heads).mean(0) for each in self.branches.swapaxes(0, 1))
                self.head_shares = np.array([np.bincount(pair, each) for each in shares])
            self._features, self._by_branch = self._merged_branches(), logits
            # A correction may refer to this batch, whose memory would then outlive its use.
            self._corrections.clear()
        return self._by_branch

    @property
    def final_features(self) -> np.ndarray:
        """The features. Like `by_branch`, reading them makes them final."""
        _ = self.by_branch
        return self.features

    @property
    def head_logits(self) -> np.ndarray:
        """The branches' logits joined, before any step's term."""
        return self.encoder.join_branches(self.weights, self.by_branch)

    @property
    def logits(self) -> np.ndarray:
        """Each subject's logit, as the steps so far leave it."""
        return finite(self.head_logits + self._added)

    def add(self, term: np.ndarray, weights: TermWeights | None = None) -> None:
        """Add a term to each logit. With no `weights`, explanations count it as remainder."""
        self._added = self._added + term
        self.term_weights += [weights] if weights else []

    def added_weights(self, rows: slice) -> np.ndarray | int:
        """The weights on some subjects' features that add up to the terms added so far."""
        return sum(weights(rows) for weights in self.term_weights)

    def half_moves(self, rows: slice, added_weights: np.ndarray | int) -> np.ndarray:
        """For each feature of some subjects, how far the first half alone would move the logit."""
        assert self.half_differences is not None
        heads = self.encoder.branch_heads(self.weights)[0] if self.heads is None else self.heads
        differences = self.half_differences[rows] * self.feature_scales[rows]
        return differences * (heads.mean(axis=0) + added_weights)

    def _merged_branches(self) -> np.ndarray:
        """Write the features over the first branch, and give back the others' memory."""
        branches = self.branches

        def fill(rows: slice) -> None:
            self.branches[0, rows] = self.features_of(rows)

        in_threads(fill, chunks(branches.shape[1:]))
        self._branches = None
        try:
            branches.resize(branches.shape[1:])
        except ValueError:  # Something else, such as a plug-in, still refers to them.
            return branches[0].copy()
        return branches

    def _require_open_features(self) -> None:
        if self._by_branch is not None:
            raise FedboldError(
                "A step asked for the branches' features after the logits were made from them. "
                'Give its class `after = "confounds"`.'
            )


@dataclass(eq=False, kw_only=True)
class Target(Batch):
    """The batch that steps are fitted on, with the operator's choices and the run's account."""

    options: AdaptOptions = field(default_factory=AdaptOptions)
    scanner: str = ""
    head_noise: float = 0.0
    """The privacy noise on the source model's head, from its card."""
    evidence: Evidence | None = None
    """How well the source model is expected to do, from its card."""
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    progress: Progress = silent
    titles: list[str] = field(default_factory=list)
    curves: dict[str, list[float]] = field(default_factory=dict)
    region_importance: np.ndarray = field(default_factory=lambda: np.empty(0))

    def done(self, title: str) -> None:
        """Name what a step did, for the run's summary."""
        self.titles.append(title)

    @cached_property
    def is_control(self) -> np.ndarray:
        """Whether each subject is a known control."""
        return np.isin(self.cohort.ids, [*self.known.controls])


def finite(logits: np.ndarray) -> np.ndarray:
    """The logits as floats, or an error if one is not finite."""
    if not np.isfinite(logits).all():
        raise FedboldError("The model gave scores that are not finite. Train it again.")
    return logits.astype(float)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """The logistic function, which cannot overflow."""
    return np.exp(-np.logaddexp(0, -logits.astype(float)))
