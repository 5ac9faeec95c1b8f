"""Adam over shuffled batches, as every stage runs it."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from fedbold_common.arrays import Arrays
from fedbold_common.encoders.graph.graphs import Scans
from fedbold_common.encoders.graph.settings import AdamSchedule
from fedbold_common.resources import reuse_freed_memory

BatchLoss = Callable[[np.ndarray, np.random.Generator], Tensor]
"""Called with the indices of a batch's subjects, and the source of that step's randomness."""


class Descent:
    def __init__(
        self, parameters: Iterable[nn.Parameter], schedule: AdamSchedule, seed: int
    ) -> None:
        reuse_freed_memory()
        self._parameters = [each for each in parameters if each.requires_grad]
        fused = self._parameters[0].device.type in ("cpu", "cuda")
        self._adam = torch.optim.Adam(self._parameters, fused=fused)
        self._schedule = schedule
        self._seed = seed

    def epoch(self, index: int, scans: Scans, batch_loss: BatchLoss) -> Tensor:
        """Run one epoch. Its mean loss stays on the device.

        Each epoch has its own random stream, so a resumed run repeats an unbroken one.
        """
        random = np.random.default_rng([self._seed, index])
        batches = scans.batches(self._schedule.batch_size, random)
        self._adam.param_groups[0]["lr"] = self._schedule.rate_at(index, len(batches))
        total = torch.zeros((), device=scans.device)
        for batch in batches:
            self._adam.zero_grad()
            loss = batch_loss(batch, random)
            loss.backward()
            self._adam.step()
            total += loss.detach() * len(batch)
        return total / len(scans)

    def arrays(self) -> Arrays:
        return {
            f"adam.{index}.{name}": value.cpu().numpy()
            for index, state in self._adam.state_dict()["state"].items()
            for name, value in state.items()
        }

    def load(self, arrays: Arrays) -> None:
        saved = self._adam.state_dict()
        for key, value in arrays.items():
            if key.startswith("adam."):
                _, index, name = key.split(".")
                saved["state"].setdefault(int(index), {})[name] = torch.tensor(value)
        self._adam.load_state_dict(saved)
