"""One study can ask several questions of the same scans, and hold sites that never meet."""

import statistics

import pytest

from fedbold_common.data.cohort import Atlas
from fedbold_common.errors import FedboldError
from fedbold_scenarios.studies import source_free
from fedbold_scenarios.studies.sites import StudySite, StudySites
from fedbold_scenarios.studies.study import load_study
from fedbold_scenarios.synthetic import SyntheticSite, write_sites

OLDER = """
tasks = [
    { source = "A", target = "B", group = "diagnosis", methods = "tca" },
    { source = "older:A", target = "older:B", group = "older" },
]
seeds = [0, 1]
methods = ["tca", { name = "svm", max_seeds = 1 }]
folders.older = { same_as = "", labels = { column = "age", above_median = true } }
"""


@pytest.fixture
def ages(edit_table):
    """Each site has ages of its own, and one subject at each has a code for a missing age."""
    found = {}

    def add(rows):
        for n, row in enumerate(rows):
            row["age"] = found[row["SUB_ID"]] = 10 + n if n % 24 else -9999
            row["sample"] = f"{row['SITE_ID']}_{n % 2}"

    edit_table(add)
    return found


def test_above_the_median_is_the_sites_own_and_the_scans_are_read_once(ages, data, tmp_path):
    (tmp_path / "older.toml").write_text(OLDER)
    sites = StudySites(load_study(tmp_path / "older.toml"), data, {}, tmp_path)
    for name in "AB":
        site = StudySite(name, "older")
        assert sites.cohort(site) is sites.cohort(StudySite(name))
        known = {each: ages[each[2:]] for each in sites.cohort(site).ids if ages[each[2:]] > 0}
        median = statistics.median(known.values())
        assert sites.truth(site) == {each: int(age > median) for each, age in known.items()}
        assert (len(sites.labelled(site).labels), sites.labelled(site).labels.sum()) == (23, 11)
    with pytest.raises(FedboldError, match="holds the labels"):
        sites.cells(site, "age")


def test_a_task_runs_its_own_methods_and_a_method_its_own_seeds(ages, study, tmp_path):
    rows = [(row["target"], row["method"], row["seed"]) for row in study(OLDER).results]
    assert rows == [
        *((target, "tca", seed) for target in ("B", "older:B") for seed in "01"),
        ("older:B", "svm", "0"),
    ]
    whole = load_study(tmp_path / "study.toml")
    assert [entry.group for entry in whole.narrowed(groups=["older"]).tasks] == ["older"]
    with pytest.raises(FedboldError, match="Its groups are diagnosis, older"):
        whole.narrowed(groups=["sex"])


def test_a_column_of_scanners_reaches_adaptation(ages, study, monkeypatch):
    adapt, scanners = source_free.adapt, []

    def watched(*arguments, known):
        scanners.append(set(known.scanners.values()))
        return adapt(*arguments, known=known)

    monkeypatch.setattr(source_free, "adapt", watched)
    text = """
    tasks = [{ source = "A", target = "B" }]
    methods = [{ name = "open", kind = "source-free", privacy = false }]
    """
    study(text)
    study(text + 'labels = { scanner_column = "sample" }')
    assert scanners == [{""}, {"B_0", "B_1"}]


def test_a_folder_may_keep_an_atlas_that_the_others_cannot_be_mapped_onto(study, data):
    sites = [SyntheticSite(name, subjects=12, time_points=60) for name in "EF"]
    write_sites(data / ".other", sites, Atlas(size=20))
    text = """
    tasks = [{ source = "A", target = "B" }, { source = "other:E", target = "other:F" }]
    methods = [{ name = "private", kind = "source-free", pretraining = "federated" }]
    """
    folders = {"other": data / ".other"}
    with pytest.raises(FedboldError, match="regions"):
        study(text, folders=folders)
    run = study(text + "folders.other.keep_atlas = true", folders=folders)
    assert len(run.results) == 2
    assert run.summary["notes"] == ["Pretraining for the target B uses A, C, D."]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("labels.above_median = true", "needs `column`"),
        ('labels = { column = "SITE_ID", above_median = true }', "has a number in SITE_ID"),
        ('folders = { a.same_as = "b", b.same_as = "a" }', "has none itself"),
        ('folders.a = { same_as = "", keep_atlas = true }', "only `labels`"),
    ],
)
def test_a_mistake_is_named(study, text, message):
    with pytest.raises(FedboldError, match=message):
        study('tasks = [{ source = "A", target = "B" }]\nmethods = ["svm"]\n' + text)
