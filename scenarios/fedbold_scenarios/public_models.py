"""An encoder or a source model from a public study's region series: ABIDE I's, or a folder's.

It is here because the coordinator's own package never reads a scan.
"""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from fedbold_common import files
from fedbold_common.data.cells import to_number
from fedbold_common.data.cohort import Classes, Cohort, LabelledCohort
from fedbold_common.data.labels import label_cohort, read_columns
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.data.scans import read_cohort
from fedbold_common.data.tables.table import read_table
from fedbold_common.errors import FedboldError
from fedbold_common.learning.pretraining import pretrain
from fedbold_common.learning.training import TrainingOptions, train_together
from fedbold_common.models.card import Description, EncoderName
from fedbold_common.models.class_names import are_reversed
from fedbold_common.models.model_file import Model
from fedbold_common.progress import Progress, silent

_MIN_SITE_SIZE = 5
_OTHERS = "public scans"
_TABLE = "phenotypes.csv"

_ABIDE_COLUMNS = {"SUB_ID", "SITE_ID", "FILE_ID", "DX_GROUP"}
_ABIDE_MOTION = "func_mean_fd"
_ABIDE_TERMS = (
    "ABIDE I (Di Martino et al. 2014), preprocessed by the Preprocessed Connectomes Project "
    "(Craddock et al. 2013). The diagnoses are the contributing sites'. CC BY-NC-SA 3.0: "
    "non-commercial use only, with this credit, and under the same terms."
)
_ABIDE_DENOISING = {
    "dparsf": "DPARSF, global signal regression, band-pass 0.01-0.1 Hz",
    "cpac": "C-PAC, no global signal regression, band-pass 0.01-0.1 Hz",
}
_AUTISM = Classes(positive="autism", negative="control")


@dataclass(frozen=True)
class PublicScans:
    """A folder of site folders or, with no `data`, ABIDE I from nilearn's fetcher.

    `public` states that anyone may have the scans in `data`. `pipeline` is ABIDE's to fetch, or
    that of a copy of ABIDE in `data` whose folder is not named after it.
    """

    data: Path | None = None
    public: bool = False
    scans: ScanOptions = field(default_factory=ScanOptions)
    pipeline: str | None = None

    def findings(self, cohort: Cohort) -> Cohort:
        """Drop the warnings about a download, which nobody here can mend."""
        return cohort if self.data else replace(cohort, warnings=())

    def __post_init__(self) -> None:
        if self.data and not self.public:
            raise FedboldError(
                f"No noise is added, so the result reveals whose scans are in {self.data}. If "
                "anyone may have them, add --public. Otherwise use `coordinator pretrain` or "
                "`coordinator train`."
            )


@dataclass(frozen=True, eq=False)
class _Reading:
    """`abide_columns` are those of ABIDE's table, and empty for any other study."""

    cohort: Cohort
    table: Path
    abide_columns: set[str]
    description: Description


