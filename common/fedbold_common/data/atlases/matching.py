"""Fit the atlas that scans have to the one that a model or a plan needs, or say why not."""

import re
from dataclasses import replace

import numpy as np

from fedbold_common.data.atlases.geometry import has_geometry
from fedbold_common.data.atlases.headers import ONLY_COUNTS
from fedbold_common.data.atlases.known import (
    ABSENT,
    KNOWN,
    atlas_key,
    describe,
    is_numbered,
    locate,
    region_key,
    region_names,
    regions_of,
)
from fedbold_common.data.atlases.mapping import MIN_ATLAS_COVER, Projection
from fedbold_common.data.cells import letters
from fedbold_common.data.cohort import Atlas, Cohort
from fedbold_common.data.messages import about, some
from fedbold_common.errors import FedboldError

_GIVE_IMAGE = "Give the label image that the scans were extracted with, as --atlas-image."


def match(found: Atlas, expected: Atlas, fill_absent: bool = False) -> list[int] | Projection:
    """Where each region of `expected` is in `found`, or else how to map `found` onto it."""
    same_image = found.image is not None and found.image == expected.image
    if found == expected or (same_image and found.size == expected.size):
        has, needs = ([*map(region_key, regions_of(atlas))] for atlas in (found, expected))
        is_shuffled = has != needs and sorted(has) == sorted(needs)
        return [has.index(key) for key in needs] if is_shuffled else list(range(found.size))
    order = _in_one_known_atlas(found, expected)
    if order is None and has_geometry(found) and has_geometry(expected):
        projection = Projection.between(found, expected)
        if projection.covered.mean() < MIN_ATLAS_COVER:
            raise FedboldError(
                f"its {describe(found)} cover only {projection.covered.sum()} of the "
                f"{describe(expected)}, and {MIN_ATLAS_COVER:.0%} are needed. Export the scans "
                "with a whole-brain atlas, whose image must be in MNI space."
            )
        return projection.order or projection
    order = order or _by_name(found, expected)
    absent = [
        n for n, column in zip(region_names(expected), order, strict=True) if column == ABSENT
    ]
    if absent and not fill_absent:
        raise FedboldError(
            f"{_mismatch(found, expected)} It lacks {some(absent, 3)}. Export the scan again or, "
            "if your tool leaves uncovered regions out, add --fill-absent."
        )
    return order


def _in_one_known_atlas(found: Atlas, expected: Atlas) -> list[int] | None:
    here, there = locate(found), locate(expected)
    if not here or not there or here.known is not there.known:
        return None
    has, needs = (
        [
            region_key(name) if place == ABSENT else place
            for name, place in zip(regions_of(atlas), located.places, strict=True)
        ]
        for atlas, located in ((found, here), (expected, there))
    )
    column = {key: n for n, key in enumerate(has)}
    added = [key for key in needs if isinstance(key, str)]
    # A site that has the cortex alone, where the model adds other regions to it, is mapped.
    if added and not column.keys() & set(added):
        return None
    return [column.get(key, ABSENT) for key in needs]


def _by_name(found: Atlas, expected: Atlas) -> list[int]:
    """With nowhere to place one of the two atlases, they have to be the same."""
    names = {atlas_key(atlas.name) for atlas in (found, expected) if atlas.name}
    same_name = bool(found.name and expected.name) and len(names) == 1
    if is_numbered(found) or is_numbered(expected):
        if found.size == expected.size and (
            same_name or (not expected.name and is_numbered(expected))
        ):
            return list(range(found.size))
        if is_numbered(found) or not same_name:
            raise _refusal(found, expected)

    has, needs = regions_of(found), regions_of(expected)
    place = {region_key(region): column for column, region in enumerate(has)}
    order = [place.get(region_key(region), ABSENT) for region in needs]
    only_codes = all(map(str.isdecimal, has))
    # Atlases reuse names from size to size, so regions to spare mean another atlas.
    has_spare = found.size > len({*order} - {ABSENT})
    if has_spare or (only_codes and len(names) > 1) or (ABSENT in order and not same_name):
        absent = [region for region, column in zip(needs, order, strict=True) if column == ABSENT]
        is_near = absent and (same_name or found.size == expected.size)
        raise _refusal(found, expected, f" It lacks {some(absent, 3)}." if is_near else "")
    return order


