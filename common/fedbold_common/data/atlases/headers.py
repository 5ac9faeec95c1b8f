"""Work out a file's atlas from its header, its width and the name or image that it is given."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedbold_common.data.atlases.known import (
    ABSENT,
    ATLAS_WORD,
    KNOWN,
    KnownAtlas,
    are_known_regions,
    known_by_name,
    locate,
    named_atlas,
    numbers,
    region_key,
    regions_of,
)
from fedbold_common.data.atlases.mapping import MIN_ATLAS_COVER, Projection
from fedbold_common.data.cells import letters
from fedbold_common.data.cohort import Atlas
from fedbold_common.data.messages import some
from fedbold_common.errors import FedboldError

ONLY_COUNTS = "Its columns are only counted, so nothing says which regions are gone or added."


@dataclass(frozen=True)
class Header:
    """`are_codes` means that the tool which wrote any numbers took them from the label image."""

    width: int
    names: tuple[str, ...] | None = None
    are_codes: bool = False

    def chosen(self, columns: Sequence[int]) -> list[str]:
        return [self.names[column] if self.names else "" for column in columns]


@dataclass(frozen=True)
class ImageAtlas:
    """The atlas of a label image, with each region's value in it."""

    atlas: Atlas
    codes: tuple[int, ...]


def positions(names: Sequence[str]) -> list[int] | None:
    """Each cell's place from 0, if the header only counts: `0 1 2`, `V1 V2 V3`, `ROI_2 ROI_1`."""
    parts = [re.fullmatch(r"(\D*)(\d{1,9})", cell) for cell in names]
    if not all(parts) or len({part[1] for part in parts if part}) != 1:
        return None
    counts = [int(part[2]) for part in parts if part]
    first = min(counts)
    if first > 1 or sorted(counts) != list(range(first, first + len(counts))):
        return None
    return [count - first for count in counts]


def identify(
    header: Header, name: str | None, chosen: Sequence[int] | None, image: ImageAtlas | None
) -> tuple[Atlas, list[int]]:
    """The atlas of a file, and the column that holds each of its regions, or ABSENT.

    `name` is what the file name or `--atlas` says, and `chosen` the columns that `--columns` keeps.
    """
    columns = list(chosen or range(header.width))
    known = known_by_name(name)
    version = known and known.other_versions.get(header.width)
    if version and len(columns) < header.width and not are_known_regions(header.chosen(columns)):
        raise FedboldError(
            f"its {header.width} regions are those of {version}, and no --columns make them "
            f"{name}. Keep them all, and give their label image with --atlas-image."
        )
    places = positions(header.names) if header.names else list(range(header.width))
    if places is not None:
        columns.sort(key=places.__getitem__)
        found = named_atlas(name, numbers(len(columns)))
        if known and not image:
            found = _counted(known, header, [places[column] for column in columns]) or found
    else:
        assert header.names is not None
        found, columns = _named({column: header.names[column] for column in columns}, name)
        if known and not image and not header.are_codes:
            found = _numbered_with_gaps(known, found)
    # The regions' own names or codes say more than any image.
    if image and not locate(named_atlas(None, regions_of(found))):
        in_image, order = _in_image(found, image, places is not None and not header.are_codes)
        found, kept = _settle_image(in_image, known)
        columns = [[*columns, ABSENT][order[place]] for place in kept]
    return _as_known(found, columns)


def _counted(known: KnownAtlas, header: Header, places: list[int]) -> Atlas | None:
    """The regions of a known atlas that columns with no names stand for, if that is certain."""
    if header.width in known.sizes:
        return known.atlas(places)
    if header.width in known.other_versions:
        return None
    if len(places) in known.sizes:
        return known.atlas(range(len(places)))
    lacks_a_few = 0.9 * known.sizes[0] < header.width < known.sizes[0]
    if header.are_codes and lacks_a_few and known.may_be_numbered(header.width):
        return known.atlas(places)
    if known.no_other_sizes:
        again = "Export the scan again, with a header of region names."
        side_by_side = (
            f"If {known.name} comes first among several atlases, as in REST-meta-MDD, add "
            f"--columns 1-{known.sizes[0]}."
        )
        raise FedboldError(
            f"it has {len(places)} regions, but {known.name} has {known.sizes[0]}. "
            + (side_by_side if header.width > 4 * known.sizes[0] else f"{ONLY_COUNTS} {again}")
        )
    return None


