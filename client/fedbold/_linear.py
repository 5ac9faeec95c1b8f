"""A model as features and weights on them: on edges, wherever the encoder has edges."""

import numpy as np

from fedbold_common.data.cohort import Cohort
from fedbold_common.encoders.interface import Encoder
from fedbold_common.learning.adaptation.frozen import FrozenSite, under
from fedbold_common.models.model_file import Model


def head_weights(model: Model, encoder: Encoder) -> np.ndarray:
    """Return a row of weights for a source model, or one for each scanner of an adapted one."""
    if model.card.kind == "source":
        return encoder.branch_heads(encoder.target_weights(model.weights))[0]
    site, rows = FrozenSite.load(model.weights), []
    for scanner, arrays in zip(site.about.scanners, site.arrays, strict=True):
        heads = encoder.branch_heads(under("encoder/", arrays))[0]
        heads = arrays.get("mfe/heads", arrays.get("shot/heads", heads))
        rows.append((heads.mean(axis=0) + arrays.get("labels/weights", 0)) / scanner.rule.spread)
    return np.array(rows)


def source_edges(model: Model, encoder: Encoder, cohort: Cohort) -> np.ndarray:
    """Return the edges that a source model's features are made of, even if those are networks."""
    on_edges, weights = encoder.for_full_training(model.weights)
    return on_edges.features(weights, cohort.subjects)
