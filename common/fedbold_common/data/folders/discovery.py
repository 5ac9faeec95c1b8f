"""Find the scan files in a folder, and apply the operator's choice among them."""

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from fedbold_common.data import cells, limits
from fedbold_common.data.atlases.known import atlas_key, narrows
from fedbold_common.data.folders.names import (
    ACQUISITION_KEYS,
    IMAGE_SUFFIXES,
    SCAN_SUFFIXES,
    ScanFile,
    is_other_output,
    names_other_content,
    parse_name,
    scan_suffix,
)
from fedbold_common.data.folders.people import with_folders
from fedbold_common.data.messages import about, some
from fedbold_common.data.options import ScanOptions
from fedbold_common.errors import FedboldError

ValueOf = Callable[[ScanFile], str | None]

_NONE = "none"
_PACKED = (".npz", ".xls", ".ods", ".pkl", ".h5", ".1d.gz", ".csv.gz", ".tsv.gz", ".txt.gz")


@dataclass
class Listing:
    """`companions` holds each subject's sidecars, and `without_scan` says why one has no scan.

    `unchosen` holds the files that an option such as `--task` left out.
    """

    scans: list[ScanFile] = field(default_factory=list)
    companions: dict[str, list[ScanFile]] = field(default_factory=lambda: defaultdict(list))
    unchosen: dict[str, list[ScanFile]] = field(default_factory=lambda: defaultdict(list))
    without_scan: dict[str, str] = field(default_factory=dict)
    passed_over: dict[Path, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    def note_other_output(self, file: ScanFile, expected: bool) -> None:
        """Record a file whose name says that it is no scan. An `expected` one goes unmentioned."""
        if file.is_bids:
            self.without_scan[file.subject] = "none of its files is a region time series"
        if not expected:
            self.passed_over[file.path] = "not a scan, by its name"

    def note_unread_format(self, file: ScanFile) -> None:
        """Record a file that might hold a scan, in a format that has no reader."""
        path = file.path
        if file.by_tool or path.name.lower().endswith(_PACKED):
            self.passed_over[path] = "a format that fedbold does not read"
            is_table = cells.is_workbook(path) or is_other_output(path)
            if re.search(r"\d", file.subject) and (file.by_tool or not is_table):
                self.without_scan[file.subject] = f"{path.name} is in a format that is not read"


def walk(root: Path) -> Iterator[Path]:
    """Every visible file under `root`, outside earlier run folders, in a fixed order."""
    if not root.exists():
        raise FedboldError(f"{root} does not exist. Check the path.")
    if not root.is_dir():
        yield root
        return

    def refuse(error: OSError) -> None:
        raise FedboldError(
            f"{error.filename} cannot be listed: {error.strerror}. Check its access."
        )

    seen: set[Path] = set()
    count = 0
    for name, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        folder, real = Path(name), Path(name).resolve()
        if real in seen or (folder != root and {"predictions.csv", "summary.json"} <= set(files)):
            folders.clear()
            continue
        seen.add(real)
        count += len(files)
        with about(root):
            limits.require_within(count, limits.MAX_FOLDER_FILES, "files", "Give a smaller folder.")
        folders[:] = sorted(filter(_is_visible, folders))
        yield from (folder / file for file in sorted(filter(_is_visible, files)))


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "~$", "__MACOSX"))


def find_scans(root: Path, options: ScanOptions) -> Listing:
    paths = list(walk(root))
    if root.is_file():
        paths += [each for each in root.parent.glob("*.json") if _is_visible(each.name)]
        paths += filter(is_other_output, sorted({*root.parent.glob("sub-*")} - {root}))
    files = [parse_name(path) for path in paths if not re.match(r"atlas-.*_dseg\.", path.name)]
    if root.is_dir():
        listing = _sort_files(with_folders(files, root), options.pattern, is_folder=True)
    else:
        listing = _sort_files(files, options.pattern or glob.escape(root.name), is_folder=False)
    if not listing.scans:
        raise FedboldError(_no_scans(root, paths, options))

    for flag, value_of, choice in (
        ("atlas", lambda file: file.atlas, options.atlas),
        ("task", lambda file: file.entities.get("task"), options.task),
        ("session", lambda file: file.entities.get("ses"), options.session),
        ("variant", ScanFile.variant, options.variant),
    ):
        try:
            if choice is not None:
                _choose(listing, flag, value_of, choice)
            _require_no_mixture(listing.scans, flag, value_of, choice)
        except FedboldError as error:
            listing.errors.append(f"{root}: {error}")
    for file in listing.scans:  # Whoever still has a scan has lost nothing.
        listing.without_scan.pop(file.subject, None)
    return listing


