"""What a file's name says: whose scan it is, which run, and whether it is a scan at all."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fedbold_common.data.atlases.known import ATLAS_WORD

SCAN_SUFFIXES = (
    *(".1d", ".csv", ".tsv", ".txt", ".netts", ".xlsx"),
    *(".npy", ".mat", ".parquet", ".ptseries.nii"),
)
ACQUISITION_KEYS = ("acq", "rec", "ce")
"""How a scan was taken, as against how it was processed. It may differ between subjects."""

_ATHENA = re.compile(r"(s?f?nwmrda)(\d+)_session_(\d+)_rest_(\d+)(?:_([^_]+))?(?:_TCs)?", re.I)
_CONN = re.compile(r"ROI_(Subject\d+)_(?:(Condition\d+)|Session(\d+))", re.I)
_ENTITIES = {"ses", "task", "run", "acq", "dir", "space", "seg", "atlas", "desc", "feature", "stat"}
_RUN_KEYS = ("ses", "task", "dir", "run")
_FILLER = r"time-?series|time|series|ts|tcs|rois?|(?:roi)?signals?|bold|func|preproc|rest|data"
_NOT_A_SCAN = re.compile(
    # Tables about a study.
    r"^(?:readme|changes|licen[cs]e|participants|predictions|demographics)(?![a-z])"
    r"|(?<![a-z])phenotyp|^(?:label|diagnos|subjects|covariates|confounds|motion|exclu)\D*$"
    # The other outputs of DPARSF, DPABISurf, SPM and CONN.
    r"|^(?:z?roi\d*_?(?:correlation|orderkey|centerofmass|fcmap)|fd_(?:power|jenkinson|vandijk))"
    r"|^rp_|_covariables$|^(?:headmotion|trinfo)$|^(?:cond|cov|results[a-z]+)_(?:subject|condition)\d"
    # BIDS derivatives beside series.
    r"|_(?:confounds|regressors|motion|outliers|design|events|qc|scans|sessions|physio|xfm|dseg"
    r"|relmat|conmat|coverage|morph|reho|alff|mixing|aromanoiseics"
    r"|correlations|quality|framewise-displacement-[a-z]+|(?:max|rels)-displacement|dvars"
    r"|(?:movement|motion|power)-param[a-z]+|coordinate-transformation)$"
    r"|_desc-(?:confounds|correlation|covariance)_|_stat-(?:coverage|alff|reho)_",
    re.I,
)


@dataclass(frozen=True)
class ScanFile:
    """`by_tool` means that the name follows a tool's convention for region time series."""

    path: Path
    subject: str
    entities: dict[str, str] = field(default_factory=dict)
    by_tool: bool = False

    @property
    def atlas(self) -> str | None:
        return self.entities.get("atlas")

    @property
    def is_bids(self) -> bool:
        return self.subject.startswith("sub-")

    @property
    def run(self) -> tuple[str, ...]:
        return tuple(self.entities.get(key, "").lstrip("0") for key in (*_RUN_KEYS, "acq"))

    def is_part_of(self, other: "ScanFile") -> bool:
        """Whether this is one run of the session and task that `other` names as a whole."""
        wholes = [(*self.run[:2], "", "", acquisition) for acquisition in ("", self.run[-1])]
        return self.run != other.run and other.run in wholes

    def variant(self, ignoring: Sequence[str] = ()) -> str | None:
        """Every other way in which two versions of one run differ."""
        parts = [
            f"{key}-{value}" if key else value
            for key, value in self.entities.items()
            if key not in (*_RUN_KEYS, "atlas", *ignoring)
        ]
        return "_".join(parts) or None


def is_other_output(path: Path) -> bool:
    is_one_region = path.suffix == ".netts" and path.parent.name.endswith("_INDIV")
    return is_one_region or bool(_NOT_A_SCAN.search(path.stem))


