"""Small folders with the names, tables and sidecars that fMRIPrep writes."""

import json
from dataclasses import dataclass
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest

from fedbold_common.data.extraction import extract
from fedbold_common.data.options import ExtractOptions


@dataclass
class Study:
    """Each of an image's slabs along x is one region, of 32 voxels."""

    root: Path
    regions = 8
    space = "MNI152NLin2009cAsym_res-2"

    def __post_init__(self):
        self.images, self.out = self.root / "fmriprep", self.root / "out"
        self.atlas = self.root / "atlas-toy_dseg.nii.gz"
        self.save(self.atlas, self.slabs(np.arange(1, self.regions + 1)))

    @staticmethod
    def slabs(values):
        values = np.repeat(np.transpose(values), 2, axis=0)
        return np.tile(values[:, None, None], (1, 4, 4, 1)[: values.ndim + 2])

    @staticmethod
    def save(path, voxels, affine=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        affine = np.diag([2.0, 2, 2, 1]) if affine is None else affine
        nibabel.Nifti1Image(voxels.astype(np.float32), affine).to_filename(path)

    def noise(self, points=150, seed=0):
        return np.random.default_rng(seed).normal(size=(points, self.regions))

    def add(self, series=None, subject="01", space=None, suffix=".nii.gz", mask=None, **columns):
        """Write one run, and return its image. `columns` are added to its confounds."""
        series = self.noise(seed=int(subject)) if series is None else series
        voxels = 1000 + (self.slabs(series) if series.ndim == 2 else series)
        run = self.images / f"sub-{subject}/func/sub-{subject}_task-rest"
        stem, affine = f"{run}_space-{space or self.space}", columns.pop("affine", None)
        self.save(bold := Path(f"{stem}_desc-preproc_bold{suffix}"), voxels, affine)
        mask = np.ones(voxels.shape[:3]) if mask is None else mask
        self.save(Path(f"{stem}_desc-brain_mask.nii.gz"), mask, affine)
        Path(f"{stem}_desc-preproc_bold.json").write_text('{"RepetitionTime": 2.0}')
        self.add_confounds(run, voxels.shape[3], **columns)
        return bold

    @staticmethod
    def add_confounds(run, points, moved=(), flagged=0, **columns):
        random, times, table = np.random.default_rng(99), np.arange(points), {}
        motion = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
        for name in ("global_signal", "csf", "white_matter", *motion):
            base = columns.pop(name, random.normal(size=points))
            step = np.r_[np.nan, np.diff(base)]
            forms = {"": base, "_derivative1": step, "_power2": base**2}
            table |= {name + form: each for form, each in forms.items()}
            table[f"{name}_derivative1_power2"] = step**2
        table["framewise_displacement"] = np.r_[np.nan, np.where(np.isin(times, moved), 2, 0.1)[1:]]
        table["std_dvars"] = np.r_[np.nan, np.ones(points - 1)]
        masks = {"a_comp_cor_00": "CSF", "a_comp_cor_01": "combined", "a_comp_cor_02": "combined"}
        table |= {name: random.normal(size=points) for name in masks}
        table |= {f"cosine{n:02}": np.cos(np.pi * (n + 1) * (times + 0.5) / points) for n in (0, 1)}
        table |= {f"non_steady_state_outlier{n:02}": 1 * (times == n) for n in range(flagged)}
        path = Path(f"{run}_desc-confounds_timeseries.tsv")
        path.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(table | columns).to_csv(path, sep="\t", index=False, na_rep="n/a")
        fields = {name: {"Mask": mask, "Retained": True} for name, mask in masks.items()}
        fields["dropped_0"] = {"Mask": "combined", "Retained": False}
        path.with_suffix(".json").write_text(json.dumps(fields))

    def extract(self, out=None, card=None, **options):
        options = ExtractOptions(**{"atlas_image": self.atlas} | options)
        return extract(self.images, out or self.out, options, card=card)

    def series(self, **options):
        """Extract the only run into a new folder, and return its table."""
        out = self.root / f"out{len(list(self.root.iterdir()))}"
        (run,) = self.extract(out, **options)
        return pd.read_csv(out / run.file, sep="\t").to_numpy()


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


@pytest.fixture(autouse=True)
def _no_downloads(tmp_path, monkeypatch):
    """nilearn finds only what a test puts in its folder, and a download fails before it starts."""

    def refuse(*arguments, **options):
        raise ConnectionError("tests do not download")

    monkeypatch.setenv("NILEARN_DATA", str(tmp_path / "nilearn_data"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("NILEARN_SHARED_DATA", raising=False)
    monkeypatch.setattr("requests.Session.send", refuse)
