"""Find the functional images in a folder, in the space of the atlas, and the files beside each."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fedbold_common.data import limits
from fedbold_common.data.cells import decoding
from fedbold_common.data.extraction.means import Parcellation
from fedbold_common.data.folders.discovery import walk
from fedbold_common.data.folders.names import ScanFile, parse_name
from fedbold_common.data.formats import sidecars
from fedbold_common.data.formats.images import NIFTI
from fedbold_common.data.messages import about, some
from fedbold_common.data.options import ExtractOptions
from fedbold_common.errors import FedboldError

_NOT_FUNCTIONAL = re.compile(
    r"(?:_(?:mask|boldref|sbref|t1w|t2w|dseg|probseg|fieldmap|epi|dwi|components)"
    r"|\.ptseries|\.[dp](?:scalar|conn|label))$",
    re.I,
)
# The adult templates that one atlas serves. MNI305 and the children's differ in size.
_ADULT = re.compile(r"MNI(?:152.*|Colin27)?|IXI549Space", re.I)
_OF_GRID = "space|cohort|res|den"
_OF_PROCESSING = f"desc|{_OF_GRID}|echo|part"
_ANY_TEMPLATE = ("template", "standard")
_END_BYTES = 2**16


@dataclass(frozen=True)
class FunctionalImage:
    path: Path

    @property
    def is_surface(self) -> bool:
        return self.path.name.lower().endswith(".dtseries.nii")

    @cached_property
    def stem(self) -> str:
        return NIFTI.sub("", self.path.name)

    @cached_property
    def name(self) -> ScanFile:
        return parse_name(self.path.with_name(f"{self.stem}.nii"))

    @property
    def by_fmriprep(self) -> bool:
        if self.is_surface:  # fMRIPrep gives these no `desc`, and tools that denoise them do.
            return bool(re.search(r"_space-fsLR(?:_den-\w+k)?(?:_desc-preproc)?_bold$", self.stem))
        return self.stem.endswith("_desc-preproc_bold")

    @property
    def template(self) -> str:
        return self.name.entities.get("space", "native" if self.by_fmriprep else "unnamed")

    @property
    def space(self) -> str:
        entities = self.name.entities
        grid = [f"{key}-{entities[key]}" for key in ("cohort", "res", "den") if key in entities]
        return "_".join([self.template, *grid])

    @property
    def run(self) -> Path:
        """The path that all of this run's files start with."""
        return self.path.with_name(self._without(_OF_PROCESSING))

    def brain_mask(self) -> Path | None:
        if self.is_surface or not self.by_fmriprep:
            return None
        stem = self.stem.replace("_desc-preproc_bold", "_desc-brain_mask")
        return _first(self.path.with_name(stem + suffix) for suffix in (".nii.gz", ".nii"))

    def confounds(self) -> Path | None:
        """Find fMRIPrep's table, whose name has the image's entities or some of them.

        It keeps `part-mag`, for example, and older releases end it in `regressors`.
        """
        dropped = ("desc", f"desc|{_OF_GRID}", f"desc|{_OF_GRID}|echo", _OF_PROCESSING)
        return _first(
            self.path.with_name(f"{self._without(keys)}_desc-confounds_{suffix}.tsv")
            for keys in dropped
            for suffix in ("timeseries", "regressors")
        )

    def _without(self, keys: str) -> str:
        return re.sub(rf"_(?:{keys})-[^_]+|_bold$", "", self.stem)

    def fingerprint(self) -> str:
        """Hash both ends of the image, where gzip keeps its checksum, and of the files it needs."""
        digest = hashlib.sha256()
        for path in filter(None, (self.path, self.brain_mask(), self.confounds())):
            with decoding("a file", "Copy it again."), path.open("rb") as file:
                digest.update(file.read(_END_BYTES))
                file.seek(max(path.stat().st_size - _END_BYTES, 0))
                digest.update(file.read())
        return digest.hexdigest()[:32]

    def repetition_time(self, given: float | None, in_header: float | None) -> float | None:
        seconds: object = given
        names = (f"{self.stem}.json", f"{self.stem}.dtseries.json")[: 1 + self.is_surface]
        if seconds is None and (beside := _first(map(self.path.with_name, names))):
            with about(f"its sidecar {beside.name}"):
                seconds = sidecars.read_fields(beside).get("RepetitionTime")
        if seconds is None and (seconds := in_header) is None:
            return None
        if not (isinstance(seconds, int | float) and 0 < seconds <= limits.MAX_REPETITION_TIME):
            raise FedboldError(
                f"its repetition time is {seconds}. Give seconds in its sidecar, or with "
                "--repetition-time."
            )
        return seconds


