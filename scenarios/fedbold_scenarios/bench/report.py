"""How long a large run's report takes to write, and to open in Chromium."""

import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from fedbold_client.adapting import adaptation_run
from fedbold_client.origin import Origin
from fedbold_client.report import write_report
from fedbold_client.run_folder import REPORT
from fedbold_common.data.atlases import known_atlas
from fedbold_common.errors import FedboldError
from fedbold_common.learning.adaptation import AdaptOptions, SiteKnowledge, adapt
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_scenarios.bench import BenchOptions, Figure
from fedbold_scenarios.synthetic import SyntheticSite, simulate

_RUNS = 3
# The sandbox cannot start as root, and the browser opens only the page that is written here.
_FLAGS = (
    "--headless",
    "--no-sandbox",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1280,800",
)


def time_report(options: BenchOptions, folder: Path) -> Iterator[Figure]:
    """Opening is timed as a whole process, which starts the browser and draws the first screen."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        raise FedboldError("The part `report` opens a page in Chromium. Put `chromium` on PATH.")
    size, adapting = options.subjects or 1400, AdaptOptions(prevalence=0.5)
    source, target = (
        simulate(SyntheticSite(name, subjects, time_points=100), known_atlas("aal"), options.seed)
        for name, subjects in (("source", 60), ("target", size))
    )
    model = train(source, TrainingOptions(private=False))
    origin = Origin(name="synthetic", sha256=model.sha256, card=model.card)
    result = adapt(model, target.cohort, adapting)
    run = adaptation_run(origin, target.cohort, result, adapting, SiteKnowledge())

    start = time.perf_counter()
    write_report(folder, run)
    seconds, megabytes = time.perf_counter() - start, (folder / REPORT).stat().st_size / 1e6
    yield Figure(f"Write a report of {size:,} subjects", seconds, "s", note=f"{megabytes:.1f} MB")

    (empty := folder / "empty.html").write_text("<!doctype html>")
    times = [[_open(browser, page) for page in (empty, folder / REPORT)] for _ in range(_RUNS)]
    starting, opening = map(statistics.median, zip(*times, strict=True))
    note = f"median of {_RUNS}, less {starting:.1f} s to start the browser on an empty page"
    yield Figure("Open it in Chromium", opening - starting, "s", goal=2, note=note)


def _open(browser: str, page: Path) -> float:
    own = f"--user-data-dir={page.with_name('profile')}", f"--screenshot={page.with_suffix('.png')}"
    start = time.perf_counter()
    subprocess.run([browser, *_FLAGS, *own, page.as_uri()], check=True, capture_output=True)
    return time.perf_counter() - start
