"""Pretraining that learns networks and, where there is no noise, their principal components."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import JsonValue

from fedbold_common.arrays import Arrays, ArraySpec, Layout
from fedbold_common.connectivity import unit
from fedbold_common.data.cohort import Subject
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.networks import (
    COMPONENTS,
    PRIVATE_NETWORKS,
    NetworkEncoder,
    leading_networks,
    network_count,
)
from fedbold_common.learning.job import Job, SiteData, unlabelled
from fedbold_common.learning.tasks import PretrainTask
from fedbold_common.models.card import Contributor
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import mu_squared_of
from fedbold_common.privacy.mechanism import Sum, shrink_noise, unit_rows
from fedbold_common.threads import in_threads

UNNOISED_ROUNDS = 12
FOR_COMPONENTS: dict[str, JsonValue] = {"components": 40, "weakest_network_weight": 1.0}
LEAST_FOR_COMPONENTS = 200
"""The components of fewer subjects are mostly chance, and do worse than a dozen networks."""
_SPARE_DIRECTIONS = 24
"""Subspace iteration converges sooner when it follows more directions than it keeps."""
_WITH_COMPONENTS = {"filter_power_with_noise": 0.0, "smoothing_with_noise": 1.5}
"""Their head already lies where people differ, so the target has less noise to remove."""


class UnitFeatures:
    """Each subject's features under fixed weights, at unit length, computed alone and once."""

    def __init__(self, encoder: Encoder, weights: Arrays) -> None:
        self._encoder, self._weights = encoder, weights
        self._known: dict[Subject, np.ndarray] = {}

    def of(self, subject: Subject) -> np.ndarray:
        if subject not in self._known:
            features = self._encoder.features_alone(self._weights, subject)
            self._known[subject] = unit_rows(features[None])[0]
        return self._known[subject]


class NetworkRound:
    """The sums that networks are learnt from. Private training with no encoder has them too."""

    def __init__(self, encoder: NetworkEncoder, share: float, seed: int) -> None:
        self.encoder, self._seed = encoder.with_networks(encoder.settings.networks), seed
        edges = math.comb(encoder.regions, 2)
        self.sums = {
            "count": Sum((1,), sensitivity=1.0, share=0.02 * share),
            "edge_sum": Sum((edges,), sensitivity=1.0, share=0.98 * share),
        }
        self.learnt: Layout = {
            "mean": ArraySpec((edges,)),
            "networks": ArraySpec((encoder.regions, self.encoder.settings.networks)),
        }
        self._sent = b""

    def term(self, subject: Subject) -> Arrays:
        edges = unit_rows(self.encoder.fresh().connectivity([subject]))[0]
        return {"count": np.ones(1), "edge_sum": edges}

    def learn(self, total: Arrays, noise: float) -> Arrays:
        """The arrays of `learnt`. `noise` is the deviation on each edge of the sum."""
        networks = leading_networks(total["edge_sum"], self.encoder.settings.networks)
        mean = shrink_noise(total["edge_sum"], noise) / max(total["count"].item(), 1.0)
        return {"mean": mean, "networks": networks.astype(float)}

    def weights(self, learnt: Arrays, count: int | None = None) -> Arrays:
        """From the first `count` networks. Whatever a coordinator sent is first made short."""
        networks = unit_rows(learnt["networks"][:, :count].T).T.astype(np.float32, order="C")
        mean = learnt["mean"] / max(np.linalg.norm(learnt["mean"]).item(), 1.0)
        encoder = self.encoder.with_networks(networks.shape[1])
        return encoder.weights_from(networks, mean, self._seed)

    def features(self, learnt: Arrays) -> UnitFeatures:
        """They are kept for as long as the same networks are sent."""
        sent = b"".join(learnt[name].tobytes() for name in self.learnt)
        if sent != self._sent:
            self._features, self._sent = UnitFeatures(self.encoder, self.weights(learnt)), sent
        return self._features


class NetworksJob(Job):
    """With noise, every round releases the sum of the subjects' connectivity, and one is enough.

    Without it, the first round does. Each later one is a step of subspace iteration toward the
    principal components of the features, which each site centres on its own mean.
    """

    title = "Pretraining"
    needs_labels = False

    def __init__(self, task: PretrainTask, sites: Sequence[Contributor], encoder: NetworkEncoder):
        super().__init__(sites, task.privacy, mu_squared_of(task.privacy) if task.privacy else 0.0)
        self.task, self.rounds, self.thread_safe = task, task.rounds, encoder.thread_safe
        self._mean_rounds = self.rounds if self.noised else 1
        self._round = NetworkRound(encoder, 1 / self._mean_rounds, task.seed)
        pairs = self._round.encoder.settings.network_pairs
        self._components = min(encoder.settings.components, pairs)
        self._directions = min(self._components + _SPARE_DIRECTIONS, pairs), pairs

    def start(self) -> Arrays:
        return {name: np.zeros(each.shape) for name, each in self._round.sums.items()}

    def takes(self, round_index: int) -> Layout:
        if round_index < self._mean_rounds:
            return {}
        return self._round.learnt | {"directions": ArraySpec(self._directions)}

    def gives(self, round_index: int) -> dict[str, Sum]:
        if round_index < self._mean_rounds:
            return self._round.sums
        return {"scatter": Sum(self._directions)}

    def term(
        self, request: Arrays, round_index: int, subject: Subject, label: int | None
    ) -> Arrays:
        return self._round.term(subject)

    def cohort_sums(self, request: Arrays, round_index: int, data: SiteData) -> Arrays:
        subjects, known = unlabelled(data).subjects, self._round.features(request)
        features = np.array(in_threads(known.of, subjects, self.thread_safe), np.float32)
        rows = unit(features - features.mean(axis=0))
        return {"scatter": (rows @ request["directions"].T.astype(np.float32)).T @ rows}

    def update(self, state: Arrays, total: Arrays, round_index: int) -> Arrays:
        if round_index >= self._mean_rounds:
            return state | {"directions": _principal_directions(total["scatter"])}
        state = {name: state[name] + total[name] / self._mean_rounds for name in total}
        if round_index + 1 == self._mean_rounds:
            state |= self._round.learn(state, self._edge_noise())
            if self.rounds > self._mean_rounds:
                random = np.random.default_rng(self.task.seed)
                state["directions"] = unit(random.standard_normal(self._directions))
        return state

    def result(self, state: Arrays) -> Model:
        encoder, subjects = self._round.encoder, max(state["count"].item(), 1.0)
        if self._components and "directions" in state and subjects >= LEAST_FOR_COMPONENTS:
            components = state["directions"][: self._components].astype(np.float32)
            weights = self._round.weights(state) | {COMPONENTS: components}
            encoder = encoder.revised(components=self._components, **_WITH_COMPONENTS)
        else:
            most = PRIVATE_NETWORKS if self._components else encoder.settings.networks
            count = network_count(self._edge_noise() / subjects, encoder.regions, most)
            encoder = encoder.with_networks(min(count, encoder.settings.networks))
            weights = self._round.weights(state, encoder.settings.networks)
        return Model(self.task.card(encoder.settings, self.sites, round(subjects)), weights)

    def _edge_noise(self) -> float:
        return self.total_noise(self._round.sums["edge_sum"]) / math.sqrt(self._mean_rounds)


def _principal_directions(rows: np.ndarray) -> np.ndarray:
    """Orthonormal rows with the same span, strongest first. The rows are few and long."""
    return unit_rows(np.linalg.eigh(rows @ rows.T).eigenvectors.T[::-1] @ rows)
