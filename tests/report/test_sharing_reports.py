"""The reports of `compare` and `scenario run`, in a real browser."""

import json
import shutil

from fedbold_client.home import SiteHome
from fedbold_client.sharing.comparison import CompareOptions, compare_site
from fedbold_client.sharing.export import prepare_export
from fedbold_common.data.options import LabelOptions
from fedbold_common.data.scans import read_cohort
from fedbold_scenarios.studies.report import write_report
from fedbold_scenarios.studies.runner import run_study
from fedbold_scenarios.studies.study import load_study

MARKUP = "<img src=x onerror=alert(1)>"


def test_a_comparison_opens_with_its_result(tmp_path, site_folders, make_run, open_report):
    homes = {name: tmp_path / name for name in "AB"}
    source, target = (SiteHome(home).keys.create(name).public for name, home in homes.items())
    SiteHome(homes["A"]).peers.pin(target)
    SiteHome(homes["B"]).peers.pin(source)
    (homes["A"] / "policy.toml").write_text("allow_sharing = true")
    labels = LabelOptions(site_folders / "phenotypes.csv", "DX_GROUP", "1")
    prepare_export(
        SiteHome(homes["A"]), site_folders / "A", labels, "B", tmp_path / "bundle"
    ).write()
    run = make_run(ids=read_cohort(site_folders / "B").ids)
    options = CompareOptions(run.folder, labels, methods=["jda"])
    summary = compare_site(
        SiteHome(homes["B"]), site_folders / "B", tmp_path / "bundle", tmp_path / "out", options
    )

    page = open_report(tmp_path / "out" / "report.html")
    agree = sum(region["agree"] for region in summary["agreement"].values())
    assert f"source-free run's answer for {agree} of 24" in page.inner_text(".lead")
    assert "McNemar" in page.inner_text(".verdict")
    assert page.locator("figure").count() == 2
    page.click("summary")
    assert page.locator("details tbody tr:visible").count() == 24


def test_a_study_shows_the_papers_figures_and_keeps_text_as_text(
    tmp_path, site_folders, open_report
):
    data = shutil.copytree(site_folders, tmp_path / "data")
    (data / "A").rename(data / "NYU")
    (data / "B").rename(data / "UM")
    (tmp_path / "study.toml").write_text(f"""title = "{MARKUP}"
    seeds = [0, 1]
    tasks = [{{ pairs = ["NYU", "UM"] }}]
    methods = [
        {{ name = "jda-3wd", grid = [[0.6, 0.5], [0.7, 0.6]], published = "shi-2021/jda-3wd" }},
        {{ name = "={MARKUP}", kind = "svm" }},
    ]""")
    run_study(load_study(tmp_path / "study.toml"), data, tmp_path / "out")

    page = open_report(tmp_path / "out" / "report.html")
    assert page.inner_text("h1") == MARKUP
    assert "not a diagnosis" in page.inner_text("header")
    assert "70.9" in page.locator("details tr", has_text="jda-3wd (upper bound)").inner_text()
    assert page.locator("figure").count() == 4
    assert f",'={MARKUP}," in (tmp_path / "out" / "results.csv").read_text()


def test_a_synthetic_study_says_so(tmp_path, open_report):
    (tmp_path / "study.toml").write_text("""tasks = [{ source = "A", target = "B" }]
    synthetic = [{ name = "A", subjects = 10 }, { name = "B", subjects = 10, prevalence = 1 }]
    methods = ["tca"]""")
    run_study(load_study(tmp_path / "study.toml"), None, tmp_path / "out")
    assert "Synthetic data" in open_report(tmp_path / "out" / "report.html").inner_text(".verdict")


def test_a_study_leads_with_the_means_weighted_by_size(tmp_path, open_report):
    (tmp_path / "study.toml").write_text("""compare_with = "svm"
    tasks = [{ source = "A", target = "B" }, { source = "A", target = "C" }]
    synthetic = [
        { name = "A", subjects = 20 },
        { name = "B", subjects = 40, effect = 0.4 },
        { name = "C", subjects = 10, effect = 0 },
    ]
    methods = ["svm", "tca"]""")
    run_study(load_study(tmp_path / "study.toml"), None, tmp_path / "out")
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    plain, weighted = (
        [entry[mean]["auc"]["value"] for entry in summary["methods"]]
        for mean in ("mean", "weighted_mean")
    )
    assert abs(max(plain) - max(weighted)) > 0.01

    page = open_report(tmp_path / "out" / "report.html")
    assert f"AUC, {max(weighted):.1%}" in page.inner_text(".lead")
    assert f"{100 * weighted[0]:.1f}" in page.locator("tbody tr").first.inner_text()
    difference = page.locator("table", has_text="Difference").locator("td").nth(1).inner_text()
    assert difference.startswith(f"{100 * (weighted[1] - weighted[0]):z.1f} ")
    for entry in summary["methods"]:
        entry["mean"]["auc"]["value"] = 0.5
    write_report(tmp_path / "again.html", summary, [], [])
    assert open_report(tmp_path / "again.html").get_attribute("img", "src") == page.get_attribute(
        "img", "src"
    )
