"""Each subject's view and the verdict's confounds, in a real browser."""

from dataclasses import replace

import numpy as np
import pytest

from fedbold_client.adapting import adaptation_run, write_run
from fedbold_client.evaluation import evaluate_run
from fedbold_client.predictions import CONTRIBUTIONS, read_predictions
from fedbold_client.report import render_report, write_run_report
from fedbold_client.run_folder import Origin, Run
from fedbold_common.data.atlases import known_atlas
from fedbold_common.learning.adaptation import AdaptOptions, SiteKnowledge, adapt
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_scenarios.synthetic import SyntheticSite, simulate

MARKUP = "</h3><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def adapted():
    source, target = (
        simulate(SyntheticSite(name, 20, time_points=60), known_atlas("aal")) for name in "AB"
    )
    subjects = [replace(s, mean_fd=0.05 + n / 100) for n, s in enumerate(target.cohort.subjects)]
    subjects[4] = replace(subjects[4], id=MARKUP)
    cohort = replace(target.cohort, subjects=tuple(subjects))
    model = train(source, TrainingOptions(private=False))
    return Origin(name="asd", sha256=model.sha256, card=model.card), cohort, adapt(model, cohort)


def test_a_link_opens_one_subjects_view(adapted, tmp_path, open_report):
    write_run(tmp_path / "run", adaptation_run(*adapted, AdaptOptions(), SiteKnowledge()))
    answers, page = adapted[2].predictions, open_report(tmp_path / "run" / "report.html")
    assert "calls nobody positive or negative" in page.inner_text(".lead")
    assert "does not say which condition" in page.inner_text(".answers")
    assert page.locator(".subject:visible").count() == 0

    page.get_by_role("link", name=MARKUP).click()
    view = page.locator(".subject:visible")
    assert view.locator("h3").inner_text() == f"{MARKUP}: deferred, no answer on class “1”"
    for words in (
        f"above {answers.percentile[4]:.0f}%",
        f"from {answers.score_low[4]:z.2f} to {answers.score_high[4]:z.2f}",
        "0.09 mm mean displacement; more than 22%",
        "Nothing is known of the cohort",
    ):
        assert words in view.inner_text()
    *parts, score = map(float, view.locator("td:last-child").all_inner_texts())
    assert sum(parts) == pytest.approx(score) == round(answers.score[4], 2)
    largest = answers.network_pairs[
        np.abs(answers.contributions[4, :-1] * answers.stable[4]).argmax()
    ]
    assert all(name in view.locator("td").first.inner_text() for name in largest)
    assert view.locator("svg > path").count() == min(answers.stable[4].sum(), 6) > 0
    _, *columns = read_predictions(tmp_path / "run", CONTRIBUTIONS).values()
    assert np.sum(columns, axis=0) == pytest.approx(answers.score)

    page.set_viewport_size({"width": 360, "height": 740})
    assert view.evaluate("view => view.scrollWidth <= view.clientWidth")
    view.get_by_role("link", name="Close").click()
    assert page.locator(".subject:visible").count() == 0


def test_a_view_says_so_when_no_connection_holds(adapted):
    origin, cohort, result = adapted
    answers = replace(result.predictions, stable=np.zeros_like(result.predictions.stable))
    run = adaptation_run(
        origin, cohort, replace(result, predictions=answers), AdaptOptions(), SiteKnowledge()
    )
    assert set(run.table.stable_connections) == {"none"}
    page = render_report(run)
    assert page.count("No connection holds") == len(cohort) and 'class="parts"' not in page


def test_a_run_loads_as_it_was_in_memory(adapted, tmp_path):
    run = adaptation_run(*adapted, AdaptOptions(), SiteKnowledge())
    run.save(tmp_path)
    loaded = Run.load(tmp_path)
    assert (loaded.summary, loaded.details) == (run.summary, run.details)
    np.testing.assert_equal(vars(loaded.table), vars(run.table))
    np.testing.assert_equal(loaded.contributions, run.contributions)
    bodies = [render_report(each).partition("<footer")[0] for each in (run, loaded)]
    assert bodies[0] == bodies[1]


def test_a_thousand_subjects_make_a_small_page(adapted, tmp_path, open_report):
    origin, cohort, result = adapted
    rows = np.arange(1000) % len(cohort)
    subjects = tuple(replace(cohort.subjects[row], id=f"s{n}") for n, row in enumerate(rows))
    arrays = {k: v[rows] for k, v in vars(result.predictions).items() if isinstance(v, np.ndarray)}
    answers = replace(result.predictions, subjects=[each.id for each in subjects], **arrays)
    result = replace(
        result, predictions=answers, source_probability=result.source_probability[rows]
    )
    cohort = replace(cohort, subjects=subjects)
    write_run(
        tmp_path / "run", adaptation_run(origin, cohort, result, AdaptOptions(), SiteKnowledge())
    )
    assert (tmp_path / "run" / "report.html").stat().st_size < 3.5e6
    page = open_report(tmp_path / "run" / "report.html")
    page.evaluate("location.hash = 'subject-999'")
    assert page.inner_text("dialog[open] h3").startswith("s999: deferred")


@pytest.mark.parametrize(
    ("noise", "tone", "heading"),
    [(1.1, "bad", "with doubts. The score follows head motion"), (3.5, "caution", "with doubts")],
)
def test_a_score_that_follows_motion_is_doubted(make_run, open_report, noise, tone, heading):
    score = make_run(kind="predict").score
    motion = 5 + score + noise * np.random.default_rng(1).normal(size=80)
    run = make_run(kind="predict", columns={"mean_fd": motion})
    page = open_report(write_run_report(run.folder))
    assert "with head motion, so it may be measuring that" in page.inner_text("#confounds")
    evaluate_run(run.folder, run.write_table())
    page.reload()
    assert page.inner_text(f".verdict.{tone} h3").endswith(f"better than chance, {heading}")


def test_so_is_one_that_follows_any_covariate(make_run):
    run = make_run(kind="predict")
    evaluate_run(run.folder, run.write_table(AGE=run.score - 2 * run.labels), ["AGE"])
    assert "--adjust motion,AGE removes it" in (run.folder / "report.html").read_text()
