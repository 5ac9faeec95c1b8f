"""What an operator says about their files. Only the standard library, so commands start fast."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from fedbold_common.data import limits
from fedbold_common.errors import FedboldError


class Rows(StrEnum):
    """What the rows of a scan file stand for."""

    TIME = "time"
    REGIONS = "regions"


@dataclass(frozen=True)
class ScanOptions:
    """Which scans of a folder to read, how, and whom to leave out. See docs/data.md."""

    atlas: str | None = None
    task: str | None = None
    session: str | None = None
    variant: str | None = None
    pattern: str | None = None
    columns: str | None = None
    rows: Rows | None = None
    variable: str | None = None
    fill_absent: bool = False
    repetition_time: float | None = None
    preprocessing: str | None = None
    min_time_points: int = 20
    max_lost_regions: float = 0.5
    max_fd: float | None = None
    motion_table: Path | str | None = None
    motion_column: str | None = None
    exclude: Path | str | None = None
    atlas_image: Path | str | None = None
    id_column: str | None = None


@dataclass(frozen=True)
class LabelOptions:
    """Where the diagnoses are. `positive` and `negative` are values joined by commas."""

    table: Path | str
    column: str
    positive: str
    negative: str | None = None
    id_column: str | None = None


@dataclass(frozen=True)
class DemographicOptions:
    """Where the table of diagnoses has age in years and sex, if not under their usual names.

    A column of `none` is not read. `female` and `male` are codes, such as 2 and 1.
    """

    age_column: str | None = None
    sex_column: str | None = None
    female: str | None = None
    male: str | None = None

    def __post_init__(self) -> None:
        if (self.female or self.male) and (
            self.female == self.male or None in (self.female, self.male)
        ):
            raise FedboldError("Give `female` and `male` together, each with a code of its own.")


class Denoising(StrEnum):
    """nilearn's strategies for fMRIPrep's confounds, or none."""

    SIMPLE = "simple"
    SCRUBBING = "scrubbing"
    COMPCOR = "compcor"
    NONE = "none"


@dataclass(frozen=True)
class ExtractOptions:
    """How images become region time series. See docs/extracting.md.

    `atlas_image` is a file, or the name of a known atlas. With no `denoise`, fMRIPrep's images get
    `simple`.
    """

    atlas_image: Path | str | None = None
    atlas_name: str | None = None
    region_table: Path | str | None = None
    space: str | None = None
    pattern: str | None = None
    denoise: Denoising | None = None
    global_signal: bool | None = None
    low_pass: float | None = None
    repetition_time: float | None = None
    high_pass: float | None = None
    fd_threshold: float | None = None
    dummy_scans: int | None = None
    participant_labels: Sequence[str] = ()
    jobs: int | None = None


def require_valid(options: ScanOptions) -> None:
    """Refuse options that are out of range or contradict each other."""
    seconds, motion = options.repetition_time, options.max_fd
    rules = {
        "--repetition-time is in seconds, above 0 and at most 30.": seconds is None
        or 0 < seconds <= limits.MAX_REPETITION_TIME,
        "--max-fd is in millimetres, above 0.": motion is None or motion > 0,
        "--rows is time or regions.": options.rows in (None, *Rows),
        "--min-time-points is at least 3.": options.min_time_points >= 3,
        "--max-lost-regions is a share from 0 to 1.": 0 <= options.max_lost_regions <= 1,
        "--motion-table and --motion-column go together.": (options.motion_table is None)
        == (options.motion_column is None),
        "--pattern cannot be empty.": options.pattern is None or bool(options.pattern.strip("./")),
        "--atlas takes a name, such as aal. A file goes in --atlas-image.": options.atlas is None
        or bool(re.fullmatch(r"\w[\w -]{0,63}", options.atlas)),
        "--preprocessing goes on a model's card: give at most 100 characters, with no slash.": bool(
            re.fullmatch(r"[^/\\\n]{0,100}", options.preprocessing or "")
        ),
    }
    if broken := [rule for rule, holds in rules.items() if not holds]:
        raise FedboldError(" ".join(broken))
    if options.columns is not None:
        parse_columns(options.columns)


def require_no_id(options: ScanOptions, ids: Sequence[str]) -> None:
    """Refuse a subject's id in the words that go on a model's card."""
    words = set(re.findall(r"[\w-]+", f"{options.preprocessing or ''} {options.atlas or ''}"))
    if named := [each for each in ids if len(each) > 3 and each in words]:
        raise FedboldError(
            f"--preprocessing and --atlas go on a model's card. Take the id {named[0]} out of them."
        )


def parse_columns(text: str) -> tuple[int, ...]:
    """`1-3,7` as (0, 1, 2, 6)."""
    columns: list[int] = []
    for part in text.split(","):
        span = re.fullmatch(r" *(\d{1,4})(?:[-:](\d{1,4}))? *", part)
        first, last = (int(span[1]), int(span[2] or span[1])) if span else (0, 0)
        if not 1 <= first <= last:
            raise FedboldError(f"--columns {text} is not a range. Count from 1, as in 1-116.")
        columns += range(first - 1, last)
    return tuple(dict.fromkeys(columns))
