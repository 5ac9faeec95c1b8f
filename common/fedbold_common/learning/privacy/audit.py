"""Measure what a model, or a way of training one, reveals about who was in the study.

An audit can find a leak. It cannot show that there is none, since a better attack may exist.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedbold_common.data.atlases import require_same_atlas
from fedbold_common.data.cohort import LabelledCohort
from fedbold_common.encoders.memo import remember_features
from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import auc, roc_curve
from fedbold_common.job import SiteData, labelled, unlabelled
from fedbold_common.learning.guards import require_different_people
from fedbold_common.learning.pretraining import pretrain
from fedbold_common.learning.privacy.attacks import against_shadow_models, attack
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_common.models.model_file import Model
from fedbold_common.privacy import accounting
from fedbold_common.privacy.accounting import PrivacyTerms
from fedbold_common.progress import Progress, silent

FALSE_POSITIVE_RATE = 0.01
MIN_CANDIDATES = 12
_FALSE_ALARM = 1e-4


@dataclass(frozen=True)
class Success:
    """`true_positive_rate` is at 1% false positives; `auc_deviation` is over the models."""

    auc: float
    true_positive_rate: float
    auc_deviation: float | None = None


@dataclass(frozen=True)
class Audit:
    """How well each membership attack did.

    `guarantee` is the most that the card's epsilon allows any attack. `exceeds_guarantee` says
    whether some attack passes that trade-off curve, anywhere, by more than chance explains.
    """

    attacks: dict[str, Success]
    models: int
    members: int
    non_members: int
    guarantee: Success | None
    exceeds_guarantee: bool

    @property
    def strongest(self) -> str:
        """The name of the attack with the highest AUC."""
        return max(self.attacks, key=lambda name: self.attacks[name].auc)


def audit_model(
    model: Model, members: SiteData, non_members: SiteData, device: str = "auto"
) -> Audit:
    """Attack one encoder or source model.

    Parameters
    ----------
    model : Model
    members, non_members : Cohort or LabelledCohort
        Subjects who were in the study and who were not, with labels for a source model. Both
        groups must come from one scanner, or the attack finds the scanner.

    Returns
    -------
    Audit

    Examples
    --------
    >>> audit_model(model, members, others).exceeds_guarantee  # doctest: +SKIP
    False
    """
    if model.card.kind == "adapted":
        raise FedboldError("An adapted model holds its subjects' features. Audit its source model.")
    inside, outside = unlabelled(members), unlabelled(non_members)
    if both := set(inside.ids) & set(outside.ids):
        raise FedboldError(f"{min(both)} is among both members and non-members. Keep it in one.")
    require_different_people({"the members": inside, "the non-members": outside})
    require_same_atlas(inside.atlas, model.card.atlas, "This cohort")
    labels = None
    if model.card.kind == "source":
        labels = np.concatenate([labelled(members).labels, labelled(non_members).labels])
    scores = attack(model, inside.subjects + outside.subjects, labels, device)
    membership = np.arange(len(inside) + len(outside)) < len(inside)
    by_attack = {name: values[None] for name, values in scores.items()}
    return _summarise(by_attack, membership[None], model.card.privacy)


def audit_training(
    site: LabelledCohort, options: TrainingOptions, repeats: int = 16, progress: Progress = silent
) -> Audit:
    """Train on random halves of a site, and attack each model.

    Parameters
    ----------
    site : LabelledCohort
        Twelve subjects or more.
    options : TrainingOptions
        The encoder and the privacy terms to test.
    repeats : int
        How many models are made. Each serves as a shadow model for the others.

    Returns
    -------
    Audit

    Examples
    --------
    >>> audit_training(site, TrainingOptions()).exceeds_guarantee  # doctest: +SKIP
    False
    """
    return _audit_on_halves(
        site, lambda half: train(site.take(half), options), options, repeats, progress
    )


def audit_pretraining(
    site: SiteData, options: TrainingOptions, repeats: int = 16, progress: Progress = silent
) -> Audit:
    """Pretrain on random halves of a site, and attack each encoder.

    Parameters
    ----------
    site : Cohort or LabelledCohort
        Twelve subjects or more.
    options : TrainingOptions
        The encoder and the privacy terms to test.
    repeats : int
        How many encoders are made. Each serves as a shadow model for the others.

    Returns
    -------
    Audit

    Examples
    --------
    >>> audit_pretraining(site, TrainingOptions()).exceeds_guarantee  # doctest: +SKIP
    False
    """
    cohort = unlabelled(site)

    def make(half: np.ndarray) -> Model:
        return pretrain(
            {"audit": cohort.take(half)},
            options.encoder_name,
            public=not options.private,
            settings=options.settings,
            recipe=options.recipe,
            seed=options.seed,
            epsilon=options.epsilon,
            delta=options.delta,
            device=options.device,
        )

    return _audit_on_halves(cohort, make, options, repeats, progress)


@remember_features()
def _audit_on_halves(
    site: SiteData,
    make: Callable[[np.ndarray], Model],
    options: TrainingOptions,
    repeats: int,
    progress: Progress,
) -> Audit:
    require_different_people({"The audited scans": unlabelled(site)})
    if repeats < 1:
        raise FedboldError(f"`repeats` is {repeats}. Give 1 or more.")
    subjects = unlabelled(site).subjects
    if len(subjects) < MIN_CANDIDATES:
        raise FedboldError(f"An audit needs {MIN_CANDIDATES} subjects, and has {len(subjects)}.")
    labels = site.labels if isinstance(site, LabelledCohort) else None
    strata = np.zeros(len(subjects), int) if labels is None else labels
    random = np.random.default_rng(options.seed)
    membership = np.zeros((repeats, len(subjects)), bool)
    found = []
    for done, members in enumerate(membership, 1):
        for stratum in (strata == 0, strata == 1):
            members[stratum] = random.permutation(stratum.sum()) % 2 == 0
        model = make(np.flatnonzero(members))
        parent = options.parent if model.card.steps else None
        found.append(attack(model, subjects, labels, options.device, parent))
        progress("Auditing", done, repeats)
    scores = {name: _standardised(np.array([each[name] for each in found])) for name in found[0]}
    if repeats > 1:
        scores |= {
            f"{name}, with shadow models": against_shadow_models(values, membership)
            for name, values in scores.items()
        }
    # Only the last step's members were drawn, so its own terms must hold, and not just the card's.
    last = model.card.steps[-1] if model.card.steps else model.card
    return _summarise(scores, membership, last.privacy)


def _standardised(scores: np.ndarray) -> np.ndarray:
    centred = scores - scores.mean(axis=1, keepdims=True)
    return centred / np.maximum(centred.std(axis=1, keepdims=True), 1e-30)


def _summarise(
    scores: dict[str, np.ndarray], membership: np.ndarray, terms: PrivacyTerms | None
) -> Audit:
    # The Dvoretzky-Kiefer-Wolfowitz band: how far an empirical rate may stray, at any threshold.
    fewest = min(membership.sum(), (~membership).sum())
    slack = math.sqrt(math.log(2 / _FALSE_ALARM) / (2 * fewest))
    attacks, exceeds = {}, False
    for name, values in scores.items():
        # An attacker who finds a score reversed would turn it round.
        oriented = values if auc(membership.ravel(), values.ravel()) >= 0.5 else -values
        false, true = roc_curve(membership.ravel(), oriented.ravel())
        by_model = [auc(*pair) for pair in zip(membership, oriented, strict=True)]
        attacks[name] = Success(
            auc=float(np.mean(by_model)),
            true_positive_rate=float(true[false <= FALSE_POSITIVE_RATE].max()),
            auc_deviation=float(np.std(by_model, ddof=1)) if len(by_model) > 1 else None,
        )
        if terms:
            allowed = accounting.trade_off_curve(terms, np.minimum(false + slack, 1))
            exceeds |= bool((true - slack > allowed).any())
    guarantee = None
    if terms:
        max_found = accounting.trade_off_curve(terms, np.array(FALSE_POSITIVE_RATE))
        guarantee = Success(accounting.worst_case_auc(terms), float(max_found))
    members = int(membership[0].sum())
    return Audit(
        attacks, len(membership), members, membership.shape[1] - members, guarantee, exceeds
    )
