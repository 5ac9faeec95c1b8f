"""Draw the manual's pictures of a report from synthetic scans: `python docs/make_pictures.py`.

It needs the `dev` extra, and Chromium on PATH.
"""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from fedbold_client.adapting import adaptation_run, write_run
from fedbold_client.evaluation import evaluate_run
from fedbold_client.origin import Origin
from fedbold_common.data.atlases import known_atlas
from fedbold_common.data.cohort import Classes
from fedbold_common.data.options import LabelOptions
from fedbold_common.learning.adaptation import AdaptOptions, SiteKnowledge, adapt
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_scenarios.synthetic import SyntheticSite, simulate

DOCS = Path(__file__).parent
SUBJECTS = 120


def write_example(folder: Path) -> Path:
    """Adapt a model to a site with two scanners, evaluate it, and return the report's path."""
    source, target = (
        simulate(SyntheticSite(name, SUBJECTS, effect=0.1), known_atlas("aal")) for name in "AB"
    )
    source = replace(source, classes=Classes(positive="synthetic disorder", negative="control"))
    model, random = train(source, TrainingOptions(public=True)), np.random.default_rng(0)
    subjects = tuple(
        replace(each, id=f"sub-{number:03d}", mean_fd=random.lognormal(-1.8, 0.7))
        for number, each in enumerate(target.cohort.subjects, 1)
    )
    cohort, options = replace(target.cohort, subjects=subjects), AdaptOptions(prevalence=0.5)
    scanners = {each: ("North", "South")[row % 2] for row, each in enumerate(cohort.ids)}
    known = SiteKnowledge(scanners=scanners)
    origin = Origin(name="synthetic", sha256=model.sha256, card=model.card)
    result = adapt(model, cohort, options, known=known)
    write_run(folder / "run", adaptation_run(origin, cohort, result, options, known))

    rows = zip(cohort.ids, target.labels, random.integers(18, 60, SUBJECTS), strict=True)
    table = folder / "participants.csv"
    table.write_text("participant_id,ill,age\n" + "".join(f"{a},{b},{c}\n" for a, b, c in rows))
    evaluate_run(folder / "run", LabelOptions(table, "ill", "1"), ["age"])
    return folder / "run" / "report.html"


def photograph(report: Path) -> None:
    """Save the first screen, the list of subjects and one subject's view."""
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        page = browser.new_page(viewport={"width": 992, "height": 1000}, offline=True)
        page.goto(report.as_uri())

        def save(name: str, height: float) -> None:
            page.screenshot(path=DOCS / name, clip={"x": 0, "y": 0, "width": 992, "height": height})

        save(
            "report.png",
            page.evaluate("document.querySelector('.answers').getBoundingClientRect().bottom + 14"),
        )
        page.get_by_label("Decision").select_option("positive")
        page.evaluate("document.getElementById('subjects').scrollIntoView()")
        save("report-subjects.png", 440)
        page.locator("#list tbody a:visible").first.click()
        page.locator("dialog[open]").screenshot(path=DOCS / "report-subject.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        photograph(write_example(Path(scratch)))
