"""A run's report, in a real browser."""

import re

import numpy as np
import pytest

from fedbold_client.evaluation import evaluate_run
from fedbold_client.report import glass_brain, write_run_report
from fedbold_common.data.atlases import known_atlas, region_centroids
from fedbold_common.data.cohort import Atlas, Classes, Exclusion
from fedbold_common.models.card import Contributor, Validation
from fedbold_common.privacy.accounting import PrivacyTerms

MARKUP = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(2)>',
    "=HYPERLINK(A1)&amp;",
    "{{ 7 * 7 }} $\\frac$",
    "</td></table><h1>x",
]


def verdict(page):
    return page.locator(".verdict h3").first.inner_text()


def chart_titles(page):
    return set(page.locator("figure h3").all_inner_texts())


def test_a_report_before_and_after_evaluation(make_run, open_report):
    terms = PrivacyTerms(epsilon=8, delta=1e-5)
    run = make_run(card={"privacy": terms}, notice="The last check was 120 days ago.")
    page = open_report(write_run_report(run.folder))
    assert verdict(page) == "Not validated"
    text = page.inner_text("body")
    for words in (
        "research tool, not a diagnosis",
        "epsilon 8",
        "AUC 0.88",
        "120 days ago",
        "f" * 64,
    ):
        assert words in text
    assert f"{(run.table['decision'] == 'positive').sum()} positive" in page.inner_text(".lead")
    before = chart_titles(page)
    # A linear head's loss tells nothing, and neither do regions that are nearly tied.
    assert before == {"Decisions", "Scores before and after", "Map of the subjects"}
    assert "Unknown without diagnoses" in page.inner_text("#confounds")

    found = evaluate_run(run.folder, run.write_table(AGE=np.arange(80) // 2), ["AGE"])
    page.reload()
    assert verdict(page) == "Checked at this site: better than chance"
    assert f"the AUC is {found['auc']:.2f}" in page.inner_text(".verdict")
    assert "too little is known of motion" in page.inner_text("#confounds h3")
    assert chart_titles(page) - before == {"ROC curve", "Calibration", "Accuracy against coverage"}


def test_only_regions_that_stand_out_are_named(make_run, open_report):
    run = make_run(weights=[9, 7, *np.linspace(1.3, 0.7, 114)])
    page = open_report(write_run_report(run.folder))
    names = page.locator(".ranking span:first-child").all_inner_texts()
    assert names == list(known_atlas("aal").regions[:2])
    assert "Left hemisphere" in chart_titles(page)


def test_users_text_stays_text(make_run, open_report):
    card = {
        "atlas": Atlas(size=5, name=MARKUP[0], regions=tuple(MARKUP)),
        "classes": Classes(positive=MARKUP[1], negative=MARKUP[2]),
        "sites": (Contributor(name=MARKUP[4]),),
    }
    exclusions = (Exclusion(MARKUP[0], MARKUP[1]),)
    run = make_run(
        ids=MARKUP,
        card=card,
        exclusions=exclusions,
        warnings=tuple(MARKUP),
        weights=[1, 1, 9, 1, 1],
    )
    diagnoses = [MARKUP[2], MARKUP[0], MARKUP[2], MARKUP[0], MARKUP[2]]
    options = run.write_table(diagnoses, MARKUP[0], **{MARKUP[1]: diagnoses[::-1]})
    evaluate_run(run.folder, options, [MARKUP[1]])

    page = open_report(run.folder / "report.html")
    assert page.locator("main script, img:not([src^='data:'])").count() == 0
    assert page.locator("h1").count() == 1
    assert set(page.locator("#list td:first-child").all_inner_texts()) == set(MARKUP)
    assert page.locator(".ranking span:first-child").all_inner_texts() == MARKUP[2:3]
    assert f"“{MARKUP[1]}”" in page.inner_text("main")
    assert "no glass brain" in page.inner_text("main")
    for subject in MARKUP:
        page.get_by_label("Find").fill(subject)
        page.keyboard.press("Enter")
        assert page.inner_text("dialog[open] h3").startswith(f"{subject}: ")
        page.keyboard.press("Escape")


@pytest.mark.parametrize(
    ("figures", "heading", "words"),
    [
        (
            {"auc": 0.71},
            " at this site",
            "Before adaptation, the model's AUC was 0.71 on about 300",
        ),
        (
            {"auc": 0.71, "auc_interval": (0.6, 0.8), "motion_removed": True},
            " at this site",
            "motion removed, the model's AUC was 0.71 (0.60 to 0.80) on about 300 subjects of 2",
        ),
        ({}, " at this site", "AUC was lost in the noise"),
        ({"auc": 0.99, "independent": False}, "", "records no validation"),
    ],
)
def test_validation_elsewhere_is_no_validation_here(make_run, open_report, figures, heading, words):
    validation = Validation(
        **figures,
        subjects=300,
        sites=(Contributor(name="A"), Contributor(name="B")),
        privacy=PrivacyTerms(epsilon=1, delta=1e-5),
    )
    run = make_run(size=1, kind="predict", card={"validation": validation})
    page = open_report(write_run_report(run.folder))
    assert verdict(page) == "Not validated" + heading
    assert words in page.inner_text(".verdict")


@pytest.mark.parametrize(
    ("size", "separation", "heading"),
    [(80, 0, "not shown to beat chance"), (10, 9, "Not validated: too few labels")],
)
def test_weak_evidence_is_called_weak(make_run, size, separation, heading):
    run = make_run(size, separation, kind="predict")
    evaluate_run(run.folder, run.write_table())
    assert heading in (run.folder / "report.html").read_text()


@pytest.mark.parametrize(("direction", "view"), glass_brain.VIEWS.items())
def test_the_outlines_hug_the_atlas(direction, view):
    paths = " ".join(re.findall(r' d="(.*?)"', glass_brain.outline_file(direction).read_text()))
    outline = np.array(re.findall(r"-?[\d.]+", paths), float).reshape(-1, 2)
    centroids = view.project(region_centroids(known_atlas("aal")))
    margins = np.r_[centroids.min(0) - outline.min(0), outline.max(0) - centroids.max(0)]
    assert ((margins > 0) & (margins < 35)).all()
