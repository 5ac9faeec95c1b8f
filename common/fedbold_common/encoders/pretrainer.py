"""An encoder's part in pretraining: rounds of sums over sites."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from fedbold_common.arrays import Arrays
from fedbold_common.data.cohort import Subject
from fedbold_common.encoders.schedule import Schedule
from fedbold_common.privacy.mechanism import Sum


class Pretrainer(ABC):
    default_rounds: int = 1

    @abstractmethod
    def start(self, weights: Arrays) -> Arrays:
        """The state that the first round starts from, given an encoder's weights."""

    @abstractmethod
    def sums(self) -> dict[str, Sum]:
        """What `contribution` returns, with each sum's share of one round's budget."""

    @abstractmethod
    def contribution(
        self,
        state: Arrays,
        subjects: Sequence[Subject],
        round_index: int,
        rounds: int,
        schedule: Schedule,
    ) -> Arrays:
        """A site's float arrays for one round, to be summed over sites.

        `count` holds the number of subjects, and `loss`, where there is one, their summed loss.
        With noise it is called for one subject at a time, and each array is clipped.
        """

    @abstractmethod
    def update(self, state: Arrays, total: Arrays, round_index: int, rounds: int) -> Arrays:
        """The next state, from the sum of the sites' contributions."""

    def finish(self, state: Arrays, seed: int) -> Arrays:
        """An encoder's weights, from the last state of a run that began at `seed`'s weights."""
        return state
