"""The cohort's table: what a site reads for it, what it costs, and whether its intervals hold."""

import re
from dataclasses import replace

import numpy as np
import pytest

from fedbold_client.federation.describe import describe_plan
from fedbold_common.data.cohort import Classes
from fedbold_common.data.demographics import with_demographics
from fedbold_common.data.options import DemographicOptions, LabelOptions
from fedbold_common.errors import FedboldError
from fedbold_common.learning.cohort_table import CohortJob
from fedbold_common.learning.pretraining import pretraining_task
from fedbold_common.learning.tasks import ModelReference, TrainTask
from fedbold_common.models.card import Contributor, Description
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_common.protocol.errors import Refusal, RunStoppedError
from fedbold_common.protocol.plan import new_plan
from fedbold_server.federation.launch import resume_run
from fedbold_server.federation.planning import Roles, plan_study
from fedbold_server.report import write_study_report
from fedbold_server.report.counts import cohort_table
from fedbold_server.report.protocols import Protocols


def study_of(atlas, sites, cohort_epsilon=1, parent=None):
    training = TrainTask(
        encoder="connectome",
        atlas=atlas,
        classes=Classes(positive="autism", negative="control"),
        parent=parent,
        privacy=privacy_terms(2, 1e-5, 1),
    )
    terms = privacy_terms(2, 1e-5), privacy_terms(cohort_epsilon, 1e-5, 1)
    return plan_study("asd", Roles.among(sites), training, *terms)


def describe(party, **known):
    subjects = tuple(replace(each, **known) for each in party.data.cohort.subjects)
    party.data = replace(party.data, cohort=replace(party.data.cohort, subjects=subjects))
    party.restart()


@pytest.mark.parametrize(
    ("header", "cells", "options", "expected"),
    [
        ("Age,Sex", "11.5,F", {}, (11.5, "female")),
        ("AGE_AT_SCAN,gender", "89+,Male", {}, (89, "male")),
        ("age,SEX", "-9999,2", {}, (None, None)),
        ("age,SEX", "n/a,2.0", {"female": "2", "male": "1"}, (None, "female")),
        ("age,SEX", "999,9", {"female": "2", "male": "1"}, (None, None)),
        ("interview_age,age_group", "110,old", {}, (None, None)),
        ("Alter,sex", "30,m", {"age_column": "Alter", "sex_column": "none"}, (30, None)),
    ],
)
def test_age_and_sex_are_read_only_where_they_are_clear(
    parties, tmp_path, header, cells, options, expected
):
    cohort, path = parties["A"].data.cohort, tmp_path / "table.csv"
    rows = [f"{each},{number % 2},{cells}" for number, each in enumerate(cohort.ids)]
    # The first subject's two rows disagree, which must not change how any other's is read.
    path.write_text("\n".join([f"subject,dx,{header}", f"{cohort.ids[0]},0,55,x", *rows]))
    read = with_demographics(cohort, LabelOptions(path, "dx", "1"), DemographicOptions(**options))
    assert {(each.age, each.sex) for each in read.subjects[1:]} == {expected}
    assert read.subjects[0].sex is None


def test_a_column_that_is_not_there_or_one_code_alone_is_refused(parties, tmp_path):
    cohort, path = parties["A"].data.cohort, tmp_path / "table.csv"
    path.write_text("\n".join(["subject,dx", *(f"{each},1" for each in cohort.ids)]))
    with pytest.raises(FedboldError, match=r"table\.csv.*years"):
        with_demographics(cohort, LabelOptions(path, "dx", "1"), DemographicOptions("years"))
    with pytest.raises(FedboldError, match="together"):
        DemographicOptions(female="2")


def test_the_intervals_hold_the_truth_95_times_in_100():
    job = CohortJob([Contributor(name=name) for name in "ABC"], privacy_terms(1, 1e-5, 1))
    random, sums = np.random.default_rng(0), job.gives(0)
    exact = {name: np.full(each.shape, 240 / each.shape[0]) for name, each in sums.items()}
    truth, held = np.vstack(list(exact.values()))[:, 0], []
    for _ in range(400):
        noised = {n: random.normal(exact[n], job.total_noise(each)) for n, each in sums.items()}
        rows = job.result(noised).rows
        cells = [[row.positive.interval, np.divide(row.together.interval, 2)] for row in rows]
        low, high = np.transpose(cells)
        held.append((low <= truth) & (truth <= high))
    assert 0.945 < np.mean(held) < 0.965
    assert np.mean(held, axis=0).min() > 0.91


