"""Time the commands and the Python API, beside nilearn where it does the same job.

Everything heavy happens in child processes, since a child inherits its parent's peak memory.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from fedbold_common.data.folders.discovery import find_scans
from fedbold_common.data.options import ScanOptions
from fedbold_common.errors import FedboldError
from fedbold_scenarios.bench import BenchOptions, Figure, gigabytes

_PROGRAMS = {"site-client": "fedbold_client", "coordinator": "fedbold_server"}
_SUBJECTS = 140
REPEATS = 3
_LABELS = ("--labels", "../phenotypes.csv", "--label-column", "DX_GROUP", "--positive", "1")

_SIMULATE = """
import sys
from pathlib import Path
from fedbold_common.data.atlases import known_atlas
from fedbold_common.data.cohort import Atlas
from fedbold_scenarios.synthetic import SyntheticSite, write_sites

regions, *sites = sys.argv[1:]
sizes = (site.split("=") for site in sites)
atlas = known_atlas("aal") if regions == "116" else Atlas(size=int(regions))
write_sites(Path(), [SyntheticSite(name, int(n), time_points=295) for name, n in sizes], atlas)
"""

_NILEARN_SOURCE = """
import pickle
from pathlib import Path
import numpy as np
from nilearn.connectome import ConnectivityMeasure

series = [np.loadtxt(path) for path in sorted(Path("../SOURCE").glob("*.1D"))[:10]]
measure = ConnectivityMeasure(kind="tangent", vectorize=True, standardize="zscore_sample")
Path("measure.pickle").write_bytes(pickle.dumps(measure.fit(series)))
"""

# A target only applies the source's reference. Fitting its own would take several times as long.
_NILEARN = """
import pickle, sys
from pathlib import Path
import numpy as np

series = [np.loadtxt(path) for path in sorted(Path(sys.argv[1]).glob("*.1D"))]
features = pickle.loads(Path("measure.pickle").read_bytes()).transform(series)
np.savetxt("nilearn.csv", features @ np.ones(features.shape[1]))
"""

# Its small matrices make BLAS's threads a hindrance, so a user who knows that turns them off.
_ONE_THREAD = "import os; os.environ['OMP_NUM_THREADS'] = '1'"

_API = """
import fedbold