def _named(header: dict[int, str], name: str | None) -> tuple[Atlas, list[int]]:
    columns = list(header)
    if all(re.fullmatch(r"\d{1,9}", cell) for cell in header.values()):
        columns.sort(key=lambda column: int(header[column]))
    return named_atlas(name, [header[column] for column in columns]), columns


def _numbered_with_gaps(known: KnownAtlas, found: Atlas) -> Atlas:
    """Only the first or the last region's number shows whether a count starts from 0 or 1."""
    regions = regions_of(found)
    are_numbers = all(re.fullmatch(r"\d{1,9}", region) for region in regions)
    if not are_numbers or are_known_regions(regions) or not known.may_be_numbered(found.size):
        return found
    if int(regions[-1]) >= known.sizes[0]:
        return found
    if int(regions[0]) > 0:
        raise FedboldError(
            "its header skips regions, and may count from 0 or from 1. Name the regions in it."
        )
    return named_atlas(found.name, [str(int(region) + 1) for region in regions])


def _in_image(found: Atlas, image: ImageAtlas, only_counts: bool) -> tuple[Atlas, list[int]]:
    """The image's atlas, and where each of its regions is in `found`."""
    names = regions_of(found)
    place = {region_key(name): n for n, name in enumerate(names)}
    atlas = image.atlas.model_copy(update={"name": found.name or image.atlas.name})
    for spellings in () if only_counts else (map(str, image.codes), regions_of(atlas)):
        order = [place.get(region_key(spelling), ABSENT) for spelling in spellings]
        if len({*order} - {ABSENT}) == found.size:
            return atlas, order
    are_words = not all(map(str.isdecimal, names))
    if found.size == atlas.size and (only_counts or are_words):
        regions = names if are_words else atlas.regions
        return atlas.model_copy(update={"regions": regions}), list(range(found.size))
    if found.size == image.codes[-1] and only_counts:  # A column was kept for each unused value.
        return atlas, [code - 1 for code in image.codes]
    raise FedboldError(
        f"its {found.size} regions ({some(names, 3)}) are not the {atlas.size} of the atlas image "
        f"({some(image.codes, 3)}). Give --atlas-image the one that the scans were extracted with."
    )


def _settle_image(atlas: Atlas, named: KnownAtlas | None) -> tuple[Atlas, list[int]]:
    """A copy of a known atlas is that atlas, in whatever order it has the regions."""
    for known in KNOWN:
        if known.sizes[0] == atlas.size:
            projection = Projection.between(atlas, known.atlas())
            if order := projection.order:
                return known.atlas(), order
            # The name stands if the image bears it out, or lies in another space and cannot tell.
            agrees = np.mean(projection.weights.argmax(axis=0) == np.arange(atlas.size)) > 0.8
            if known is named and (agrees or projection.covered.mean() < MIN_ATLAS_COVER):
                return known.atlas(), list(range(atlas.size))
    return atlas, list(range(atlas.size))


def _as_known(found: Atlas, columns: list[int]) -> tuple[Atlas, list[int]]:
    """Spell and order a known atlas's regions in one way, however the file has them."""
    located = locate(found)
    keys: Sequence[object] = [region_key(region) for region in regions_of(found)]
    if located:
        known, name = located.known, letters(found.name)
        if re.fullmatch(ATLAS_WORD, name) and not re.match(known.family, name):
            raise FedboldError(
                f"its atlas is given as {found.name}, but its header holds {known.name.upper()}'s "
                "regions. Correct the file name or --atlas."
            )
        keys = [key if n == ABSENT else n for key, n in zip(keys, located.places, strict=True)]
    counts = Counter(keys)
    if repeated := [n for key, n in zip(keys, regions_of(found), strict=True) if counts[key] > 1]:
        raise FedboldError(
            f"its header names the region {repeated[0]!r} more than once. Give each column its "
            "own name, or choose among them with --columns."
        )
    # Columns beside a whole-brain atlas are confounds. Beside the cortex alone they are regions.
    if not located or (ABSENT in located.places and located.known.cortex_only):
        return found, columns
    by_place = dict(sorted(zip(located.places, columns, strict=True)))
    by_place.pop(ABSENT, None)
    return located.known.atlas(list(by_place)), list(by_place.values())
