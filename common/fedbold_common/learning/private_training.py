"""The one private mechanism: noisy gradient descent on a linear head over frozen features.

With no encoder, a first round learns networks as pretraining does. The next releases the number of
subjects, the excess of positives over negatives, and the sum of the unit-length features: they give
a prevalence and a centre. Four more release the gradient at the current head. The model is computed
from those noised sums and from nothing else of the subjects.
"""

import math
from collections.abc import Sequence

import numpy as np

from fedbold_common.arrays import Arrays, ArraySpec, Layout
from fedbold_common.data.atlases import require_same_atlas
from fedbold_common.data.cohort import Atlas, Subject
from fedbold_common.encoders.head import HEAD_BIAS, HEAD_WEIGHT
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.lookup import encoder_of, make_encoder
from fedbold_common.encoders.networks import PRIVATE_NETWORKS, NetworkEncoder, leading_networks
from fedbold_common.errors import FedboldError
from fedbold_common.learning import private_head
from fedbold_common.learning.calibration import expected_separation
from fedbold_common.learning.job import Job
from fedbold_common.learning.networks_job import NetworkRound, UnitFeatures
from fedbold_common.learning.privacy.provenance import training_budget
from fedbold_common.learning.private_head import GRADIENT_ROUNDS
from fedbold_common.learning.tasks import TrainTask
from fedbold_common.models.card import Card, Contributor, EncoderName
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.mechanism import Sum, shrink_noise, unit_rows

NETWORKS_SHARE = 0.3
"""Of the budget of a run with no encoder."""
_GRADIENTS_SHARE = 0.88
_LEAST_COUNT = 4.0


class TrainJob(Job):
    title = "Training with privacy"
    needs_labels = True

    def __init__(
        self,
        task: TrainTask,
        sites: Sequence[Contributor],
        parent: Model | None = None,
        device: str = "auto",
    ):
        if parent:
            require_starting_point(parent.card, task.encoder, task.atlas)
        budget, self.terms = training_budget(task.privacy, parent.card if parent else None)
        super().__init__(sites, task.privacy, budget)
        self.task, self.parent = task, parent
        if parent:
            self.encoder, self._weights = _start_from(parent, task.seed, device)
            self._networks = None
        else:
            encoder = make_encoder(task.encoder, task.atlas.size, task.settings, device)
            self._networks = _own_networks(encoder, task)
            self.encoder = self._networks.encoder if self._networks else encoder
            self._weights = {} if self._networks else encoder.initial_weights(task.seed)
        self._centre_round = 1 if self._networks else 0
        self.rounds = self._centre_round + 1 + GRADIENT_ROUNDS
        self._shape = (self.encoder.feature_count,)
        self._features = UnitFeatures(self.encoder, self._weights)
        self.thread_safe = self.encoder.thread_safe

    def start(self) -> Arrays:
        return {"head": np.zeros(self._shape), "gradients": np.zeros((0, *self._shape))}

    def takes(self, round_index: int) -> Layout:
        if round_index < self._centre_round:
            return {}
        layout = dict(self._networks.learnt) if self._networks else {}
        if round_index > self._centre_round:
            vector = ArraySpec(self._shape)
            layout |= {"prevalence": ArraySpec((1,)), "centre": vector, "head": vector}
        return layout

    def gives(self, round_index: int) -> dict[str, Sum]:
        if self._networks and round_index == 0:
            return self._networks.sums
        left = 1 - NETWORKS_SHARE if self._networks else 1.0
        if round_index == self._centre_round:
            return {
                "count": Sum((1,), sensitivity=1.0, share=0.01 * left),
                "excess": Sum((1,), sensitivity=1.0, share=0.03 * left),
                "feature_sum": Sum(self._shape, sensitivity=1.0, share=0.08 * left),
            }
        share = _GRADIENTS_SHARE * left / GRADIENT_ROUNDS
        return {"gradient": Sum(self._shape, sensitivity=1.0, share=share)}

    def prepare(self, request: Arrays, round_index: int) -> None:
        if self._networks and round_index > 0:
            self._features = self._networks.features(request)

    def term(
        self, request: Arrays, round_index: int, subject: Subject, label: int | None
    ) -> Arrays:
        if self._networks and round_index == 0:
            return self._networks.term(subject)
        features, positive = self._features.of(subject), np.array([label == 1])
        if round_index == self._centre_round:
            return {"count": np.ones(1), "excess": 2.0 * positive - 1, "feature_sum": features}
        row, prevalence = unit_rows(features[None] - request["centre"]), request["prevalence"]
        gradient = private_head.gradient(row, positive, prevalence.item(), request["head"])
        return {"gradient": gradient}

    def update(self, state: Arrays, total: Arrays, round_index: int) -> Arrays:
        noise = {name: self.total_noise(each) for name, each in self.gives(round_index).items()}
        if self._networks and round_index == 0:
            return state | self._networks.learn(total, noise["edge_sum"])
        if round_index == self._centre_round:
            count = np.maximum(total["count"], _LEAST_COUNT)
            return state | {
                "count": count,
                "prevalence": (1 + total["excess"] / count) / 2,
                "centre": shrink_noise(total["feature_sum"], noise["feature_sum"]) / count,
            }
        gradients = np.vstack([state["gradients"], total["gradient"] / state["count"]])
        head = private_head.descend(gradients, private_head.step_count(self._head_noise(state)))
        return state | {"gradients": gradients, "head": head}

    def result(self, state: Arrays) -> Model:
        noise = self._head_noise(state)
        card = Card(
            kind="source",
            encoder=self.task.encoder,
            settings=self.encoder.settings.model_dump(mode="json"),
            atlas=self.task.atlas,
            classes=self.task.classes,
            parent=self.parent.sha256 if self.parent else None,
            ancestors=self.parent.ancestry if self.parent else (),
            sites=self.sites,
            cohort_size=round(state["count"].item()),
            privacy=self.terms,
            head_noise=noise,
        )
        weights = self._networks.weights(state) if self._networks else self._weights
        return Model(
            card, weights | _head(state, expected_separation(noise, self.encoder.settings))
        )

    def _head_noise(self, state: Arrays) -> float:
        """The deviation of the noise in the mean of all the gradients, for each subject."""
        one_round = self.total_noise(self.gives(self.rounds - 1)["gradient"])
        return one_round / math.sqrt(GRADIENT_ROUNDS) / state["count"].item()