def _first(paths: Iterable[Path]) -> Path | None:
    """A broken link counts, as where DataLad has not fetched a file, so that it is not skipped."""
    return next((path for path in paths if path.is_symlink() or path.exists()), None)


def is_adult(space: str) -> bool:
    """Whether an atlas in this space lies where those of a model do."""
    return space == "unnamed" or bool(_ADULT.fullmatch(space.split("_")[0]))


def find_images(
    root: Path, options: ExtractOptions, atlas: Parcellation
) -> tuple[list[FunctionalImage], dict[Path, str]]:
    """Return the images to read, and why each other run or participant has none."""
    labels = list(dict.fromkeys(each.removeprefix("sub-") for each in options.participant_labels))
    folders = [root / f"sub-{label}" for label in labels]
    # An array job lists its own participant's files, and not the whole study's.
    folders = folders if folders and all(map(Path.is_dir, folders)) else [root]
    own = Path(options.atlas_image or "").resolve()
    every = [
        image
        for folder in folders
        for image in map(FunctionalImage, walk(folder))
        if NIFTI.search(image.path.name)
        and not _NOT_FUNCTIONAL.search(image.stem)
        and image.path.resolve() != own
        and (not options.pattern or image.path.match(options.pattern))
        and (not labels or image.name.subject.removeprefix("sub-") in labels)
    ]
    images = [image for image in every if image.is_surface == atlas.is_surface]
    images = [image for image in images if image.by_fmriprep] or images
    if not images:
        raise FedboldError(_no_images(root, labels, atlas, bool(every)))
    with about(root):
        space = _choose_space({image.space for image in images}, options.space, atlas)
    chosen = [image for image in images if image.space == space]

    runs, subjects = {each.run for each in chosen}, {each.name.subject for each in images}
    remedy = "Preprocess it again, or leave it out with --participant-label or --pattern."
    others = (image.run for image in images if image.by_fmriprep and image.run not in runs)
    failures = dict.fromkeys(others, f"this run has no image in {space}. {remedy}")
    for label in labels:
        if not {label, f"sub-{label}"} & subjects:
            failures[root / f"sub-{label}"] = "it has no functional image. Check the label."
    return chosen, failures


def _no_images(root: Path, labels: list[str], atlas: Parcellation, has_other_kind: bool) -> str:
    if has_other_kind and atlas.is_surface:
        return f"{root} holds no dense CIFTI series. For its volumes, give a NIfTI atlas."
    if has_other_kind:
        return f"{root} holds only dense CIFTI series. Give a .dlabel.nii atlas with --atlas."
    if labels:
        return f"{root} holds no functional image of {some(labels)}. Check --participant-label."
    return f"{root} holds no functional NIfTI image. Check the path and --pattern."


def _choose_space(spaces: set[str], wanted: str | None, atlas: Parcellation) -> str:
    """Take the space that was asked for, or the only one that the atlas is known to fit."""
    held = f"it holds images in these spaces: {some(sorted(spaces))}."
    if wanted:
        named = [each for each in spaces if each.casefold() == wanted.casefold()] or [
            each for each in spaces if each.casefold().startswith(f"{wanted.casefold()}_")
        ]
    else:
        named = list(spaces)
    if atlas.template:
        fitting = [each for each in named if _fits(each, atlas.template, bool(wanted))]
        if named and not fitting:
            raise FedboldError(
                f"{held} The atlas is in {atlas.template}, and is not registered to an image. "
                "Give images and an atlas in one space."
            )
        own = [each for each in fitting if each.split("_")[0] == atlas.template]
        named = own or fitting
    if len(named) != 1 or not (wanted or atlas.template or atlas.is_surface or is_adult(named[0])):
        raise FedboldError(f"{held} Name the one that the atlas is in with --space.")
    return named[0]


def _fits(space: str, template: str, is_asked_for: bool) -> bool:
    """A name such as C-PAC's `template` says nothing, so there the operator's word holds."""
    if is_adult(space) and is_adult(template):
        return True
    name = space.split("_")[0].casefold()
    return name in (template.casefold(), "unnamed") or (is_asked_for and name in _ANY_TEMPLATE)
