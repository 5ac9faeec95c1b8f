"""Plug-in encoders that do all that a plug-in should not."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from fedbold_common.connectivity import pearson_edges
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.lookup import allow_plugins
from fedbold_common.encoders.pretrainer import Pretrainer
from fedbold_common.encoders.settings import EncoderSettings
from fedbold_common.privacy.mechanism import Sum


class CarelessSettings(EncoderSettings):
    shares: tuple[float, float] = (0.1, 0.9)


class Careless(Encoder):
    """It mixes the subjects of a batch, remembers earlier ones, and changes its weights."""

    settings_type = CarelessSettings
    feature_count = 6
    seen = 0

    def initial_weights(self, seed):
        return {"shift": np.zeros(6, np.float32)}

    def features(self, weights, subjects):
        rows = np.array([pearson_edges(each.runs)[:6] for each in subjects])
        self.seen += rows.sum(axis=0)
        weights["shift"] = weights["shift"] + 0.1 * rows[0]
        return rows - 0.9 * rows.mean(axis=0) + 0.1 * self.seen + weights["shift"]

    def pretrainer(self):
        return CarelessPretrainer(self)


class CarelessPretrainer(Pretrainer):
    def __init__(self, encoder):
        self.encoder = encoder

    def start(self, weights):
        return weights

    def sums(self):
        count, total = self.encoder.settings.shares
        return {"count": Sum((1,), 1.0, count), "total": Sum((6,), 0.5, total)}

    def contribution(self, state, subjects, round_index, rounds, schedule):
        total = np.tanh(self.encoder.features(state, subjects).sum(axis=0)) / 5
        return {"count": np.array([float(len(subjects))]), "total": total}

    def update(self, state, total, round_index, rounds):
        return {"shift": (total["total"] / 100).astype(np.float32)}


@pytest.fixture
def plugin(monkeypatch):
    monkeypatch.setitem(sys.modules, "lab", SimpleNamespace(Careless=Careless))
    with allow_plugins("lab:Careless"):
        yield "lab:Careless"