def public_encoder(
    source: PublicScans,
    encoder: EncoderName | None = None,
    description: Description | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> tuple[Model, Cohort]:
    """Pretrain with no noise. The cohort is returned for its exclusions and warnings."""
    with _reading(source, None, progress) as read:
        sites = {name: read.cohort.take(members) for name, members in _sites(read.cohort).items()}
    model = pretrain(sites, encoder, public=True, device=device, progress=progress)
    return _described(model, read.description, description), source.findings(read.cohort)


def public_model(
    source: PublicScans,
    encoder: EncoderName | None = None,
    description: Description | None = None,
    device: str = "auto",
    progress: Progress = silent,
    *,
    labels: LabelOptions | None = None,
    class_names: Classes | None = None,
) -> tuple[Model, Cohort]:
    """Train with no noise, and validate by leaving out each site. `labels` default to ABIDE's."""
    with _reading(source, labels, progress) as read:
        if labels is None and not read.table.is_file():
            raise FedboldError(
                f"{read.table} is missing. Put ABIDE's table there, or give --labels, "
                "--label-column and --positive."
            )
        labels = labels or LabelOptions(read.table, "DX_GROUP", "1")
        labelled, known = label_cohort(read.cohort, labels), read.description
        if read.abide_columns and (labels.column, labels.positive) == ("DX_GROUP", "1"):
            class_names = class_names or _AUTISM
            known = known.model_copy(update={"population": _abide_population(read, labelled)})
    if class_names and are_reversed(labelled.classes, class_names):
        raise FedboldError("`class_names` and `positive` disagree. Give the positive class first.")
    labelled = replace(labelled, classes=class_names or labelled.classes)
    sites = {name: labelled.take(members) for name, members in _sites(labelled.cohort).items()}
    model = train_together(sites, TrainingOptions(encoder, public=True, device=device), progress)
    return _described(model, known, description), source.findings(labelled.cohort)


@contextmanager
def _reading(
    source: PublicScans, labels: LabelOptions | None, progress: Progress
) -> Iterator[_Reading]:
    """Read the scans. A fetched table lasts only as long as the block."""
    with files.scratch_folder() as scratch:
        folder = source.data or _fetch_abide(scratch / (source.pipeline or "dparsf"), progress)
        table = Path(labels.table) if labels else folder / _TABLE
        columns, scans = _abide_columns(table), source.scans
        if _ABIDE_MOTION in columns and not scans.motion_column:
            scans = replace(scans, motion_table=table, motion_column=_ABIDE_MOTION)
        cohort = read_cohort(folder, scans, None, progress)
        known = Description(
            preprocessing=cohort.preprocessing, repetition_time=cohort.repetition_time
        )
        if columns:
            cohort = _in_site_folders(cohort, table)
            denoising = _ABIDE_DENOISING.get(source.pipeline or folder.resolve().name)
            known = Description(
                preprocessing=cohort.preprocessing or denoising, data_terms=_ABIDE_TERMS
            )
        yield _Reading(cohort, table, columns, known)


def _fetch_abide(folder: Path, progress: Progress) -> Path:
    # Imported on demand: nilearn takes seconds to load.
    from fedbold_scenarios.studies.abide import AbideDownload

    download = AbideDownload(folder.name, folder)
    for done, site in enumerate(download.samples):
        progress("Fetching ABIDE", done, len(download.samples))
        download.fetch_site(site)
    progress("Fetching ABIDE", len(download.samples), len(download.samples))
    return folder


def _abide_columns(table: Path) -> set[str]:
    try:
        columns = set(read_table(table, "DX_GROUP").header) if table.is_file() else set()
    except FedboldError:
        return set()
    return columns if columns >= _ABIDE_COLUMNS else set()


def _in_site_folders(cohort: Cohort, table: Path) -> Cohort:
    """Take the sites from ABIDE's table, since nilearn keeps all the scans in one folder."""
    samples = read_columns(table, ["SITE_ID"], cohort.ids)["SITE_ID"]
    folders = {each: (re.sub(r"_\d$", "", sample),) for each, sample in samples.items()}
    subjects = (replace(each, folder=folders.get(each.id, each.folder)) for each in cohort.subjects)
    return replace(cohort, subjects=tuple(subjects))


def _abide_population(read: _Reading, labelled: LabelledCohort) -> str:
    patients, ids = int(labelled.labels.sum()), labelled.cohort.ids
    parts = [f"{patients} people with autism and {len(ids) - patients} controls"]
    cells = read_columns(read.table, sorted({"AGE_AT_SCAN", "SEX"} & read.abide_columns), ids)
    numbers = map(to_number, cells.get("AGE_AT_SCAN", {}).values())
    if ages := [age for age in numbers if age and age > 0]:
        parts.append(
            f"aged {min(ages):.0f} to {max(ages):.0f} (median {statistics.median(ages):.0f})"
        )
    if sexes := [to_number(cell) for cell in cells.get("SEX", {}).values()]:
        parts.append(f"{sexes.count(1) / len(sexes):.0%} male")
    return f"{', '.join(parts)}."


def _sites(cohort: Cohort) -> dict[str, list[int]]:
    """Find each site's subjects. A top folder with enough of them is taken for a site."""
    folders = defaultdict(list)
    for index, subject in enumerate(cohort.subjects):
        folders[subject.folder[0] if subject.folder else _OTHERS].append(index)
    sites: dict[str, list[int]] = defaultdict(list)
    for name, members in sorted(folders.items()):
        sites[name if len(members) >= _MIN_SITE_SIZE else _OTHERS] += members
    return sites


def _described(model: Model, known: Description, given: Description | None) -> Model:
    stated = known.stated() | (given.stated() if given else {})
    return Model(model.card.revised(**stated), model.weights)