def _own_networks(encoder: Encoder, task: TrainTask) -> NetworkRound | None:
    if not isinstance(encoder, NetworkEncoder):
        return None
    if not task.settings.get("networks", encoder.learns_networks()):
        return None
    count = encoder.settings.networks or PRIVATE_NETWORKS
    return NetworkRound(encoder.with_networks(count), NETWORKS_SHARE, task.seed)


def _start_from(parent: Model, seed: int, device: str) -> tuple[Encoder, Arrays]:
    """An encoder of release 0.1 has no networks, but may hold the mean that they come from."""
    encoder = encoder_of(parent.card, device)
    encoder.require_weights(parent)
    if isinstance(encoder, NetworkEncoder) and not encoder.settings.networks:
        mean = encoder.mean_connectivity(parent.weights)
        if mean is not None and mean.any():
            encoder = encoder.with_networks()
            networks = leading_networks(mean, encoder.settings.networks)
            return encoder, encoder.weights_from(networks, mean, seed)
    return encoder, parent.weights


def _head(state: Arrays, separation: float) -> Arrays:
    """Scale the direction so that logits have about the spread that its accuracy warrants."""
    direction = unit_rows(state["head"][None])[0]
    # A unit vector's projection on an arbitrary direction has deviation 1 / sqrt(dimensions).
    weight = separation * np.sqrt(direction.size) * direction
    bias = np.array([-weight @ state["centre"]])
    return {HEAD_WEIGHT: weight.astype(np.float32), HEAD_BIAS: bias.astype(np.float32)}


def require_starting_point(parent: Card, encoder: EncoderName, atlas: Atlas) -> None:
    if parent.kind != "encoder":
        raise FedboldError(
            f"`parent` names a {parent.kind} model. Give an encoder, which `pretrain` makes."
        )
    if parent.encoder != encoder:
        raise FedboldError(
            f"`parent` names a {parent.encoder} encoder, not a {encoder} one. Leave out `encoder`."
        )
    require_same_atlas(atlas, parent.atlas, "The training scans")
