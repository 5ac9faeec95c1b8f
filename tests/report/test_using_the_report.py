"""What a reader does with a report: find, open and print a subject, on any screen."""

import html
import io
import re

import numpy as np
import pytest
from matplotlib.image import imread

from fedbold_client.evaluation import evaluate_run
from fedbold_client.report import write_run_report
from fedbold_client.report.charts import _bin_edges
from fedbold_client.run_folder import ScannerSummary, Thresholds
from fedbold_common.data.cohort import Classes, Exclusion

AUTISM = {"classes": Classes(positive="autism", negative="control")}
SCANNERS = np.repeat(["Prisma", "Trio"], 40)


def two_scanners(**fields):
    return tuple(ScannerSummary(name=name, subjects=40, **fields) for name in ("Prisma", "Trio"))


@pytest.fixture
def run(make_run):
    """Two scanners, with ids wherever a page can hold them."""
    motion = np.random.default_rng(3).uniform(0.05, 0.3, 80)
    motion[[3, 41]] = 0.9
    made = make_run(
        card=AUTISM,
        columns={"scanner": SCANNERS, "mean_fd": motion, "unusual": np.arange(80) == 7},
        scanners=two_scanners(prevalence=0.5, cut=0),
        exclusions=(Exclusion("sub-0059998", "sub-0059998.1D is empty"),),
        warnings=tuple(f"sub-005000{n} has a flat region." for n in range(6)),
    )
    made.found = evaluate_run(made.folder, made.write_table(["", *(2 - made.labels[1:])]))
    made.ids = np.array(made.table["subject"])
    made.by_score = made.ids[np.argsort(-made.score)].tolist()
    return made


@pytest.fixture
def page(run, open_report):
    return open_report(run.folder / "report.html")


def listed(page):
    return page.locator("#list tbody tr:visible a").all_inner_texts()


def opened(page):
    return [text.split(":")[0] for text in page.locator("dialog:visible h3").all_inner_texts()]


def printed_ids(page):
    page.emulate_media(media="print")
    ids = set(re.findall(r"sub-\d+", page.inner_text("body")))
    page.emulate_media(media="null")
    return ids


def test_the_first_screen_answers_three_questions_with_one_figure_each(run, page):
    page.set_viewport_size({"width": 1280, "height": 720})
    box = page.locator(".answers").bounding_box()
    assert box["y"] + box["height"] <= 720
    detects, accuracy, confounds = page.locator(".answers section").all_inner_texts()
    assert "“autism”, as against “control”" in detects
    for group in run.found["covariates"]["scanner"]["subgroups"]:
        assert f"{group['auc']:.2f} at {group['group']}" in accuracy
    assert "No sign that either does" in confounds and "No other confound was checked" in confounds
    figure = f"{run.found['covariates']['mean_fd']['correlation']:z.2f}"
    assert re.findall(
        r"correlat\w+ (?:with the score is )?(-?\d\.\d\d)", page.inner_text("main")
    ) == [figure]
    assert "positive from a probability of 60%, negative up to 40%" in page.inner_text("figcaption")


