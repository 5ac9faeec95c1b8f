"""Fixtures that every test folder may use."""

import csv
import os
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import settings

from fedbold_common.data.atlases import known_atlas
from fedbold_common.data.cohort import Atlas
from fedbold_scenarios.synthetic import SyntheticSite, write_sites

# Tests run side by side, so each process keeps to one thread.
os.environ.update(OMP_NUM_THREADS="1", FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDBOLD_HOME", str(tmp_path / "default-home"))


@pytest.fixture(scope="session")
def shared():
    """Real data that is kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "abide").is_dir():
        pytest.skip("the real ABIDE scans and tool samples are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def small_atlas():
    return Atlas(size=16, name="synthetic", regions=tuple(str(n) for n in range(1, 17)))


@pytest.fixture(scope="session")
def site_folders(tmp_path_factory, small_atlas):
    """Read-only synthetic sites A to D, with `phenotypes.csv` (`DX_GROUP` 1 is positive)."""
    folder = tmp_path_factory.mktemp("sites")
    sites = [SyntheticSite(name, subjects=24, time_points=100, effect=0.6) for name in "ABCD"]
    write_sites(folder, sites, small_atlas)
    return folder


@pytest.fixture
def abide_mirror(tmp_path, monkeypatch):
    """A stand-in for ABIDE's host on loopback. Yields the paths that it is asked for."""
    samples = [
        SyntheticSite(name, subjects=6, time_points=80) for name in ("NYU", "UM_1", "UM_2", "USM")
    ]
    write_sites(tmp_path / "made", samples, known_atlas("aal"))
    scans = tmp_path / "host/Outputs/dparsf/filt_global/rois_aal"
    scans.mkdir(parents=True)
    for scan in (tmp_path / "made").glob("*/*.1D"):
        scan.rename(scans / scan.name)
    _, *rows = csv.reader((tmp_path / "made/phenotypes.csv").read_text().splitlines())
    lines = [
        f"{n},{number},{site},{site}_{number},{dx},{10 + n},{1 + n % 4 // 3},{0.05 + n % 5 / 20}"
        for n, (number, site, dx) in enumerate(rows)
    ]
    header = ",SUB_ID,SITE_ID,FILE_ID,DX_GROUP,AGE_AT_SCAN,SEX,func_mean_fd"
    table = "\n".join([header, *lines, "99,1,NYU,no_filename,1,64,1,"])
    (tmp_path / "host/Phenotypic_V1_0b_preprocessed1.csv").write_text(table)
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(Handler, directory=tmp_path / "host")
    ) as host:
        threading.Thread(target=host.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("FEDBOLD_ABIDE_URL", f"http://127.0.0.1:{host.server_port}")
        monkeypatch.setenv("NILEARN_DATA", str(tmp_path / "nilearn"))
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("NILEARN_SHARED_DATA", raising=False)
        yield asked
        host.shutdown()


@pytest.fixture(scope="session")
def command():
    """Run an installed program as a user would. `fails=True` expects one message, no traceback."""

    def run(program, *arguments, fails=False, **options):
        line = [Path(sys.executable).with_name(program), *map(str, arguments)]
        done = subprocess.run(line, capture_output=True, text=True, timeout=600, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert (done.returncode != 0) == fails, done.stdout + done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if executable is None:
        pytest.skip("Chromium is not on PATH, so reports cannot be opened in a browser")
    offline = [
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=offline)


@pytest.fixture
def open_report(browser):
    """Open a report. The test fails if it asks for any other file or logs anything."""
    context, faults = browser.new_context(offline=True), []

    def open_page(path):
        page, own = context.new_page(), ("data:", path.as_uri())
        page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(str(fault)))
        page.goto(path.as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield open_page
    context.close()
    assert faults == []
