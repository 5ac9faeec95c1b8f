"""Membership-inference attacks. Each gives every candidate a score that is higher for members.

The attacker holds the model, and the scans and diagnoses of all the candidates.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp

from fedbold_common.arrays import Arrays
from fedbold_common.connectivity import to_edges, to_matrices
from fedbold_common.data.cohort import Subject, standardise
from fedbold_common.encoders.head import HEAD_WEIGHT
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.lookup import encoder_of
from fedbold_common.encoders.networks import NETWORKS, NetworkEncoder
from fedbold_common.encoders.views import View
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.mechanism import unit_rows

_RIDGE = 0.01
_TEMPERATURE = 0.1
_TWO_VIEWS = (View(ratio=1.3), View(share=0.85, position=1.0))


def attack(
    model: Model,
    candidates: Sequence[Subject],
    labels: np.ndarray | None,
    device: str = "auto",
    parent: Model | None = None,
) -> dict[str, np.ndarray]:
    """Return scores by attack.

    A source model needs `labels`. An attacker also holds the `parent` that it continued from.
    """
    encoder = encoder_of(model.card, device)
    if model.card.kind == "encoder":
        first, second = (
            _centred(encoder.features(model.weights, _seen(candidates, view)))
            for view in _TWO_VIEWS
        )
        similarity = first @ second.T / _TEMPERATURE
        return {
            **_on_pretraining(encoder, model.weights, candidates),
            "view agreement": similarity.diagonal(),
            "contrastive loss": similarity.diagonal() - logsumexp(similarity, axis=1),
            "distinctness": -logsumexp(similarity - 1e9 * np.eye(len(candidates)), axis=1),
            **encoder.white_box_attacks(model.weights, candidates),
        }
    assert labels is not None
    scores = encoder.score(model.weights, candidates)
    rows = _centred(scores.features)
    on_step = {}
    if parent:
        # What the parent's logits do not explain is the correction, a sum over the members alone.
        before = encoder_of(parent.card, device).score(parent.weights, candidates).logits
        known = np.column_stack([before, np.ones(len(before))])
        change = scores.logits - known @ np.linalg.lstsq(known, scores.logits)[0]
        on_step["change from the parent"] = _toward_own_class(change, labels)
        on_step["reconstruction of the change"] = _toward_own_class(_solve(rows, change), labels)
    return {
        **on_step,
        **_on_pretraining(encoder, model.weights, candidates),
        "confidence": _toward_own_class(scores.logits, labels),
        # A linear head is a sum of its members' features, signed by class: solve for the terms.
        "reconstruction": _toward_own_class(
            _solve(rows, rows @ model.weights[HEAD_WEIGHT]), labels
        ),
    }


def _on_pretraining(encoder: Encoder, weights: Arrays, candidates: Sequence[Subject]) -> Arrays:
    """A source model holds its encoder's mean, networks and components too."""
    if not isinstance(encoder, NetworkEncoder):
        return {}
    mean = encoder.mean_connectivity(weights)
    if NETWORKS not in weights and (mean is None or not mean.any()):
        return {}
    rows = encoder.connectivity(candidates)
    centre = rows.mean(axis=0)
    if mean is None:
        # The members' mean maps each network onto itself. Measure how far the candidates' does not.
        networks = weights[NETWORKS]
        mapped = to_matrices(centre) @ networks
        astray = (mapped - networks * np.sum(networks * mapped, axis=0)) @ networks.T
        mean = centre - to_edges(astray + astray.T)
    # Its length was shrunk to suit the noise.
    mean = mean * (centre @ centre) / max(float(mean @ centre), 1e-12)
    # The mean is a sum of the members' connectivity: solve for the terms.
    return {"reconstruction of the mean": _solve(rows - centre, (rows - centre) @ (mean - centre))}


def against_shadow_models(scores: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Subtract each candidate's mean score under the other models that left them out.

    Both arrays are models by candidates. This removes how easy a subject is for any model
    (Carlini et al., "Membership inference attacks from first principles").
    """
    outside = np.where(members, 0, scores)
    others = (~members).sum(axis=0) - ~members
    usual = (outside.sum(axis=0) - outside) / np.maximum(others, 1)
    return scores - np.where(others > 0, usual, outside.sum() / (~members).sum())


def _seen(subjects: Sequence[Subject], view: View) -> list[Subject]:
    def through(run: np.ndarray) -> np.ndarray:
        return standardise(view.series(run))

    return [Subject(subject.id, tuple(map(through, subject.runs))) for subject in subjects]


def _centred(features: np.ndarray) -> np.ndarray:
    return unit_rows(features - features.mean(axis=0))


def _solve(rows: np.ndarray, products: np.ndarray) -> np.ndarray:
    return np.linalg.solve(rows @ rows.T + _RIDGE * np.eye(len(rows)), products)


def _toward_own_class(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    class_means = np.bincount(labels, values, 2) / np.maximum(np.bincount(labels, minlength=2), 1)
    return np.where(labels == 1, 1, -1) * (values - class_means[labels])
