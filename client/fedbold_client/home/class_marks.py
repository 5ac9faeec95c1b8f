"""Which scans were in which class whenever `serve` read labels, so that a swap is noticed."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fedbold_client.home.scan_marks import Marks, ScanMarks
from fedbold_common.data.cohort import Cohort


class ClassMarks:
    def __init__(self, folder: Path) -> None:
        self._marks = ScanMarks(folder)

    def record(self, key: str, cohort: Cohort, labels: Mapping[str, int]) -> None:
        for label in (0, 1):
            members = np.flatnonzero([labels.get(each) == label for each in cohort.ids])
            if len(members) and not self._marks.has(f"{key}-{label}"):
                marks = Marks.of(cohort.take(members))
                # With no ids, so that the home pairs none with a diagnosis.
                self._marks.save(f"{key}-{label}", Marks(marks.ids[:0], marks.runs))

    def earlier_labels(self, key: str, cohort: Cohort) -> dict[str, int]:
        """The labels that were recorded under `key`, by these subjects' present ids."""
        ids = np.array(cohort.ids)
        return {
            each: label
            for label in (0, 1)
            for each in ids[self._marks.among([f"{key}-{label}"], cohort)].tolist()
        }