def _sort_files(files: list[ScanFile], pattern: str | None, is_folder: bool) -> Listing:
    listing = Listing()
    by_tool = [file for file in files if file.by_tool and not is_other_output(file.path)]
    # What a file is taken for must depend on that subject's files alone, or privacy would not hold.
    with_tool_series = {file.subject for file in by_tool}
    as_table = {
        (file.subject, file.run, file.atlas)
        for file in by_tool
        if scan_suffix(file.path) == ".tsv" and (not pattern or file.path.match(pattern))
    }
    for file in files:
        path, suffix = file.path, scan_suffix(file.path)
        is_chosen = not pattern or path.match(pattern)
        is_table = suffix in SCAN_SUFFIXES or (
            suffix in IMAGE_SUFFIXES and is_chosen and _is_flat_image(path)
        )
        if suffix == ".json" or (is_table and is_other_output(path, pattern)):
            listing.companions[file.subject].append(file)
            if is_chosen and is_folder:
                listing.note_other_output(file, expected=suffix == ".json" or file.is_bids)
        elif not is_chosen:
            continue
        elif not is_table:
            listing.note_unread_format(file)
        elif (
            file.subject in with_tool_series
            and not (file.by_tool or pattern)
            and names_other_content(path)
        ):
            listing.note_other_output(file, expected=False)
        # XCP-D writes each run as CIFTI and as a table.
        elif suffix != ".ptseries.nii" or (file.subject, file.run, file.atlas) not in as_table:
            listing.scans.append(file)
    return listing


def _is_flat_image(path: Path) -> bool:
    """Whether an image has two dimensions, and so is a table, as GIFT's time courses are."""
    import nibabel

    with suppress(FedboldError), cells.decoding("an image", ""):
        is_cifti = re.search(r"\.[dp][a-z]+\.nii$", path.name)
        return not is_cifti and sum(n > 1 for n in cast(Any, nibabel.load(path)).shape) == 2
    return False


def _no_scans(root: Path, paths: list[Path], options: ScanOptions) -> str:
    if options.pattern:
        if others := [
            each for each in paths if each.match(options.pattern) and is_other_output(each)
        ]:
            return (
                f"{root} holds no scan that matches --pattern {options.pattern}: {others[0].name} "
                "is named as another kind of file. To read it, spell its ending in the pattern."
            )
        return f"{root} holds no scan that matches --pattern {options.pattern}. Check the pattern."
    if any(path.name.lower().endswith((".nii", ".nii.gz")) for path in paths):
        return f"{root} holds images, not region time series. Run `site-client extract` first."
    return f"{root} holds no scans. Give region time series as {', '.join(SCAN_SUFFIXES)} files."


def _choose(listing: Listing, flag: str, value_of: ValueOf, choice: str) -> None:
    """Keep the files that `--flag` chooses."""
    kept: list[ScanFile] = []
    left: list[ScanFile] = []
    for file in listing.scans:
        (kept if _is_chosen(flag, value_of(file), choice) else left).append(file)
    if not kept:
        offered = sorted({value_of(file) or _NONE for file in listing.scans})
        raise FedboldError(f"no scan has {flag} {choice}. Give --{flag} one of: {some(offered)}.")
    for file in left:
        listing.unchosen[file.subject].append(file)
        listing.without_scan[file.subject] = f"no scan with {flag} {choice}"
    listing.scans = kept


def _require_no_mixture(
    scans: list[ScanFile], flag: str, value_of: ValueOf, choice: str | None
) -> None:
    if flag == "variant":
        # All scans must be processed alike, but only a subject's own acquisitions compete.
        pooled = ["acq"] if "all" in (choice or "").split(",") else []
        _require_one(scans, flag, lambda file: file.variant(ACQUISITION_KEYS), per_subject=False)
        _require_one(scans, flag, lambda file: file.variant(pooled), per_subject=True)
    elif choice is None:
        _require_one(scans, flag, value_of, per_subject=flag == "session")


def _require_one(scans: list[ScanFile], flag: str, value_of: ValueOf, per_subject: bool) -> None:
    """Refuse a mixture that nobody chose, in the folder or among one subject's files."""
    values: dict[str, dict[str, str]] = defaultdict(dict)
    with_value = {file.subject for file in scans if value_of(file)}
    for file in scans:
        if (value := value_of(file)) or (flag != "atlas" and file.subject in with_value):
            values[file.subject if per_subject else ""][_key(flag, value or _NONE)] = value or _NONE
    if mixed := {value for group in values.values() if len(group) > 1 for value in group.values()}:
        plural = "atlases" if flag == "atlas" else f"{flag}s"
        are_acquisitions = per_subject and any(value.startswith("acq-") for value in mixed)
        can_pool = flag in ("task", "session") or are_acquisitions
        counts = Counter(map(value_of, scans))
        rarest = min(
            (file for file in scans if (value_of(file) or _NONE) in mixed),
            key=lambda file: counts[value_of(file)],
        )
        raise FedboldError(
            f"it holds several {plural}: {some(sorted(mixed), 20)} (see {rarest.path.name}). "
            f"Choose one with --{flag}{f', or pool them as runs with --{flag} all' * can_pool}."
        )


def _key(flag: str, value: str) -> str:
    if flag == "atlas":
        return atlas_key(value)
    return re.sub(r"^(?:ses-|task-)?0*", "", value.strip().casefold())


def _is_chosen(flag: str, value: str | None, choice: str) -> bool:
    if flag == "atlas":
        return value is None or atlas_key(value) == atlas_key(choice) or narrows(choice, value)
    if flag == "variant":
        parts = (value or _NONE).casefold().split("_")
        spellings = {"all", *parts, *(part.partition("-")[2] for part in parts)}
        return set(re.split("[_,]", choice.casefold())) <= spellings
    return choice == "all" or _key(flag, value or _NONE) in {
        _key(flag, each) for each in choice.split(",")
    }
