"""Tell people apart where a file's name alone does not.

Another subject's file may stop the command here, but it never changes whose scan a file is.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fedbold_common.data.folders.names import (
    ScanFile,
    folder_entities,
    is_below_subject,
    running_number,
    subject_folder,
)
from fedbold_common.errors import FedboldError

_VISIT_FOLDER = re.compile(
    r"(?:19|20)\d\d-?[01]\d-?[0-3]\d|baseline|follow-?up|pre|post|(?:visit|scan)[-_]?\d", re.I
)
_COUNTED_ENDING = re.compile(r"(?:scan|rest|visit|[-_.][vt])[-_]?\d$", re.I)
_MAX_ENDINGS = 8


def with_folders(files: Sequence[ScanFile], root: Path) -> list[ScanFile]:
    """Add the sessions and runs that folders state. A name that repeats gives way to its folder."""
    by_name = defaultdict(list)
    for file in files:
        folders = file.path.relative_to(root).parent.parts
        by_name[file.subject].append(
            replace(file, entities=folder_entities(folders) | file.entities)
        )
    return [file for name, alike in by_name.items() for file in _by_folder(name, alike, root)]


def _by_folder(name: str, files: list[ScanFile], root: Path) -> list[ScanFile]:
    # An id in two sites' folders is a clash, and a BIDS name is an id wherever it lies.
    may_be_id = re.search(r"\d", name) and not running_number(name)
    if len(files) < 2 or files[0].is_bids:
        return files
    if len({subject_folder(file.path) for file in files}) < (3 if may_be_id else 2):
        return files
    paths = [file.path.relative_to(root).parent.parts for file in files]
    shared = set(paths[0]).intersection(*paths)
    shared |= {each for path in paths for each in path if _is_visit(each)}
    own = [[each for each in path if each not in shared] for path in paths]
    return [
        replace(file, subject=folders[-1], shared_name=name) if folders else file
        for file, folders in zip(files, own, strict=True)
    ]


def _is_visit(folder: str) -> bool:
    return is_below_subject(folder) or bool(_VISIT_FOLDER.fullmatch(folder))


def require_distinct_people(files: Sequence[ScanFile]) -> None:
    """Refuse scans that are named in two ways, or whose ids look like runs of fewer people."""
    shared = next((file for file in files if file.shared_name), None)
    if shared and (others := [each for each in files if each.shared_name != shared.shared_name]):
        raise FedboldError(
            f"{shared.path} has the same subject id, {shared.shared_name}, as a file in another "
            "folder. Folders name the subjects only if all scans share one name, and "
            f"{others[0].path} has another. Rename them, or choose with --pattern."
        )
    endings, people = defaultdict(set), defaultdict(set)
    for subject in {file.subject for file in files}:
        # A person's id ends with its longest number.
        numbers = re.finditer(r"\d+", _COUNTED_ENDING.sub("", subject))
        if number := max(numbers, key=lambda each: (len(each[0]), each.end()), default=None):
            person, ending = subject[: number.end()], subject[number.end() :]
            endings[person].add(ending)
            people[ending].add(person)
    for person, own in sorted(endings.items()):
        if 1 < len(own) <= _MAX_ENDINGS and any(len(people[ending]) > 1 for ending in own):
            first, second, *_ = sorted(own)
            raise FedboldError(
                f"{person}{first} and {person}{second} look like scans of one person, as others "
                f"end alike. If so, name them {person}_run-1 and {person}_run-2, or choose one "
                "ending with --pattern. If they are two people, put each ending first, as in "
                f"{second.lstrip('_-.')}_{person}."
            )
