"""Map series from one atlas onto another, by the volume that their regions share."""

from dataclasses import dataclass, replace

import numpy as np

from fedbold_common.data.atlases.geometry import region_volumes, shared_volumes
from fedbold_common.data.atlases.known import ABSENT
from fedbold_common.data.cohort import Atlas, AtlasMapping, Subject, standardise

MIN_REGION_COVER = 0.2
"""A region of which less lies inside the site's regions is lost."""
MIN_ATLAS_COVER = 0.5
"""The share of an atlas's regions that must be covered."""
_SAME_REGION = 0.65
"""The median Dice coefficient above which two atlases are copies of one.

The most alike known atlases, Schaefer's 200 and 400, reach 0.53. A copy reaches over 0.8.
"""


@dataclass(frozen=True, eq=False)
class Projection:
    """`weights` is the share of each target region (columns) inside each source region (rows)."""

    source: Atlas
    target: Atlas
    weights: np.ndarray
    is_copy: bool

    @classmethod
    def between(cls, source: Atlas, target: Atlas) -> "Projection":
        volumes, shared = region_volumes(target), shared_volumes(source, target)
        dice = 2 * shared / np.maximum(region_volumes(source)[:, None] + volumes, 1e-9)
        is_copy = all(np.median(dice.max(axis=axis)) > _SAME_REGION for axis in (0, 1))
        if is_copy:
            # The same regions on another grid or in another order: mixing would only blur them.
            shared = shared * (np.arange(source.size)[:, None] == dice.argmax(axis=0))
        return cls(source, target, shared / np.maximum(volumes, 1e-9), is_copy)

    @property
    def covered(self) -> np.ndarray:
        return self.weights.sum(axis=0) >= MIN_REGION_COVER

    @property
    def order(self) -> list[int] | None:
        """Each target region's column, where the source is a copy that lacks none of them."""
        order = np.where(self.weights.any(axis=0), self.weights.argmax(axis=0), ABSENT).tolist()
        is_whole = ABSENT not in order and len(set(order)) == len(order)
        return order if self.is_copy and is_whole else None

    @property
    def record(self) -> AtlasMapping:
        return AtlasMapping(
            source=self.source.name,
            source_regions=self.source.size,
            target=self.target.name,
            regions=self.target.size,
            covered=int(self.covered.sum()),
            share=round(float(self.covered.mean()), 4),
        )

    def map_run(self, run: np.ndarray) -> np.ndarray:
        """Average z-scored regions. Those that this run has lost cover nothing."""
        weights = self.weights * run.any(axis=0, keepdims=True).T
        return standardise(run @ (weights * (weights.sum(axis=0) >= MIN_REGION_COVER)))

    def map_subject(self, subject: Subject) -> Subject:
        """`lost_regions` leaves out those that the site's atlas covers for nobody."""
        runs = tuple(map(self.map_run, subject.runs))
        is_lost = ~np.all([run.any(axis=0) for run in runs], axis=0)
        return replace(subject, runs=runs, lost_regions=int((is_lost & self.covered).sum()))
