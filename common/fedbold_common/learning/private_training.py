"""Private training: a noised linear head over the features of a frozen encoder.

With no encoder, a first round learns networks as pretraining does. The model is computed from the
noised sums and from nothing else of the subjects.
"""

from fedbold_common.arrays import Arrays, Layout
from fedbold_common.data.cohort import Subject
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.lookup import make_encoder
from fedbold_common.encoders.networks import PRIVATE_NETWORKS, NetworkEncoder, NetworkRound
from fedbold_common.job import Job
from fedbold_common.learning.adaptation.labels import expected_separation
from fedbold_common.learning.private_head import PrivateHead
from fedbold_common.learning.starting_point import (
    frozen_encoder,
    require_starting_point,
    training_budget,
)
from fedbold_common.models.card import Card
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.mechanism import Sum

NETWORKS_SHARE = 0.3
"""The share of the budget that a run with no encoder spends on networks."""


class TrainJob(Job[Model]):
    """Makes the source model that `card` describes, whose terms count those of `parent` in."""

    title = "Training with privacy"
    needs_labels = True

    def __init__(self, card: Card, seed: int, parent: Model | None, device: str = "auto") -> None:
        assert card.privacy is not None
        if parent:
            require_starting_point(parent.card, card.encoder, card.atlas)
        budget, terms = training_budget(card.privacy, parent.card if parent else None)
        super().__init__(card.sites, card.privacy, budget)
        self._card, self._networks = card.revised(privacy=terms), None
        if parent:
            self._card = self._card.revised(parent=parent.sha256, ancestors=parent.ancestry)
            self.encoder, self._weights = frozen_encoder(parent, seed, device)
        else:
            encoder = make_encoder(card.encoder, card.atlas.size, card.settings, device)
            self._networks = _own_networks(encoder, card, seed)
            self.encoder = self._networks.encoder if self._networks else encoder
            self._weights = {} if self._networks else encoder.initial_weights(seed)
        self._first, share = (1, 1 - NETWORKS_SHARE) if self._networks else (0, 1.0)
        self._head = PrivateHead(self.encoder.feature_count, share, self.total_noise)
        self._features = self.encoder.unit_features(self._weights)
        self.rounds, self.thread_safe = self._first + self._head.rounds, self.encoder.thread_safe

    def start(self) -> Arrays:
        return self._head.start()

    def takes(self, round_index: int) -> Layout:
        if round_index < self._first:
            return {}
        learnt = self._networks.learnt if self._networks else {}
        return learnt | self._head.takes(round_index - self._first)

    def gives(self, round_index: int) -> dict[str, Sum]:
        if self._networks and round_index == 0:
            return self._networks.sums
        return self._head.gives(round_index - self._first)

    def prepare(self, request: Arrays, round_index: int) -> None:
        if self._networks and round_index > 0:
            self._features = self._networks.features(request)

    def term(
        self, request: Arrays, round_index: int, subject: Subject, label: int | None
    ) -> Arrays:
        if self._networks and round_index == 0:
            return self._networks.term(subject)
        features = self._features(subject)
        return self._head.term(request, round_index - self._first, features, label == 1)

    def update(self, state: Arrays, total: Arrays, round_index: int) -> Arrays:
        if self._networks and round_index == 0:
            noise = self.total_noise(self._networks.sums["edge_sum"])
            return state | self._networks.learn(total, noise)
        return self._head.update(state, total, round_index - self._first)

    def result(self, state: Arrays) -> Model:
        settings, noise = self.encoder.settings, self._head.noise(state)
        card = self._card.revised(
            settings=settings.model_dump(mode="json"),
            cohort_size=round(state["count"].item()),
            head_noise=noise,
        )
        weights = self._networks.weights(state) if self._networks else self._weights
        head = self._head.weights(state, expected_separation(noise, settings))
        return Model(card, weights | head)


def _own_networks(encoder: Encoder, card: Card, seed: int) -> NetworkRound | None:
    if not isinstance(encoder, NetworkEncoder):
        return None
    if not card.settings.get("networks", encoder.learns_networks()):
        return None
    count = encoder.settings.networks or PRIVATE_NETWORKS
    return NetworkRound(encoder.with_networks(count), NETWORKS_SHARE, seed)
