"""The output folder: a BIDS derivative that any number of jobs can add runs to.

Every file appears whole. A run's table is written last, so a run is finished once that exists.
"""

import csv
import io
import re
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from fedbold_common import files
from fedbold_common.data.cells import decoding
from fedbold_common.data.extraction.images import FunctionalImage, is_adult
from fedbold_common.data.extraction.means import Parcellation
from fedbold_common.data.extraction.settings import Settings
from fedbold_common.data.folders.names import atlas_image_name
from fedbold_common.data.formats.sidecars import read_fields
from fedbold_common.data.messages import about
from fedbold_common.errors import FedboldError

_DESCRIPTION = "dataset_description.json"
_COUNTS = ("NumberOfVolumes", "NumberOfEmptyRegions", "NumberOfCensoredVolumes", "DummyScans")
# BIDS has no rule yet for region time series, nor for an atlas outside a template's folder.
_IGNORED = b"*_timeseries.tsv\n*_timeseries.json\natlas-*\n"


class Derivative:
    """Nothing is written before a run has succeeded, so a mistaken command leaves no folder."""

    def __init__(self, folder: Path, source: Path, atlas: Parcellation, settings: Settings) -> None:
        self._folder, self._source, self._atlas, self._settings = folder, source, atlas, settings
        self._is_started = False
        self._require_same_settings()

    def name_of(self, image: FunctionalImage) -> Path:
        name = image.name
        entities = [f"{key}-{value}" if key else value for key, value in name.entities.items()]
        parts = [name.subject, *(each for each in entities if each != "desc-preproc")]
        folder = image.path.parent.relative_to(self._source) if self._source.is_dir() else Path()
        if name.is_bids and image.path.parent.name == "func":
            # One place for a run, whichever of the folders above it a job was given.
            session = name.entities.get("ses")
            place = Path(name.subject, f"ses-{session}" if session else "", "func")
            folder = place if len(folder.parts) < len(place.parts) else folder
        return folder / ("_".join(parts) + f"_seg-{self._atlas.name}_timeseries.tsv")

    def finished(self, image: FunctionalImage, fingerprint: str) -> dict[str, Any] | None:
        """Return the sidecar of a run that is already there, or else None."""
        table = self._folder / self.name_of(image)
        if not (table.exists() and table.with_suffix(".json").exists()):
            return None
        with about(table.with_suffix(".json")):
            sidecar = read_fields(table.with_suffix(".json"))
        if sidecar.get("SourceFingerprint") != fingerprint or not sidecar.keys() >= set(_COUNTS):
            raise FedboldError(
                f"{table} was made from other files of this name. Delete it, or choose another "
                "output folder."
            )
        return sidecar

    def write(
        self, image: FunctionalImage, series: np.ndarray, sidecar: dict[str, Any], fingerprint: str
    ) -> None:
        self._start()
        table = self._folder / self.name_of(image)
        rows = (["n/a" if x != x else f"{x:.9g}" for x in row] for row in series.tolist())
        files.write_json(table.with_suffix(".json"), sidecar | {"SourceFingerprint": fingerprint})
        _write_table(table, map(_as_text, self._atlas.regions.values()), rows)

    def _require_same_settings(self) -> None:
        path = self._folder / _DESCRIPTION
        # Listed first: another job writes the description before any other visible file.
        is_used = self._folder.is_file() or any(self._folder.glob("[!.]*"))
        if not is_used:
            return
        with about(path), decoding("a dataset's description", "Choose another output folder."):
            maker = read_fields(path).get("GeneratedBy", [{}])[0] if path.is_file() else {}
            stored = maker.get("Settings") if maker.get("Name") == "fedbold" else None
        if stored is None:
            raise FedboldError(
                f"{self._folder} already exists, and is not a folder that `extract` can add to. "
                "Choose another output folder, or move it away."
            )
        theirs, ours = dict(Settings.from_fields(stored, str(path))), dict(self._settings)
        if changed := [key for key in ours if ours[key] != theirs[key]]:
            differences = "; ".join(
                f"--{key.replace('_', '-')} is {_shown(theirs[key])} there and "
                f"{_shown(ours[key])} here"
                for key in changed
            )
            raise FedboldError(
                f"{self._folder} was extracted with other settings: {differences}. Give the same "
                "options, or choose another output folder."
            )

    def _start(self) -> None:
        """Write what the runs share. Of two jobs with different settings, only one gets past."""
        if self._is_started:
            return
        folder = files.private_folder(self._folder)
        with FileLock(folder / ".lock", mode=files.OWNER_ONLY):
            self._require_same_settings()
            if not (folder / _DESCRIPTION).exists():
                files.write_bytes(folder / ".bidsignore", _IGNORED)
                files.write_json(folder / _DESCRIPTION, self._description())
            if is_adult(self._atlas.template or self._settings.space):
                self._write_atlas(folder / atlas_image_name(self._atlas.name))
        self._is_started = True

    def _description(self) -> dict[str, Any]:
        maker = {
            "Name": "fedbold",
            "Version": version("fedbold"),
            "Description": f"Region means, with {self._settings.preprocessing}",
            "Settings": self._settings.model_dump(mode="json"),
        }
        return {
            "Name": f"Region time series in the atlas {self._atlas.name}",
            "BIDSVersion": "1.10.0",
            "DatasetType": "derivative",
            "GeneratedBy": [maker],
        }

    def _write_atlas(self, path: Path) -> None:
        """Leave the atlas with the series, so that they can be mapped onto a model's."""
        if path.exists() or not (content := self._atlas.as_nifti()):
            return
        if any(name != str(code) for code, name in self._atlas.regions.items()):
            rows = ([str(code), _as_text(name)] for code, name in self._atlas.regions.items())
            _write_table(path.with_suffix("").with_suffix(".tsv"), ["index", "name"], rows)
        files.write_bytes(path, content)


def _shown(value: object) -> str:
    return "not set" if value is None or value is False else "set" if value is True else str(value)


def _as_text(name: str) -> str:
    """The apostrophe keeps a spreadsheet from running a name. Names match without punctuation."""
    return re.sub(r"^(?=[=+\-@])", "'", name)


def _write_table(path: Path, header: Iterable[str], rows: Iterable[list[str]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerow(header)
    writer.writerows(rows)
    files.write_bytes(path, text.getvalue().encode())