def _mismatch(found: Atlas, expected: Atlas) -> str:
    return f"it has {describe(found)}, where {describe(expected)} are needed."


def _refusal(found: Atlas, expected: Atlas, detail: str = "") -> FedboldError:
    return FedboldError(f"{_mismatch(found, expected)}{detail} {_remedy(found, expected)}")


def _remedy(found: Atlas, expected: Atlas) -> str:
    """Name only an option that cannot make another atlas pass for the one needed."""
    name = letters(found.name)
    if is_numbered(found) and not name and found.size == expected.size:
        if not expected.name:
            return "Add a header of region names."
        return (
            "It names neither its regions nor its atlas. If it holds that atlas, in the atlas's "
            f"own order, add --atlas {expected.name}."
        )
    same_name = name and atlas_key(name) == atlas_key(expected.name or "")
    cause = ONLY_COUNTS if is_numbered(found) and same_name else ""
    family = [known for known in KNOWN if not name or re.match(known.family, name)]
    versions = [
        known.other_versions[found.size] for known in family if found.size in known.other_versions
    ]
    if versions:
        cause = f"That is the size of {versions[0]}."
    if not has_geometry(expected):
        return f"{cause} That atlas's geometry is not known: export the scans with it.".strip()
    fitting = [known for known in family if found.size in known.sizes]
    if is_numbered(found) and (vague := [k for k in fitting if re.fullmatch(k.vague, name)]):
        cause = (
            "Schaefer's 7- and 17-network versions order the same parcels differently, and the "
            f"file does not say which it has. If it is the first, add --atlas {vague[0].name}."
        )
    elif is_numbered(found) and fitting and not name:
        cause = f"If it holds {some(k.name for k in fitting)}, name that with --atlas."
    elif re.search("17n|schaefer.*17", f"{name} {letters(regions_of(found)[0])}"):
        cause = "fedbold knows Schaefer's parcels in their 7-network order only."
    return f"{cause} {_GIVE_IMAGE}".strip()


def require_same_atlas(found: Atlas, expected: Atlas, origin: str) -> None:
    """Refuse other regions, or the same ones in another order. `origin` names `found`'s source."""
    with about(origin):
        order = match(found, expected) if found.size == expected.size else None
        if not isinstance(order, list):
            raise FedboldError(
                f"{_mismatch(found, expected)} Map it with `atlases.map_cohort`, "
                "or export the scans with that atlas."
            )
        if order != list(range(found.size)):
            raise FedboldError(
                "it has the regions in another order. Export all scans in one order."
            )


def map_cohort(cohort: Cohort, atlas: Atlas) -> Cohort:
    """The cohort in another atlas, as `read_cohort(..., atlas=atlas)` would have given it.

    Each subject is mapped alone. An atlas that is in doubt, or covers too little, is refused.
    """
    with about("The cohort does not fit"):
        fit = match(cohort.atlas, atlas)
    if isinstance(fit, Projection):
        subjects = tuple(map(fit.map_subject, cohort.subjects))
        warnings = (str(fit.record), *cohort.warnings)
        return replace(
            cohort, subjects=subjects, atlas=atlas, warnings=warnings, mapping=fit.record
        )
    if fit == list(range(cohort.atlas.size)):
        return replace(cohort, atlas=atlas)
    reordered = (
        replace(each, runs=tuple(np.ascontiguousarray(run[:, fit]) for run in each.runs))
        for each in cohort.subjects
    )
    return replace(cohort, subjects=tuple(reordered), atlas=atlas)
