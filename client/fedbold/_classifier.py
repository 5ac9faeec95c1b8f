"""The three stages as one scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fedbold._data import Scans, as_cohort, warn_of
from fedbold._fitted import FittedClassifier
from fedbold._library import (
    Plugin,
    RandomState,
    budget_of,
    classes_of,
    library_call,
    name_of,
    seed_of,
    with_step_names,
)
from fedbold._target import AdaptedTarget, control_ids, knowledge
from fedbold_common.data.arrays import label_with
from fedbold_common.data.atlases import map_cohort
from fedbold_common.data.cohort import Atlas, LabelledCohort
from fedbold_common.data.quality.findings import fit_warnings
from fedbold_common.data.quality.pairs import pair_warnings
from fedbold_common.encoders.lookup import allow_plugins, encoder_type, plugin_name, plugins_named
from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation import AdaptOptions, adapt
from fedbold_common.learning.adaptation.options import MOTION
from fedbold_common.learning.confounding import with_scanners
from fedbold_common.learning.guards import require_different_people
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_common.models.card import Recipe
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import DEFAULT_DELTA

Epsilon = float | Literal["auto"] | None


class SourceFreeClassifier(FittedClassifier):
    """Trains at one site with differential privacy, and adapts to another without its labels.

    `X` is a list with one array of (time points, regions) for each subject, as nilearn's maskers
    give. Scans may differ in length, and a subject may be a list of runs.

    It works in memory: it checks no signature and keeps no ledger. Each `fit` is a release of its
    own, and scores from cross-validation have no noise.

    Parameters
    ----------
    encoder : str or type, optional
        "connectome", "graph", or a plug-in's class, entry point or `module:Class`. The default is
        the encoder of `pretrained`, or else "connectome".
    epsilon : float, "auto" or None
        The privacy budget; less is safer. It includes that of `pretrained`. "auto" gives the
        training 4 with `pretrained` and 8 without. None adds no noise, for consented scans.
    delta : float
        The guarantee's delta.
    pretrained : Model or str or Path, optional
        An encoder from `fedbold.pretrain`, a source model to continue from, or the file of one.
    atlas : str, optional
        What the columns of plain arrays stand for, such as "aal". It goes on the model's card.
    positive : optional
        The label that patients have. It is needed for a prevalence or known controls, unless
        the labels are 0 and 1.
    settings : dict, optional
        The encoder's own settings.
    recipe : {"default", "paper"}
        "paper" trains the graph encoder as the SCDA paper's text does.
    epochs : int, optional
        Of the graph encoder's training, with no privacy.
    random_state : int, RandomState or None
        Seeds everything but the privacy noise, which is never seeded.
    device : str
        "auto", "cpu", "cuda" or "cuda:N".

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels in sorted order, which is that of `predict_proba`'s columns.
    coef_ : ndarray of shape (scanners, features)
        The head's weights on what `transform` gives, positive for `classes_[1]`.
    model_ : Model
        What answers: the source model or, after `adapt`, the adapted one.
    source_model_ : Model
        What `fit` made, with its `card`. Each `adapt` starts from it.
    adaptation_ : AdaptationResult
        After `adapt`: its `steps`, `curves` and `region_importance`.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> X, X_target = random.normal(size=(2, 20, 100, 16)) @ random.normal(size=(16, 16))
    >>> model = SourceFreeClassifier(epsilon=4).fit(X, [0, 1] * 10)
    >>> model.adapt(X_target, prevalence=0.5).predict_proba(X_target).shape
    (20, 2)
    """

    def __init__(
        self,
        encoder: Plugin | None = None,
        *,
        epsilon: Epsilon = "auto",
        delta: float = DEFAULT_DELTA,
        pretrained: Model | str | Path | None = None,
        atlas: Atlas | str | None = None,
        positive: object = None,
        settings: Mapping[str, Any] | None = None,
        recipe: Recipe = "default",
        epochs: int | None = None,
        random_state: RandomState = 0,
        device: str = "auto",
    ) -> None:
        self.encoder = encoder
        self.epsilon = epsilon
        self.delta = delta
        self.pretrained = pretrained
        self.atlas = atlas
        self.positive = positive
        self.settings = settings
        self.recipe = recipe
        self.epochs = epochs
        self.random_state = random_state
        self.device = device

    def fit(
        self,
        X: Scans,
        y: ArrayLike,
        *,
        scanners: ArrayLike | None = None,
        mean_fd: ArrayLike | None = None,
    ) -> Self:
        """Train on the source site.

        Parameters
        ----------
        X : list of arrays of shape (time points, regions), or SiteScans
        y : array of shape (subjects,)
            Two different numbers or words.
        scanners : array of shape (subjects,), optional
            Each subject's scanner. Without it, scanners are told apart by the data.
        mean_fd : array of shape (subjects,), optional
            Mean framewise displacement in mm. Motion is removed at the target, not here.
        """
        with library_call(self.encoder):
            labelled, options = self._training_inputs(X, y, mean_fd)
            require_different_people({"X": labelled.cohort})
            earlier = labelled.cohort.warnings
            labelled = with_scanners(labelled, knowledge(labelled.cohort, None, scanners).scanners)
            model = train(labelled, options)
        warn_of([*pair_warnings(labelled.cohort), *labelled.cohort.warnings[len(earlier) :]])
        classes, first_of_each = np.unique(np.asarray(y), return_index=True)
        return self._hold(model, classes, bool(labelled.labels[first_of_each[1]]))

    def adapt(
        self,
        X: Scans,
        *,
        prevalence: float | None = None,
        controls: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        adjust: Sequence[str] | None = None,
        mean_fd: ArrayLike | None = None,
        covariates: Mapping[str, ArrayLike] | None = None,
        scanners: ArrayLike | None = None,
        atlas: str | None = None,
        **options: Any,
    ) -> Self:
        """Adapt the source model to one site. Later answers are for that site.

        With no `prevalence`, `controls` or `labels`, subjects are only ranked, by
        `decision_function`. The estimator keeps these scans, for `report`.

        Parameters
        ----------
        X : list of arrays of shape (time points, regions), or SiteScans
            At least five subjects from each scanner.
        prevalence : float, optional
            The share of patients among them.
        controls : boolean array of shape (subjects,), optional
            True for those known to be healthy. They set the threshold, but give no probability.
        labels : array of shape (subjects,), optional
            One of `classes_` where the diagnosis is known, and None or NaN elsewhere.
        adjust : list of str, optional
            The confounds to remove: "motion", and names in `covariates`. The default is motion
            and every covariate. The papers remove none.
        mean_fd : array of shape (subjects,), optional
            Mean framewise displacement in mm. Without it, motion is estimated from the series.
        covariates : dict of arrays of shape (subjects,), or DataFrame, optional
        scanners : array of shape (subjects,), optional
            Each subject's scanner. Without it, scanners are told apart by the data.
        atlas : str, optional
            The atlas of plain arrays, here and in later calls, if it is not the model's.
        **options
            `costs`, `expected_auc`, `false_positive_rate`, `method`, `recipe` and `epochs`.
        """
        check_is_fitted(self)
        if not hasattr(self, "source_model_"):
            raise FedboldError("This file holds an adapted model. Load its source model to adapt.")
        source, cohort = self.source_model_, self._cohort(X, atlas, mean_fd)
        known = replace(
            knowledge(cohort, covariates, scanners),
            controls=() if controls is None else control_ids(cohort, controls),
            labels=self._coded(cohort, labels),
        )
        chosen = AdaptOptions(
            seed=seed_of(self.random_state),
            device=self.device,
            prevalence=prevalence,
            adjust=[MOTION, *known.covariates] if adjust is None else adjust,
            **options,
        )
        with library_call(self.encoder, self.settings):
            result = adapt(source, cohort, chosen, known=known)
        self.adaptation_, self.model_, self._target_atlas = result, result.model, atlas
        self._target = AdaptedTarget(source, cohort, chosen, known, result)
        mapping = [str(cohort.mapping)] if cohort.mapping else []
        findings = [*mapping, *pair_warnings(cohort)]
        warn_of([*findings, *fit_warnings(cohort, source.card), *result.predictions.warnings])
        return self

    @classmethod
    def load(
        cls, model: str | Path | Model, *, plugin: Plugin | Sequence[Plugin] | None = None
    ) -> Self:
        """A fitted estimator from a source model or an adapted one. No signature is checked.

        Parameters
        ----------
        model : str or Path or Model
            A file from `save` or `site-client train`, or a run's `adapted.safetensors`.
        plugin : str or type, or a list of those, optional
            The model's plug-in encoder and steps, if any. A file alone never causes an import.
        """
        model = model if isinstance(model, Model) else Model.load(model)
        card = model.card
        if card.classes is None:
            raise FedboldError("This is an encoder. Give it to the estimator as `pretrained`.")
        given = [plugin] if isinstance(plugin, Plugin) else plugin or ()
        trusted = {plugin_name(each): each for each in given}
        if needed := sorted({*plugins_named(card.encoder, card.settings)} - {*trusted}):
            raise FedboldError(
                f"This model needs the plug-in {needed[0]!r}. If you trust that code, name it "
                "as `plugin`."
            )
        negative, positive = classes_of(card.classes)
        with allow_plugins(*given):
            constants = encoder_type(card.encoder).settings_type.constants
        settings: dict[str, Any] = {
            n: each for n, each in card.settings.items() if n not in constants
        }
        if isinstance(steps := settings.get("steps"), list):
            settings["steps"] = [trusted.get(each, each) for each in steps]
        self = cls(trusted.get(card.encoder, card.encoder), atlas=card.atlas, settings=settings)
        self.positive = None if card.classes.guessed else positive
        self.recipe = card.recipe
        # An adapted card has no privacy terms, and a clone must not train without noise for that.
        if terms := card.privacy:
            self.epsilon, self.delta = terms.epsilon, terms.delta
        return self._hold(model, np.unique([negative, positive]), positive > negative)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.classifier_tags.multi_class = False
        tags.non_deterministic = self.epsilon is not None
        return tags

    def _training_inputs(
        self, X: Scans, y: ArrayLike, mean_fd: ArrayLike | None = None
    ) -> tuple[LabelledCohort, TrainingOptions]:
        parent = self.pretrained
        if isinstance(parent, str | Path):
            parent = Model.load(parent)
        cohort = as_cohort(X, self.atlas or (parent.card.atlas if parent else None), mean_fd)
        options = TrainingOptions(
            encoder=name_of(self.encoder),
            settings=with_step_names(self.settings),
            parent=parent,
            **budget_of(self.epsilon),
            delta=self.delta,
            recipe=self.recipe,
            epochs=self.epochs,
            seed=seed_of(self.random_state),
            device=self.device,
        )
        cohort = map_cohort(cohort, parent.card.atlas) if parent else cohort
        labelled = label_with(cohort, y, self.positive)
        earlier = parent.card.classes if parent else None
        if (
            earlier
            and earlier != labelled.classes
            and (earlier.guessed or labelled.classes.guessed)
        ):
            raise FedboldError(
                "`pretrained` needs to know who the patients are, in its own labels and in `y`. "
                "Give `positive` to both estimators, and fit them again."
            )
        return labelled, options
