"""Brain networks: the few patterns over regions that a private head reads its features through.

Privacy noise is the same in every direction, while people differ along a few dozen. So features
are cut down to those directions, and scaled to unit length, before the noise is added. The networks
are the leading eigenvectors of the mean connectivity matrix, which takes no labels to learn.
`NetworksJob` learns them, and their principal components where there is no noise.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, JsonValue, model_validator

from fedbold_common.arrays import Arrays, ArraySpec, Layout
from fedbold_common.connectivity import chunks, to_edges, to_matrices, unit
from fedbold_common.data.cohort import Subject
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.settings import EncoderSettings
from fedbold_common.job import Job, SiteData, unlabelled
from fedbold_common.models.card import Card
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.mechanism import Sum, shrink_noise, unit_rows
from fedbold_common.resources import in_threads

NETWORKS = "networks"
"""Of shape (regions, networks), with orthonormal columns, strongest first."""
COMPONENTS = "components"
"""Of shape (components, pairs of networks). Only an encoder that was made without noise has it."""

PRIVATE_NETWORKS = 12
_TWELFTH_EIGENVALUE = 0.1
"""Of the mean of unit-length connectivity, on ABIDE."""
UNNOISED_ROUNDS = 12
FOR_COMPONENTS: dict[str, JsonValue] = {"components": 40, "weakest_network_weight": 1.0}
MIN_FOR_COMPONENTS = 200
"""The components of fewer subjects are mostly chance, and do worse than a dozen networks."""
_SPARE_DIRECTIONS = 24
"""Subspace iteration converges sooner when it follows more directions than it keeps."""
_WITH_COMPONENTS = {"filter_power_with_noise": 0.0, "smoothing_with_noise": 1.5}
"""Their head already lies where people differ, so the target has less noise to remove."""


class NetworkSettings(EncoderSettings):
    """Pretraining sets `networks` and `components`. With no networks, the head reads everything."""

    constants = EncoderSettings.constants | {"window", "weakest_network_weight"}

    window: Literal[0, 60] = 60
    """The time points in each window of a source's scan, or 0 for the whole scan.

    It is fixed, as a length that followed the cohort would let one subject move the others' terms.
    A card that could choose it could find, by where memory runs out, how long a site's scans are.
    """
    networks: int = Field(default=0, ge=0, le=128)
    components: int = Field(default=0, ge=0, le=128)
    weakest_network_weight: float = Field(default=1.6, ge=0.1, le=10)
    """Against the strongest. People differ less in weak networks, where noise would drown them."""
    separation_half_noise: float = Field(default=0.018, gt=0)

    @property
    def network_pairs(self) -> int:
        return math.comb(self.networks + 1, 2)

    @property
    def network_weights(self) -> np.ndarray:
        return (self.weakest_network_weight ** np.linspace(0, 1, self.networks)).astype(np.float32)

    @model_validator(mode="after")
    def _components_need_networks(self) -> Self:
        if self.components and not self.networks:
            raise ValueError("`components` needs `networks`")
        return self


class NetworkEncoder(Encoder):
    """An encoder whose features can be the connectivity between learnt networks."""

    settings: NetworkSettings
    unnoised_settings: ClassVar[dict[str, JsonValue]]
    """For pretraining without noise, which can afford more networks and then their components."""

    @abstractmethod
    def connectivity(self, subjects: Sequence[Subject]) -> np.ndarray:
        """Of shape (subjects, edges). A row is at most one long, and is that subject's alone."""

    @abstractmethod
    def weights_from(self, networks: np.ndarray, mean: np.ndarray, seed: int) -> Arrays:
        """An encoder with no components. `mean` is that of `connectivity`."""

    def learns_networks(self, may_train_layers: bool = False) -> bool:
        """Whether it gets networks by default, where its own layers may or may not be trained."""
        return True

    def mean_connectivity(self, weights: Arrays) -> np.ndarray | None:
        """The mean that the weights were made from, if they keep it."""
        return None

    def pretrainer(self, card: Card, rounds: int, seed: int) -> Job[Model]:
        if self.settings.networks:
            return NetworksJob(self, card, rounds, seed)
        return super().pretrainer(card, rounds, seed)

    def revised(self, **settings: object) -> Self:
        changed = self.settings.model_validate({**dict(self.settings), **settings})
        return type(self)(self.regions, changed, self.device)

    def with_networks(self, count: int = PRIVATE_NETWORKS) -> Self:
        return self.revised(networks=min(count, self.regions), components=0)


def network_count(noise: float, regions: int, max_count: int = PRIVATE_NETWORKS) -> int:
    """How many networks stand out of noise of this deviation on each edge of the mean.

    Noise hides an eigenvector whose eigenvalue is under `noise * sqrt(regions)`. Two are dropped
    for each doubling of that, but at most a third: a noisy network still carries some signal.
    """
    hidden = 2 * math.log2(max(noise * math.sqrt(regions) / _TWELFTH_EIGENVALUE, 1))
    return min(max_count - round(min(hidden, max_count / 3)), regions)


