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
IMAGE_SUFFIXES = (".nii", ".nii.gz", ".img")
ACQUISITION_KEYS = ("acq", "rec", "ce")
"""How a scan was taken, as against how it was processed. It may differ between subjects."""

_ATHENA = re.compile(r"(s?f?nwmrda)(\d+)_session_(\d+)_rest_(\d+)(?:_([^_]+))?(?:_TCs)?", re.I)
_CONN = re.compile(r"ROI_(Subject\d+)_(?:(Condition\d+)|Session(\d+))", re.I)
_GIFT = re.compile(r"(.*sub\d+)_timecourses_ica_s(\d+)_", re.I)
_RUNNING_NUMBER = re.compile(r"Subject(\d{3,4})|dr_stage1_subject(0\d{4})|.*sub(\d+)_ica")
"""The ids that CONN, FSL's dual regression and GIFT make by counting their inputs."""
_HCP_RUN = re.compile(r"(?:^|_)(?:rfMRI_)?REST([1-4])_(?:7T_)?(LR|RL|AP|PA)(?=_|$)", re.I)
_ENTITIES = {"ses", "task", "run", "acq", "dir", "space", "seg", "atlas", "desc", "feature", "stat"}
_RUN_KEYS = ("ses", "task", "dir", "run")
_FILLER = r"time-?series|time|series|ts|tcs|rois?|(?:roi)?signals?|bold|func|preproc|rest|data"
_NOT_A_SCAN = re.compile(
    # Tables about a study.
    r"^(?:readme|changes|licen[cs]e|participants|predictions|demographics)(?![a-z])"
    r"|(?<![a-z])phenotyp|^(?:label|diagnos|subjects|covariates|confounds|motion|exclu)\D*$"
    # The other outputs of DPARSF, DPABISurf, SPM, CONN and GIFT.
    r"|^(?:z?roi\d*_?(?:correlation|orderkey|centerofmass|fcmap)|fd_(?:power|jenkinson|vandijk))"
    r"|^rp_|_covariables$|^(?:headmotion|trinfo)$|^(?:cond|cov|results[a-z]+)_(?:subject|condition)\d"
    r"|_(?:mean|std|tmap|agg_?)_timecourses_ica_"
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
    """`by_tool` means that the name follows a tool's convention for region time series.

    With a `shared_name`, which the file has in common with others, its folder gives the id.
    """

    path: Path
    subject: str
    entities: dict[str, str] = field(default_factory=dict)
    by_tool: bool = False
    shared_name: str | None = None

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


def is_other_output(path: Path, pattern: str | None = None) -> bool:
    """Whether the name says that this is no scan, in words that `pattern` does not ask for."""
    is_one_region = path.suffix == ".netts" and path.parent.name.endswith("_INDIV")
    asked = pattern.casefold() if pattern and path.match(pattern) else ""
    words = _NOT_A_SCAN.findall(path.stem)
    return is_one_region or any(each.strip("_").casefold() not in asked for each in words)


def running_number(subject: str) -> str | None:
    """The number in an id that only says where the subject stood in a tool's list of inputs."""
    found = _RUNNING_NUMBER.fullmatch(subject)
    return found and str(int("".join(found.groups(""))))


def names_other_content(path: Path) -> bool:
    """Whether a BIDS name ends in a suffix that says nothing of series, such as `_quality`."""
    series = rf"{_FILLER}|{ATLAS_WORD}|(?:{'|'.join(_ENTITIES)})-.*"
    suffix = re.fullmatch(r"sub-.*_task-.*_([^_]+)", _stem(path), re.I)
    return bool(suffix and not re.fullmatch(series, suffix[1], re.I))


def scan_suffix(path: Path) -> str:
    """The extension in lower case, with both of its parts for CIFTI."""
    name = path.name.lower()
    known = (*SCAN_SUFFIXES, *IMAGE_SUFFIXES)
    return next((each for each in known if name.endswith(each)), path.suffix.lower())


def _stem(path: Path) -> str:
    return path.name[: len(path.name) - len(scan_suffix(path))].strip()


def parse_name(path: Path) -> ScanFile:
    stem = _stem(path)
    if conn := _CONN.fullmatch(stem):
        # CONN saves each session before denoising, and each condition after it.
        version = {"": conn[2]} if conn[2] else {"": "undenoised", "run": conn[3]}
        return ScanFile(path, conn[1], version, True)
    if gift := _GIFT.fullmatch(stem):
        return ScanFile(path, f"{gift[1]}_ica", {"ses": gift[2]}, True)
    if athena := _ATHENA.fullmatch(stem):
        found = dict(zip(("", "sub", "ses", "run", "atlas"), athena.groups(), strict=True))
        subject = found.pop("sub")
        return ScanFile(path, subject, {key: value for key, value in found.items() if value}, True)

    by_tool = bool(re.search(r"^ROISignals_|_rois_|^sub-.*_timeseries$", stem, re.I))
    if scan_suffix(path) == ".netts":  # 3dNetCorr numbers its networks from 000.
        by_tool, stem = True, re.sub(r"_(\d{3})$", r"_desc-\1", stem).removesuffix("_desc-000")
    stem = re.sub(r"^ROISignals_", "", stem, flags=re.I)
    stem = re.sub(r"_rois_(?!time)(?=[^_]+(?:_|$))", "_atlas-", stem, flags=re.I)
    subject, entities = _split_stem(stem)
    return ScanFile(path, subject or subject_folder(path).name, entities, by_tool)


def _split_stem(stem: str) -> tuple[str, dict[str, str]]:
    """The subject's id, and the entities. Words that are neither stand under the empty key."""
    stem = _HCP_RUN.sub(r"_run-\1_dir-\2", stem).removeprefix("_")
    stem = re.sub(r"(^|_)(run|ses)(?:sion)?[-_]?(\d+)(?=_|$)", r"\1\2-\3", stem, flags=re.I)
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
    return next(each for each in path.absolute().parents if not is_below_subject(each.name))


def is_below_subject(folder: str) -> bool:
    named = r"func|(?:ses|task|run)-.+|(?:session|ses|run|rest)_?\d*"
    return bool(re.fullmatch(named, folder, re.I) or _HCP_RUN.fullmatch(folder))


def folder_entities(folders: Sequence[str]) -> dict[str, str]:
    """The session and run that folders such as `ses-2/run_1` state."""
    entities = _split_stem("_".join(filter(is_below_subject, folders)))[1]
    return {key: entities[key] for key in ("ses", "dir", "run") if key in entities}


def sessions_of(files: Sequence[ScanFile]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(file.entities["ses"] for file in files if "ses" in file.entities))


def session_key(session: str) -> str:
    """The same for `ses-01`, `1`, `1.0` and `Visit 1`."""
    bare = re.sub(r"^ses-|\.0+$|[\W_]", "", session.casefold())
    return re.sub(r"^(?:ses(?:sion)?|visit|wave|v|t)?0*(?=\d)", "", bare)


def atlas_image_name(atlas: str) -> str:
    """What `extract` calls the label image that it leaves above the series, as BIDS does."""
    return f"atlas-{atlas}_dseg.nii.gz"