def test_it_counts_those_who_train_and_nobody_who_is_held_out(direct_hub, parties, small_atlas):
    for party in parties.values():
        party.home.policy.path.write_text("epsilon_cap = 200")
    describe(parties["A"], age=12, sex="female", mean_fd=0.3)
    run = direct_hub.open(study_of(small_atlas, "ABC", cohort_epsilon=100))
    assert "10 are female" in dict(describe_plan(parties["A"].home, run.plan))["Age and sex"]
    direct_hub.carry_out(run)
    used = {
        name: next(int(each.split()[-2]) for each in parties[name].told if "For training" in each)
        for name in "ABC"
    }
    found = {
        (row.characteristic[:3], row.band): row.together.estimate for row in cohort_table(run).rows
    }
    expected = dict.fromkeys(found, 0) | {("Sub", "all"): sum(used.values())}
    for band in (("Sex", "female"), ("Age", "12 to under 18"), ("Mea", "0.2 or more")):
        expected |= {band: used["A"], (band[0], "not known"): used["B"] + used["C"]}
    assert found == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(("sites", "from_encoder"), [("ABC", False), ("ABCD", True)])
def test_its_cost_is_on_the_screen_in_the_ledger_and_in_the_report(
    direct_hub, parties, small_atlas, tmp_path, sites, from_encoder
):
    parent = None
    if from_encoder:
        task = pretraining_task("connectome", small_atlas)
        encoder = direct_hub.carry_out(direct_hub.open(task, list("ABC"), "encoder"))
        parent = ModelReference(name="encoder", sha256=encoder.sha256, privacy=encoder.card.privacy)
    run = direct_hub.open(study_of(small_atlas, sites, parent=parent))
    screen = dict(describe_plan(parties["A"].home, run.plan))
    card = direct_hub.carry_out(run).card
    assert card.privacy.epsilon == pytest.approx(2.3 if from_encoder else 2, abs=0.01)
    assert f"epsilon {2 if from_encoder else 2.3} in all" in screen["Privacy"]
    assert parties["A"].home.ledger.noised_epsilon() == pytest.approx(2.3, abs=0.01)
    assert sum(each.what.startswith("cohort") for each in parties["A"].home.ledger.debits()) == 1
    write_study_report(direct_hub.home, run, tmp_path / "report.html")
    assert "table, epsilon is 2.3." in (tmp_path / "report.html").read_text()


def test_an_approval_covers_the_ages_and_the_policy_for_training_the_table(
    direct_hub, parties, small_atlas
):
    plan = direct_hub.open(study_of(small_atlas, "ABC")).plan
    parties["B"].home.policy.path.write_text('tasks = ["pretrain", "evaluate"]')
    assert parties["B"].ask(plan, 0, {}) == (Refusal.POLICY, b"")
    describe(parties["A"], age=30)
    plan = direct_hub.open(study_of(small_atlas, "ACD")).plan
    describe(parties["A"], age=30.1)
    assert parties["A"].ask(plan, 0, {}) == (Refusal.NOT_APPROVED, b"")


def test_it_cannot_be_asked_alone_or_of_other_sites(parties, small_atlas):
    table, *others = study_of(small_atlas, "ABCD")
    peers = [party.peer for party in parties.values()]
    for work in (table.task, [table.model_copy(update={"sites": tuple("ABD")}), *others]):
        with pytest.raises(FedboldError, match="just the sites that train"):
            new_plan(work, peers)


@pytest.mark.parametrize(
    ("seconds", "differ", "words"),
    [
        ((2, 2, 2), False, "was 2 s at every site."),
        ((2, 3, 2), True, "differed between sites: 2 s at A, C; 3 s at B."),
        ((2, None, 2), False, "was 2 s at A, C; B did not state it."),
        ((None, None, None), False, "may have differed."),
    ],
)
def test_protocols_are_called_alike_only_if_every_site_says_so(seconds, differ, words):
    stated = {n: Description(repetition_time=each) for n, each in zip("ABC", seconds, strict=True)}
    found = Protocols.of(stated, Description())
    assert found.differ == differ
    assert found.sentences[0].endswith(words)


def test_a_new_plan_does_not_count_the_cohort_again(direct_hub, parties, small_atlas, tmp_path):
    run = direct_hub.open(study_of(small_atlas, "ABCD"))
    direct_hub.stop_at = 4  # The offer, the table, pretraining, and then training's first round.
    with pytest.raises(RunStoppedError, match="of training"):
        direct_hub.carry_out(run)
    successor = direct_hub.approved(resume_run(direct_hub.home, run, replace=True))
    assert [stage.task.kind for stage in successor.plan.stages] == ["train", "evaluate"]
    assert successor.plan.turns[0].mu_squared == run.plan.turns[2].mu_squared
    direct_hub.carry_out(successor)
    write_study_report(direct_hub.home, successor, tmp_path / "report.html")
    found = re.search(r"numbered \d+ \((\d+) to (\d+)\)\.", (tmp_path / "report.html").read_text())
    # The card's count has 1% of training's budget, and so a margin of 57 subjects.
    assert 56 <= int(found[2]) - int(found[1]) <= 115