def leading_networks(mean: np.ndarray, count: int) -> np.ndarray:
    """From the mean's edges to (regions, count)."""
    networks = np.linalg.eigh(to_matrices(mean.astype(float))).eigenvectors[:, : -count - 1 : -1]
    # Sites that work them out alone must agree, and LAPACK may return either sign.
    signs = np.sign(networks[np.abs(networks).argmax(axis=0), np.arange(count)])
    return np.ascontiguousarray(networks * signs, np.float32)


@cache
def network_pairs(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each pair's two networks, and the scale that keeps a symmetric matrix's length."""
    first, second = np.triu_indices(count)
    return first, second, np.where(first == second, 0.5**0.5, 1).astype(np.float32)


def between_networks(edges: np.ndarray, networks: np.ndarray) -> np.ndarray:
    """From (subjects, edges) to (subjects, pairs): the upper triangle of `U' M U`."""
    regions, count = networks.shape
    first, second, scale = network_pairs(count)
    pairs = np.empty((len(edges), len(scale)), np.float32)
    for rows in chunks((len(edges), regions**2)):
        halves = (to_matrices(edges[rows]).reshape(-1, regions) @ networks).reshape(
            -1, regions, count
        )
        pairs[rows] = (networks.T @ halves)[:, first, second] * scale
    return pairs


def onto_edges(weight: np.ndarray, networks: np.ndarray) -> np.ndarray:
    """The weight on edges that gives the same products as `weight` on `between_networks`."""
    count = networks.shape[1]
    first, second, scale = network_pairs(count)
    upper = np.zeros((count, count), np.float32)
    upper[first, second] = weight * scale
    return to_edges(networks @ (upper + upper.T) @ networks.T)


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
        edges = self.encoder.fresh().connectivity([subject])[0].astype(float)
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

    def features(self, learnt: Arrays) -> Callable[[Subject], np.ndarray]:
        """The subjects' unit features, which are kept for as long as the same networks are sent."""
        sent = b"".join(learnt[name].tobytes() for name in self.learnt)
        if sent != self._sent:
            self._features, self._sent = self.encoder.unit_features(self.weights(learnt)), sent
        return self._features


class NetworksJob(Job[Model]):
    """With noise, every round releases the sum of the subjects' connectivity, and one is enough.

    Without it, the first round does. Each later one is a step of subspace iteration toward the
    principal components of the features, which each site centres on its own mean.
    """

    title = "Pretraining"

    def __init__(self, encoder: NetworkEncoder, card: Card, rounds: int, seed: int) -> None:
        super().__init__(card.sites, card.privacy)
        self._card, self._seed = card, seed
        self.rounds, self.thread_safe = rounds, encoder.thread_safe
        self._mean_rounds = self.rounds if self.noised else 1
        self._round = NetworkRound(encoder, 1 / self._mean_rounds, seed)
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
        features = np.array(in_threads(known, subjects, self.thread_safe), np.float32)
        rows = unit(features - features.mean(axis=0))
        return {"scatter": (rows @ request["directions"].T.astype(np.float32)).T @ rows}

    def update(self, state: Arrays, total: Arrays, round_index: int) -> Arrays:
        if round_index >= self._mean_rounds:
            return state | {"directions": _principal_directions(total["scatter"])}
        state = {name: state[name] + total[name] / self._mean_rounds for name in total}
        if round_index + 1 == self._mean_rounds:
            state |= self._round.learn(state, self._edge_noise())
            if self.rounds > self._mean_rounds:
                random = np.random.default_rng(self._seed)
                state["directions"] = unit(random.standard_normal(self._directions))
        return state

    def result(self, state: Arrays) -> Model:
        encoder, subjects = self._round.encoder, max(state["count"].item(), 1.0)
        if self._components and "directions" in state and subjects >= MIN_FOR_COMPONENTS:
            components = state["directions"][: self._components].astype(np.float32)
            weights = self._round.weights(state) | {COMPONENTS: components}
            encoder = encoder.revised(components=self._components, **_WITH_COMPONENTS)
        else:
            max_count = PRIVATE_NETWORKS if self._components else encoder.settings.networks
            count = network_count(self._edge_noise() / subjects, encoder.regions, max_count)
            encoder = encoder.with_networks(min(count, encoder.settings.networks))
            weights = self._round.weights(state, encoder.settings.networks)
        settings = encoder.settings.model_dump(mode="json")
        return Model(self._card.revised(settings=settings, cohort_size=round(subjects)), weights)

    def _edge_noise(self) -> float:
        return self.total_noise(self._round.sums["edge_sum"]) / math.sqrt(self._mean_rounds)


def _principal_directions(rows: np.ndarray) -> np.ndarray:
    """Orthonormal rows with the same span, strongest first. The rows are few and long."""
    return unit_rows(np.linalg.eigh(rows @ rows.T).eigenvectors.T[::-1] @ rows)