def names_other_content(path: Path) -> bool:
    """Whether a BIDS name ends in a suffix that says nothing of series, such as `_quality`."""
    series = rf"{_FILLER}|{ATLAS_WORD}|(?:{'|'.join(_ENTITIES)})-.*"
    suffix = re.fullmatch(r"sub-.*_task-.*_([^_]+)", _stem(path), re.I)
    return bool(suffix and not re.fullmatch(series, suffix[1], re.I))


def scan_suffix(path: Path) -> str:
    """The extension in lower case, with both of its parts for CIFTI."""
    name = path.name.lower()
    return next((each for each in SCAN_SUFFIXES if name.endswith(each)), path.suffix.lower())


def _stem(path: Path) -> str:
    return path.name[: len(path.name) - len(scan_suffix(path))].strip()


def parse_name(path: Path) -> ScanFile:
    stem = _stem(path)
    if conn := _CONN.fullmatch(stem):
        # CONN saves each session before denoising, and each condition after it.
        version = {"": conn[2]} if conn[2] else {"": "undenoised", "run": conn[3]}
        return ScanFile(path, conn[1], version, True)
    if athena := _ATHENA.fullmatch(stem):
        found = dict(zip(("", "sub", "ses", "run", "atlas"), athena.groups(), strict=True))
        subject = found.pop("sub")
        return ScanFile(path, subject, {key: value for key, value in found.items() if value}, True)

    by_tool = bool(re.search(r"^ROISignals_|_rois_|^sub-.*_timeseries$", stem, re.I))
    if scan_suffix(path) == ".netts":  # 3dNetCorr numbers its networks from 000.
        by_tool, stem = True, re.sub(r"_(\d{3})$", r"_desc-\1", stem).removesuffix("_desc-000")
    stem = re.sub(r"^ROISignals_", "", stem, flags=re.I)
    stem = re.sub(r"_rois_(?!time)(?=[^_]+(?:_|$))", "_atlas-", stem, flags=re.I)
    stem = re.sub(r"(^|_)(run|ses)(?:sion)?[-_]?(\d+)(?=_|$)", r"\1\2-\3", stem, flags=re.I)
    subject, entities = _split_stem(stem)
    return ScanFile(path, subject or subject_folder(path).name, entities, by_tool)


def _split_stem(stem: str) -> tuple[str, dict[str, str]]:
    """The subject's id, and the entities. Words that are neither stand under the empty key."""
    is_bids = stem.lower().startswith("sub-")
    words: list[str] = []
    rest: list[str] = []
    entities: dict[str, str] = {}
    for token in stem.split("_"):
        key, _, value = token.partition("-")
        key = key.lower()
        if value and (key in _ENTITIES or (is_bids and words and key.isalpha())):
            entities["atlas" if key == "seg" else key] = value
        else:
            (rest if entities else words).append(token)
    while words and (
        re.fullmatch(f"{_FILLER}|{ATLAS_WORD}", words[-1], re.I)
        or (is_bids and len(words) > 1 and not re.search(r"^\d+$|\d{3}", words[-1]))
    ):
        rest.insert(0, words.pop())
    for word in rest:
        if re.fullmatch(ATLAS_WORD, word, re.I) and "atlas" not in entities:
            entities["atlas"] = word
        elif word and not re.fullmatch(_FILLER, word, re.I):
            entities[""] = f"{entities.get('', '')}_{word}".lstrip("_")
    return "_".join(words), entities


def subject_folder(path: Path) -> Path:
    """The nearest folder above `path` that is not named for a session, a task or a run."""
    below_subject = r"func|(?:ses|task|run)-.+|(?:session|run|rest)_?\d*"
    folders = path.absolute().parents
    return next(each for each in folders if not re.fullmatch(below_subject, each.name, re.I))


def atlas_image_name(atlas: str) -> str:
    """What `extract` calls the label image that it leaves above the series, as BIDS does."""
    return f"atlas-{atlas}_dseg.nii.gz"
