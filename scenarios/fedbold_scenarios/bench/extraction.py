"""Time `extract` beside a script with nilearn's masker, on images laid out as fMRIPrep's."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedbold_scenarios.bench import BenchOptions, Figure
from fedbold_scenarios.bench.processes import Shell

RUNS, VOLUMES, LONG_VOLUMES = 6, 200, 1200
VOXEL_MM = 2

_SIMULATE = """
import sys
from pathlib import Path
from fedbold_scenarios.synthetic_images import write_fmriprep

folder, runs, volumes, voxel_mm, seed = sys.argv[1:]
write_fmriprep(Path(folder), int(runs), int(volumes), int(voxel_mm), int(seed))
"""

# One pass over each image gives the means, to compare, and then the denoised series.
_NILEARN = """
from pathlib import Path
import numpy as np
from nilearn.interfaces.fmriprep import load_confounds_strategy
from nilearn.maskers import NiftiLabelsMasker
from nilearn.signal import clean

for path in map(str, sorted(Path("usual").glob("sub-*/func/*_bold.nii.gz"))):
    mask = path.replace("desc-preproc_bold", "desc-brain_mask")
    masker = NiftiLabelsMasker("usual/atlas-cubes_dseg.nii.gz", mask_img=mask, reports=False)
    means = masker.fit_transform(path)
    confounds, kept = load_confounds_strategy(path, "simple")
    series = clean(means, confounds=confounds, sample_mask=kept, standardize=None)
    np.save(f"means-{Path(path).name}.npy", means)
    np.savetxt(f"series-{Path(path).name}.tsv", series)
"""


def time_extraction(options: BenchOptions, folder: Path) -> Iterator[Figure]:
    """Time both as whole commands, then one job on a long run, and compare their means."""
    run, runs = Shell(folder), options.subjects or RUNS
    run.run(_SIMULATE, "usual", runs, VOLUMES, VOXEL_MM, options.seed)
    run.run(_SIMULATE, "long", 1, LONG_VOLUMES, VOXEL_MM, options.seed)

    def extract(name: str, images: str, out: str, *more: object) -> Figure:
        atlas = "--atlas", f"{images}/atlas-cubes_dseg.nii.gz"
        return run(name, "site-client", "extract", images, out, "participant", *atlas, *more)

    # This also compiles the bytecode, and brings the images into the system's cache for both.
    extract("", "usual", "means", "--denoise", "none", "--dummy-scans", 0)
    size = f"{runs} runs of {VOLUMES} volumes"
    yield (ours := extract(f"extract, {size}", "usual", "all"))
    yield (theirs := run("nilearn's masker, the same runs", _NILEARN))
    yield Figure("extract / the nilearn script", ours.value / theirs.value, goal=0.2)
    yield extract("extract, with --jobs 1", "usual", "one", "--jobs", 1)
    band = "--high-pass", 0.01, "--low-pass", 0.1
    yield extract("extract, with a band-pass filter", "usual", "filtered", *band)
    yield extract("extract, with nothing left to do", "usual", "all")
    yield (long := extract(f"extract, 1 run of {LONG_VOLUMES:,} volumes", "long", "lengthy"))
    assert long.peak_gb
    yield Figure("Its peak memory", long.peak_gb, "GB", goal=0.4)

    tables = sorted((folder / "means").glob("sub-*/func/*.tsv"))
    gaps = [
        np.abs(np.loadtxt(table, skiprows=1) / np.load(means) - 1).max()
        for table, means in zip(tables, sorted(folder.glob("means-*.npy")), strict=True)
    ]
    gap = float(np.max(gaps))
    yield Figure(
        "Largest relative gap to nilearn's means", gap, goal=1e-5, is_failure=not gap < 1e-5
    )