labels = {"labels": "../phenotypes.csv", "label_column": "DX_GROUP", "positive": 1}
source = fedbold.read_site("../SOURCE", **labels)
target = fedbold.read_site("../TARGET").X
fedbold.SourceFreeClassifier().fit(source.X, source.y).adapt(target).decision_function(target)
"""


@dataclass(frozen=True)
class Shell:
    """Runs programs in `folder`, from this installation or from another version's `checkout`."""

    folder: Path
    checkout: Path | None = None

    def __call__(self, name: str, *line: object) -> Figure:
        """Time a whole process, imports included, as a user waits for it."""
        seconds, peak_gb, _ = self.run(*line)
        return Figure(name, seconds, "s", peak_gb=peak_gb)

    def run(self, program: object, *arguments: object) -> tuple[float, float, str]:
        """Run one of fedbold's programs, or Python code, for its seconds, peak and output."""
        package = _PROGRAMS.get(str(program))
        code = f"from {package}.cli import main; main()" if package else str(program)
        environment = os.environ | {"FEDBOLD_HOME": str(self.folder / (package or "home"))}
        if self.checkout:
            parts = (str(self.checkout.resolve() / name) for name in ("common", "client", "server"))
            environment["PYTHONPATH"] = os.pathsep.join(parts)
        else:
            # An installed package has its bytecode, which an editable one must be free to write.
            environment.pop("PYTHONDONTWRITEBYTECODE", None)
        line = [sys.executable, "-c", code, *map(str, arguments)]
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            start = time.perf_counter()
            process = subprocess.Popen(
                line, cwd=self.folder, env=environment, stdout=output, stderr=errors
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
            output.seek(0)
            errors.seek(0)
            if process.returncode:
                raise FedboldError(f"A timed command failed, saying:\n{errors.read()[-2000:]}")
            return seconds, gigabytes(usage.ru_maxrss), output.read()


def time_commands(options: BenchOptions, folder: Path) -> Iterator[Figure]:
    """Time each command, on synthetic scans or on those in `data`."""
    subjects, target = options.subjects or _SUBJECTS, folder / "TARGET"
    if options.data:
        run = _with_real_scans(folder, options.data)
    else:
        run = _with_sites(folder, 116, SOURCE=max(subjects, 20), TARGET=subjects)
    yield run("site-client --help", "site-client", "--help")
    yield run("check", "site-client", "check", target)
    yield from _publish_a_model(run)
    yield run("pretrain", "site-client", "pretrain", "../TARGET", "--out", "e", "--home", "other")
    yield run("audit, 4 models", "site-client", "audit", "../SOURCE", *_LABELS, "--repeats", 4)
    yield run("Python API: read, fit, adapt, score", _API)

    run.run(_NILEARN_SOURCE)
    one_scan = "site-client", "predict", min(target.glob("*.1D")), "--adapted", "run0"
    # In turns, so that a busy spell slows both sides of a ratio.
    turns = [
        (
            _adapt(run, "adapt, report included", target, f"run{turn}"),
            run("nilearn's tangent features", _NILEARN, target),
            run("The same, with one BLAS thread", _ONE_THREAD + _NILEARN, target),
            run("predict, one scan", *one_scan, "--out", f"one{turn}"),
            run("import torch", "import torch"),
        )
        for turn in range(REPEATS)
    ]
    adapt, nilearn, tuned, predict, torch = (
        sorted(repeats, key=lambda figure: figure.value)[REPEATS // 2]
        for repeats in zip(*turns, strict=True)
    )
    yield from (adapt, nilearn, tuned, predict, torch)
    yield Figure("adapt / the nilearn script", adapt.value / nilearn.value, goal=0.5)
    yield Figure("adapt / that script with one BLAS thread", adapt.value / tuned.value)
    yield Figure("predict / import torch", predict.value / torch.value, goal=1.6)
    yield run("evaluate", "site-client", "evaluate", "run0", *_LABELS)


def time_large_atlas(options: BenchOptions, folder: Path) -> Iterator[Figure]:
    """Time `adapt` on a large atlas, and the version in `against` on the same files."""
    subjects, regions = options.subjects or _SUBJECTS, options.regions or 1000
    run = _with_sites(folder, regions, SOURCE=20, TARGET=subjects)
    name = f"adapt, {subjects:,} subjects x {regions:,} regions"
    _publish_a_model(run)
    yield (ours := _adapt(run, name, "../TARGET", "run"))
    assert ours.peak_gb
    yield Figure("Its peak memory", ours.peak_gb, "GB", goal=1.5)
    if options.against:
        other = replace(run, folder=folder / "other", checkout=options.against)
        other.folder.mkdir()
        _publish_a_model(other)
        yield (theirs := _adapt(other, f"{name}, the other version", "../TARGET", "run"))
        yield Figure("That adapt / the other version's", ours.value / theirs.value, goal=0.25)


def time_growth(options: BenchOptions, folder: Path) -> Iterator[Figure]:
    """Time `adapt` on a tenth of the subjects, on all, and on ten times as many."""
    subjects, regions = options.subjects or _SUBJECTS, options.regions or 116
    sizes = {"SMALL": max(subjects // 10, 5), "USUAL": subjects, "LARGE": 10 * subjects}
    run = _with_sites(folder, regions, SOURCE=20, **sizes)
    _publish_a_model(run)
    small, usual, large = (
        _adapt(run, f"adapt, {size:,} subjects x {regions:,} regions", f"../{site}", site)
        for site, size in sizes.items()
    )
    yield from (small, usual, large)
    assert usual.peak_gb and large.peak_gb
    yield Figure("Time at ten times the subjects", large.value / usual.value, goal=10)
    yield Figure("Memory at ten times the subjects", large.peak_gb / usual.peak_gb, goal=10)


def time_compare_growth(options: BenchOptions, folder: Path) -> Iterator[Figure]:
    """Time `compare` with all its methods, and again with both sites ten times as large."""
    usual = options.subjects or _SUBJECTS
    sizes = {f"{site}{n}": n for n in (usual, 10 * usual) for site in ("SOURCE", "TARGET")}
    run = _with_sites(folder, options.regions or 116, **sizes)
    for home in "AB":
        run.run("site-client", "enroll", "--name", home, "--home", home)
    for home, peer in ("AB", "BA"):
        fingerprint = run.run("site-client", "fingerprint", "--home", peer)[-1].strip()
        run.run("site-client", "pin", fingerprint, "--home", home)
    (run.folder / "A" / "policy.toml").write_text("allow_sharing = true\n")
    figures = []
    for n in (usual, 10 * usual):
        share = ("share", f"../SOURCE{n}", *_LABELS, "--to", "B", "--out", f"{n}.bundle", "--yes")
        run.run("site-client", *share, "--home", "A")
        line = ("compare", f"../TARGET{n}", "--bundle", f"{n}.bundle", "--out", n, "--home", "B")
        figures.append(run(f"compare, {n:,} subjects a site", "site-client", *line))
    yield from figures
    yield Figure("Time at ten times the subjects", figures[1].value / figures[0].value, goal=12)


def _with_sites(folder: Path, regions: int, **subjects: int) -> Shell:
    """Write synthetic sites into `folder`, and return a shell in an empty folder within it."""
    (folder / "work").mkdir()
    Shell(folder).run(_SIMULATE, regions, *(f"{name}={size}" for name, size in subjects.items()))
    return Shell(folder / "work")


def _with_real_scans(folder: Path, data: Path) -> Shell:
    """Use `data` as both sites, with arbitrary labels. A synthetic model refuses real scans."""
    for site in ("SOURCE", "TARGET"):
        (folder / site).symlink_to(data.resolve())
    ids = sorted({scan.subject for scan in find_scans(data, ScanOptions()).scans})
    rows = (f"{each},{1 + number % 2}\n" for number, each in enumerate(ids))
    (folder / "phenotypes.csv").write_text("".join(["SUB_ID,DX_GROUP\n", *rows]))
    (folder / "work").mkdir()
    return Shell(folder / "work")


def _publish_a_model(run: Shell) -> list[Figure]:
    figures = [
        run("train", "site-client", "train", "../SOURCE", *_LABELS, "--out", "m.safetensors"),
        run("coordinator init", "coordinator", "init", "--home", "C"),
        run("publish", "coordinator", "publish", "m.safetensors", "--name", "m", "--home", "C"),
    ]
    pin = "--fingerprint", run.run("coordinator", "fingerprint", "--home", "C")[-1].strip()
    return [*figures, run("trust", "site-client", "trust", "C/registry", *pin)]


def _adapt(run: Shell, name: str, data: Path | str, out: str) -> Figure:
    options = "--model", "m", "--out", out, "--prevalence", 0.5
    return run(name, "site-client", "adapt", data, *options)