def test_a_scanner_where_the_model_fails_is_a_doubt(make_run):
    scanners = two_scanners(prevalence=0.5)
    run = make_run(kind="predict", columns={"scanner": SCANNERS}, scanners=scanners)
    labels = np.r_[run.labels[:40], np.arange(40) // 2 % 2]
    evaluate_run(run.folder, run.write_table(2 - labels))
    text = (run.folder / "report.html").read_text()
    assert "better than chance, with doubts" in text
    assert "At Trio it is not shown to beat chance" in text


def test_motion_under_its_own_name_is_still_motion(make_run):
    motion = np.random.default_rng(3).uniform(0.05, 0.3, 80)
    run = make_run(kind="predict", columns={"mean_fd": motion})
    evaluate_run(run.folder, run.write_table(FD=motion), ["FD"])
    text = (run.folder / "report.html").read_text()
    assert "With head motion regressed out" in text and "No other confound was checked" in text


def test_each_scanner_shows_the_thresholds_that_decide_there(make_run, open_report):
    thresholds = Thresholds(prediction=0.75, alpha=0.75, beta=0.4)
    scanners = (
        ScannerSummary(name="Prisma", subjects=40, controls=20, cut=1.25),
        ScannerSummary(name="Trio", subjects=40, prevalence=0.5, cut=0, thresholds=thresholds),
    )
    run = make_run(
        kind="predict", columns={"scanner": SCANNERS}, scanners=scanners, thresholds=None
    )
    first, second = open_report(write_run_report(run.folder)).locator("figure").all_inner_texts()
    assert "at Prisma" in first and "positive above a score of 1.25" in first
    assert "at Trio" in second and "from a probability of 75%, negative up to 40%" in second


def test_a_model_that_decides_for_nobody_shows_no_threshold(make_run):
    run = make_run(
        kind="predict", columns={"decision": ["defer"] * 80, "reason": ["unproven"] * 80}
    )
    assert "positive from" not in write_run_report(run.folder).read_text()


@pytest.mark.parametrize("seed", range(5))
def test_no_bar_straddles_a_threshold(seed):
    random = np.random.default_rng(seed)
    values, cuts = random.random(50), [random.uniform(0.1, 0.4), random.uniform(0.5, 0.9)]
    edges = _bin_edges(values, cuts, 0.2)
    assert edges[0] < values.min() and values.max() < edges[-1] and len(edges) < 35
    assert all(np.isclose(edges, cut).any() for cut in cuts)


def test_by_mouse_a_subject_is_filtered_sorted_and_opened(run, page):
    assert listed(page) == run.by_score
    page.get_by_label("Scanner").select_option("Trio")
    page.get_by_label("Decision").select_option("positive")
    wanted = run.ids[(SCANNERS == "Trio") & (run.table["decision"] == "positive")].tolist()
    page.get_by_role("button", name="Subject").click()
    assert listed(page) == wanted
    assert page.get_by_role("status").inner_text() == f"{len(wanted)} of 80 subjects."
    page.get_by_role("button", name="Score").click()
    page.get_by_role("button", name="Score").click()
    rising = listed(page)
    assert rising == [each for each in run.by_score[::-1] if each in wanted]

    page.locator("#list tbody tr:visible td:last-child").first.click()
    view = page.locator("dialog:visible")
    assert view.locator("h3").inner_text() == f"{rising[0]}: positive for “autism”"
    assert "not a diagnosis" in view.inner_text()
    assert re.search(r"6\d(\.\d)?% of being positive, assuming that 50%", view.inner_text())
    assert view.get_by_role("link", name="Previous").is_disabled()
    view.get_by_role("link", name="Next").click()
    assert opened(page) == rising[1:2]
    view.get_by_role("link", name="Close").click()
    assert opened(page) == []


def test_by_keyboard_a_subject_is_found_opened_and_left(run, page):
    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return page.evaluate("document.activeElement.textContent")

    press("Tab", "Enter", "Tab")
    page.keyboard.type("SUB-005004")
    wanted = [each for each in run.by_score if each.startswith("sub-005004")]
    assert listed(page) == wanted
    assert wanted[0] in (press("Tab") for _ in range(16))
    press("Enter")
    assert opened(page) == wanted[:1]
    assert press("Tab", "Tab", "Enter", "Enter") == "Next" and opened(page) == wanted[2:3]
    press("ArrowLeft")
    assert press("Escape") == wanted[1] and opened(page) == []


def test_high_motion_is_marked(run, page):
    page.get_by_label("Motion").select_option("high")
    assert sorted(listed(page)) == run.ids[[3, 41]].tolist()
    marked = page.locator("dialog:has(.motion) h3").all_text_contents()
    assert sorted(text.split(":")[0] for text in marked) == run.ids[[3, 41]].tolist()


def test_paper_gets_one_subject_or_a_summary_with_no_ids(run, page):
    assert printed_ids(page) == set()
    page.emulate_media(media="print")
    assert "better than chance" in page.inner_text("body")
    assert "leaves out 6 warnings" in page.inner_text("body")
    page.emulate_media(media="null")
    page.get_by_label("Include ids in print").check()
    assert printed_ids(page) == {*run.ids, "sub-0059998"}

    page.get_by_role("link", name=run.ids[5]).click()
    assert printed_ids(page) == {run.ids[5]}
    assert len(re.findall(rb"/Type /Page\b", page.pdf())) == 1


@pytest.mark.parametrize("others", [(), (Exclusion("sub-0059998", "It is empty."),)])
def test_a_lone_subject_is_shown_at_once_and_printed_with_nobody_else(
    make_run, open_report, others
):
    run = make_run(size=1, kind="predict", card=AUTISM, exclusions=others)
    page = open_report(write_run_report(run.folder))
    assert page.inner_text(".subject h3") == "sub-0050000: negative for “autism”"
    assert printed_ids(page) == (set() if others else {"sub-0050000"})


def test_the_page_reads_and_prints_without_its_script(run, browser):
    with browser.new_context(offline=True, java_script_enabled=False) as context:
        page = context.new_page()
        page.goto((run.folder / "report.html").as_uri())
        assert listed(page) == run.by_score and not page.locator("#filters").is_visible()
        assert printed_ids(page) == set()
        page.get_by_role("link", name=run.by_score[0]).click()
        page.locator("dialog:visible").get_by_text("Next").click()
        assert opened(page) == run.by_score[1:2] and printed_ids(page) == {run.by_score[1]}
        page.locator("dialog:visible").get_by_text("Close").click()
        assert opened(page) == []


def test_a_notebooks_frame_opens_a_subject(run, open_report, tmp_path):
    source = html.escape((run.folder / "report.html").read_text())
    notebook = tmp_path / "notebook.html"
    notebook.write_text(
        f'<meta charset="utf-8"><iframe srcdoc="{source}" width="900" height="700">'
    )
    frame = open_report(notebook).frame_locator("iframe")
    frame.get_by_role("link", name="Subjects").click()
    frame.get_by_role("link", name=run.by_score[0]).click()
    assert opened(frame) == run.by_score[:1]


def test_the_policy_allows_no_request_and_no_other_script(run, browser):
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto((run.folder / "report.html").as_uri())
        refused = page.evaluate("""() => new Promise(done => {
            const refused = [];
            addEventListener("securitypolicyviolation", event =>
                refused.push(event.effectiveDirective) == 3 && done(refused));
            fetch("summary.json").catch(() => {});
            new Image().src = "picture.png";
            document.body.append(Object.assign(document.createElement("script"), {text: "1"}));
            setTimeout(done, 10000, refused);
        })""")
    assert sorted(refused) == ["connect-src", "img-src", "script-src-elem"]


def test_a_phone_hides_no_column(page):
    page.set_viewport_size({"width": 390, "height": 844})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    beyond = "cells => cells.filter(cell => cell.getBoundingClientRect().right > 390).length"
    assert page.locator("td, th").evaluate_all(beyond) == 0
    first = page.locator("#list tbody tr").first.locator("td:visible")
    shown = first.evaluate_all("cells => cells.map(cell => cell.dataset.label)")
    assert {"Subject", "Scanner", "Decision", "Probability", "Score"} <= set(shown)


@pytest.mark.parametrize(("scheme", "paper"), [("light", 1), ("dark", 0.1)])
def test_charts_and_text_stand_out_from_the_paper(page, scheme, paper):
    page.emulate_media(color_scheme=scheme)
    for part in ("h1", ".verdict p", "img[alt='ROC curve']"):
        grey = imread(io.BytesIO(page.locator(part).first.screenshot()))[..., :3].mean(axis=2)
        # The left margin of a chart holds only its axis's text.
        grey = grey[:, : grey.shape[1] // 10]
        assert np.median(grey) == pytest.approx(paper, abs=0.06)
        assert np.abs(grey - paper).max() > 0.55
