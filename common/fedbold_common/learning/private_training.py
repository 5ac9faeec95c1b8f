"""Private training: a noised linear head over the features of a frozen encoder.

With no encoder, a first round learns networks as pretraining does. From a source model, the head
is a correction to that model's, and networks are learnt again only if its own are poor. The result
is computed from the noised sums and from nothing else of the subjects.
"""

from fedbold_common.arrays import Arrays, Layout
from fedbold_common.data.cohort import Subject
from fedbold_common.encoders.interface import Encoder
from fedbold_common.encoders.lookup import make_encoder
from fedbold_common.encoders.networks import PRIVATE_NETWORKS, NetworkEncoder, NetworkRound
from fedbold_common.job import Job
from fedbold_common.learning.evidence import continued_evidence, private_evidence, usual_separation
from fedbold_common.learning.head_features import HeadFeatures, detail_count
from fedbold_common.learning.parent_head import ParentHead, has_poor_networks, steps_of
from fedbold_common.learning.private_head import PrivateHead
from fedbold_common.learning.starting_point import (
    frozen_encoder,
    require_starting_point,
    training_budget,
)
from fedbold_common.models.card import Card, TrainingStep
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import epsilon_of
from fedbold_common.privacy.mechanism import Sum

NETWORKS_SHARE = 0.3
"""The share of the budget that a run spends on networks, if it learns any."""


class TrainJob(Job[Model]):
    """Makes the source model that `card` describes, whose terms count those of `parent` in.

    A card with no terms gets no noise, which is how a source model is continued without privacy.
    """

    title = "Training with privacy"
    needs_labels = True

    def __init__(self, card: Card, seed: int, parent: Model | None, device: str = "auto") -> None:
        budget, terms = None, None
        if parent:
            require_starting_point(parent.card, card.encoder, card.atlas, card.classes)
        if card.privacy:
            budget, terms = training_budget(card.privacy, parent.card if parent else None)
        super().__init__(card.sites, card.privacy, budget)
        self._card, self._networks, self._sent = card.revised(privacy=terms), None, b""
        self._source = parent if parent and parent.card.kind == "source" else None
        if parent:
            self._card = self._card.revised(parent=parent.sha256, ancestors=parent.ancestry)
            self.encoder, weights = frozen_encoder(parent, seed, device)
        else:
            self.encoder = make_encoder(card.encoder, card.atlas.size, card.settings, device)
            if networks := _own_networks(self.encoder, card, seed):
                self._networks, self.encoder = networks, networks.encoder
            weights = self.encoder.initial_weights(seed)
        self._parent = None
        if self._source:
            length = self._source.card.feature_length or card.feature_length or 1.0
            self._parent = ParentHead.of(self._source, self.encoder, length)
            self._card = self._card.revised(feature_length=length)
            if has_poor_networks(self._source.card, self.encoder):
                assert isinstance(self.encoder, NetworkEncoder)
                self._parent = self._parent.without_networks(self.encoder, weights)
                self._networks = NetworkRound(self.encoder, NETWORKS_SHARE, seed)
        self._first, share = (1, 1 - NETWORKS_SHARE) if self._networks else (0, 1.0)
        sizes = self.encoder.feature_count, detail_count(self.encoder)
        self._head = PrivateHead(*sizes, share, self.total_noise, self._parent)
        self._features = HeadFeatures(self.encoder, weights)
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
        """Keep the subjects' features for as long as the same networks are sent."""
        if self._networks and round_index > 0:
            sent = b"".join(request[name].tobytes() for name in self._networks.learnt)
            if sent != self._sent:
                self._features = HeadFeatures(self.encoder, self._networks.weights(request))
                self._sent = sent

    def term(
        self, request: Arrays, round_index: int, subject: Subject, label: int | None
    ) -> Arrays:
        if self._networks and round_index == 0:
            return self._networks.term(subject)
        blocks = self._features.of(subject)
        return self._head.term(request, round_index - self._first, blocks, label == 1)

    def update(self, state: Arrays, total: Arrays, round_index: int) -> Arrays:
        if self._networks and round_index == 0:
            noise = self.total_noise(self._networks.sums["edge_sum"])
            if self._parent:
                total, noise = self._parent.pooled(total, noise)
            return state | self._networks.learn(total, noise)
        return self._head.update(state, total, round_index - self._first)

    def rounds_at_once(self, state: Arrays, round_index: int) -> int:
        return self._head.rounds_at_once(state, max(round_index - self._first, 0))

    def result(self, state: Arrays) -> Model:
        self.prepare(state, self.rounds - 1)
        noise = self._head.joint_noise(state)
        separation = usual_separation(noise, self.encoder.settings)
        encoder, weights = self._features.model(*self._head.weights(state, separation))
        gradient, gradient_noise = self._head.first_gradient(state)
        count, prevalence = state["count"].item(), state["prevalence"].item()
        card = self._card.revised(
            settings=encoder.settings.model_dump(mode="json"),
            cohort_size=round(count),
            head_noise=noise,
            evidence=private_evidence(gradient, count, prevalence, gradient_noise, separation),
        )
        return Model(self._continued(card, self._source, state) if self._source else card, weights)

    def _continued(self, card: Card, parent: Model, state: Arrays) -> Card:
        """Add this step to the parent's, and keep what goes with the parent's weights."""
        earlier, own = parent.card, self.terms
        if own and earlier.privacy:
            own = own.model_copy(update={"epsilon": epsilon_of(self.budget, own.delta)})
        step = TrainingStep(
            sites=card.sites,
            subjects=card.cohort_size,
            effective_subjects=self._head.effective_subjects(state),
            privacy=own,
            public_data=card.public_data,
        )
        # The target's filter is for a head that is noisy throughout, and would blur this one.
        unfiltered = {} if earlier.head_noise else {"filter_power_with_noise": 0.0}
        steps = (*steps_of(parent), step)
        share = step.effective_subjects / sum(each.effective_subjects for each in steps)
        return card.revised(
            steps=steps,
            evidence=continued_evidence(earlier, card, share, self.encoder.settings),
            settings=card.settings | unfiltered,
            recipe=earlier.recipe,
        )


def _own_networks(encoder: Encoder, card: Card, seed: int) -> NetworkRound | None:
    if not isinstance(encoder, NetworkEncoder):
        return None
    if not card.settings.get("networks", encoder.learns_networks()):
        return None
    count = encoder.settings.networks or PRIVATE_NETWORKS
    return NetworkRound(encoder.with_networks(count), NETWORKS_SHARE, seed)
