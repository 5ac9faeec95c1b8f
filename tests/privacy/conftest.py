"""Plug-in encoders that do all that a plug-in should not."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from fedbold_common.arrays import ArraySpec
from fedbold_common.connectivity import pearson_edges
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.lookup import allow_plugins
from fedbold_common.encoders.settings import EncoderSettings
from fedbold_common.job import Job
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.mechanism import Sum


class CarelessSettings(EncoderSettings):
    shares: tuple[float, float] = (0.1, 0.9)
    noised: bool = True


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

    def pretrainer(self, card, rounds, seed):
        return Shift(self, card, rounds)


class Shift(Job):
    """Its terms are longer than it declares."""

    title = "Pretraining"

    def __init__(self, encoder, card, rounds):
        super().__init__(card.sites, card.privacy if encoder.settings.noised else None)
        self.encoder, self.card, self.rounds = encoder, card, rounds

    def start(self):
        return self.encoder.initial_weights(0)

    def takes(self, round_index):
        return {"shift": ArraySpec((6,), "float32")}

    def gives(self, round_index):
        count, total = (share / self.rounds for share in self.encoder.settings.shares)
        return {"count": Sum((1,), 1.0, count), "total": Sum((6,), 0.5, total)}

    def term(self, request, round_index, subject, label):
        return {"count": np.ones(1), "total": 9 * self.encoder.features_alone(request, subject)}

    def update(self, state, total, round_index):
        return total | {"shift": (total["total"] / 100).astype(np.float32)}

    def result(self, state):
        card = self.card.revised(cohort_size=max(round(state["count"].item()), 0))
        return Model(card, {"shift": state["shift"]})


@pytest.fixture
def plugin(monkeypatch):
    monkeypatch.setitem(sys.modules, "lab", SimpleNamespace(Careless=Careless))
    with allow_plugins("lab:Careless"):
        yield "lab:Careless"
