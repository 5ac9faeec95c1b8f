"""Preprocessed images to region time series, as a BIDS derivative that `read_cohort` reads.

`settings` settles the options, `sources` gets the atlas, and `images` finds the runs. For each run,
`volumes` or `surfaces` takes the means, `confounds` and `denoising` clean them, and `derivative`
writes them. Only fetching an atlas imports nilearn, which takes longer to load than a run to read.
"""

import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from fedbold_common import resources
from fedbold_common.data.extraction import denoising
from fedbold_common.data.extraction.confounds import load_confounds
from fedbold_common.data.extraction.derivative import Derivative
from fedbold_common.data.extraction.images import FunctionalImage, find_images
from fedbold_common.data.extraction.means import Parcellation
from fedbold_common.data.extraction.settings import Settings, require_valid, with_card
from fedbold_common.data.extraction.sources import open_atlas
from fedbold_common.data.messages import counted
from fedbold_common.data.options import Denoising, ExtractOptions
from fedbold_common.data.quality.findings import ModelFacts
from fedbold_common.errors import FedboldError
from fedbold_common.progress import Progress, silent

_MIN_DEGREES_OF_FREEDOM = 10
_log = logging.getLogger("fedbold")


@dataclass(frozen=True)
class Extracted:
    """One run in the output folder, which `file` is relative to.

    `censored_points` includes the `dummy_scans`. `is_new` is false if the run was there already.
    """

    file: Path
    time_points: int
    empty_regions: int
    censored_points: int
    denoising: Denoising
    dummy_scans: int
    is_new: bool


class FailedRunsError(FedboldError):
    """Some runs failed. `failures` has the cause for each image, and `runs` has the rest."""

    def __init__(self, failures: dict[Path, str], runs: list[Extracted]) -> None:
        self.failures, self.runs = failures, runs
        causes = "\n".join(f"{path}: {cause}" for path, cause in sorted(failures.items()))
        total = counted(len(failures) + len(runs), "run")
        super().__init__(
            f"{len(failures)} of {total} failed. The same command does only those that are "
            f"missing.\n{causes}"
        )


def extract(
    images: Path | str,
    out: Path | str,
    options: ExtractOptions,
    progress: Progress = silent,
    card: ModelFacts | None = None,
) -> list[Extracted]:
    """Write a table and a sidecar for each run that `out` lacks.

    A model's `card` supplies the atlas and the denoising, where `options` leaves them open. If a
    run fails, the others are written and then `FailedRunsError` is raised.
    """
    images = Path(images)
    options = with_card(options, card.preprocessing) if card else options
    require_valid(options)
    atlas = open_atlas(options, card.atlas if card else None)
    found, failures = find_images(images, options, atlas)
    settings = Settings.of(options, atlas, found[0])
    derivative = Derivative(Path(out), images, atlas, settings)
    _log.info(f'Extracting {atlas.name} from {settings.space}, with "{settings.preprocessing}".')

    names = Counter(map(derivative.name_of, found))
    twice = [image for image in found if names[derivative.name_of(image)] > 1]
    failures |= {each.path: "another image is the same run. Use --pattern." for each in twice}
    found = [image for image in found if image.path not in failures]

    runs = []
    # Decompression and NumPy release Python's lock, so threads are enough.
    pool = ThreadPoolExecutor(options.jobs or resources.available_cores())
    with threadpool_limits(1):
        try:
            work = {pool.submit(_extract_run, i, atlas, settings, derivative): i for i in found}
            for done, future in enumerate(as_completed(work), 1):
                try:
                    runs.append(future.result())
                except FedboldError as error:
                    failures[work[future].path] = str(error)
                progress("Extracting", done, len(work))
        finally:
            pool.shutdown(cancel_futures=True)
    runs.sort(key=lambda run: run.file)
    if failures:
        raise FailedRunsError(failures, runs)
    return runs


def _extract_run(
    image: FunctionalImage, atlas: Parcellation, settings: Settings, derivative: Derivative
) -> Extracted:
    fingerprint = image.fingerprint()
    sidecar = derivative.finished(image, fingerprint)
    is_new = sidecar is None
    if sidecar is None:
        series, sidecar = _series(image, atlas, settings)
        derivative.write(image, series, sidecar, fingerprint)
    return Extracted(
        derivative.name_of(image),
        sidecar["NumberOfVolumes"],
        sidecar["NumberOfEmptyRegions"],
        sidecar["NumberOfCensoredVolumes"],
        settings.denoise,
        sidecar["DummyScans"],
        is_new,
    )


def _series(
    image: FunctionalImage, atlas: Parcellation, settings: Settings
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return a run's table and its sidecar. All that can be checked is, before a voxel is read."""
    run = atlas.open(image.path, image.brain_mask())
    seconds = image.repetition_time(settings.repetition_time, run.repetition_time)
    denoising.require_filterable(settings, seconds)
    confounds = load_confounds(image, settings, run.volumes)
    means = run.region_means()

    unsteady = denoising.count_dummy_scans(means, confounds.flagged)
    dummies = (
        unsteady if settings.dummy_scans is None else max(settings.dummy_scans, confounds.flagged)
    )
    if unsteady > dummies:
        _log.warning(
            f"{image.path}: {unsteady} volumes look like dummy scans. Check --dummy-scans."
        )
    kept = np.flatnonzero(~confounds.censored & (np.arange(run.volumes) >= dummies))
    series = denoising.clean(means, confounds.values, kept, settings, seconds)
    left = denoising.degrees_of_freedom(len(kept), len(confounds.names), settings, seconds)
    if left < min(_MIN_DEGREES_OF_FREEDOM, len(kept)) or not len(kept):
        _log.warning(
            f"{image.path}: denoising leaves about {left} degrees of freedom, so its correlations "
            "are mostly noise. Leave this run out, or filter and censor less."
        )
    sidecar: dict[str, Any] = {
        "RepetitionTime": seconds,
        "HighPass": settings.high_pass,
        "LowPass": settings.low_pass,
        "NumberOfVolumes": run.volumes,
        "NumberOfCensoredVolumes": run.volumes - len(kept),
        "NumberOfEmptyRegions": int(np.isnan(series).all(axis=0).sum()),
        "DummyScans": dummies,
    }
    if confounds.mean_fd is not None:
        sidecar["MeanFramewiseDisplacement"] = confounds.mean_fd
    if confounds.names:
        sidecar |= {"ConfoundRegressors": confounds.names, "Denoising": settings.preprocessing}
    return series, sidecar
