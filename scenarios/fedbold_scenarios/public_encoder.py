"""From a public study's region series to a signed encoder in a coordinator's registry.

It is here because the coordinator's own package never reads a scan.
"""

import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from fedbold_common.data.cohort import Cohort
from fedbold_common.data.options import ScanOptions
from fedbold_common.data.scans import read_cohort
from fedbold_common.learning.pretraining import pretrain
from fedbold_common.models.card import DEFAULT_ENCODER, EncoderName
from fedbold_common.models.model_file import Model
from fedbold_common.progress import Progress, silent
from fedbold_common.protocol.registry_format import require_model_name
from fedbold_server.registry import Registry

_MIN_SITE_SIZE = 5
_OTHERS = "public scans"


def publish_public_encoder(
    registry: Registry,
    name: str,
    data: Path | None,
    encoder: EncoderName = DEFAULT_ENCODER,
    scans: ScanOptions | None = None,
    pipeline: str = "dparsf",
    device: str = "auto",
    say: Callable[[str], None] = lambda text: None,
    progress: Progress = silent,
) -> Model:
    """Pretrain without noise on `data`, or with none on ABIDE I's `pipeline`, and sign that."""
    require_model_name(name)
    registry.catalogue()  # A missing registry is found before the download, not after it.
    with tempfile.TemporaryDirectory() as scratch:
        folder = data or _fetch_abide(pipeline, Path(scratch), progress)
        cohorts = _by_site(read_cohort(folder, scans or ScanOptions(), None, progress))
    say(f"Pretraining on {sum(map(len, cohorts.values()))} subjects of {', '.join(cohorts)}.")
    model = pretrain(cohorts, encoder, public=True, device=device, progress=progress)
    registry.publish(model, name)
    return model


def _by_site(cohort: Cohort) -> dict[str, Cohort]:
    """Components are learnt within sites. A top folder with enough subjects is taken for one."""
    folders = defaultdict(list)
    for index, subject in enumerate(cohort.subjects):
        folders[subject.folder[0] if subject.folder else _OTHERS].append(index)
    sites: dict[str, list[int]] = defaultdict(list)
    for name, members in sorted(folders.items()):
        sites[name if len(members) >= _MIN_SITE_SIZE else _OTHERS] += members
    return {name: cohort.take(members) for name, members in sites.items()}


def _fetch_abide(pipeline: str, folder: Path, progress: Progress) -> Path:
    # Imported on demand: nilearn takes seconds to load.
    from fedbold_scenarios.studies.abide import AbideDownload

    download = AbideDownload(pipeline, folder)
    for done, site in enumerate(download.samples):
        progress("Fetching ABIDE", done, len(download.samples))
        download.fetch_site(site)
    progress("Fetching ABIDE", len(download.samples), len(download.samples))
    return folder
