"""What a plan is expected to show, and the stages that a default study leaves out for that."""

import json

import numpy as np
import pytest

from fedbold_client.federation.describe import describe_plan
from fedbold_common.job import run_here
from fedbold_common.learning.forecast import forecast_training, forecast_validation
from fedbold_common.learning.parent_head import steps_of
from fedbold_common.learning.tasks import TrainTask
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_common.learning.validation import EvaluateJob
from fedbold_common.models.card import Contributor
from fedbold_common.privacy import mechanism
from fedbold_common.privacy.accounting import mu_squared_of, privacy_terms
from fedbold_scenarios.synthetic import SyntheticSite, simulate

TERMS = privacy_terms(2, 1e-5)


@pytest.fixture
def study(direct_hub, cli, small_atlas):
    """Plan a study by its command. Return the plan's sites by stage, all it said, and the plan."""
    from typer.testing import CliRunner

    from fedbold_server.cli import app

    def plan(options):
        line = f"study --name asd --positive autism --plan-only --json {options}"
        place = ["--atlas", small_atlas.name, "--regions", str(small_atlas.size)]
        done = CliRunner().invoke(app, [*line.split(), *place, "--home", str(direct_hub.home.path)])
        if done.exception:
            return None, str(done.exception), None
        facts = json.loads(done.stdout)
        assert all(line in done.stderr for line in facts["forecast"])
        made = direct_hub.home.runs.find(facts["run"]).plan
        return {each.task.kind: "".join(each.sites) for each in made.stages}, done.stderr, made

    return plan


@pytest.mark.parametrize(
    ("options", "stages", "words"),
    [
        (
            "--sites A,B,C --subjects A=36,B=36,C=35",
            {"cohort": "ABC", "pretrain": "ABC", "train": "ABC"},
            "one subject in 4 at A, B, C is left out",
        ),
        ("--sites A,B,C", {"cohort": "ABC", "pretrain": "ABC", "train": "ABC"}, "ASSUMES 100"),
        (
            "--sites A,B,C --subjects 300",
            dict.fromkeys(["cohort", "pretrain", "train", "evaluate"], "ABC"),
            "on 225 subjects, the AUC's 95% interval",
        ),
        (
            "--subjects 150,D=30",
            dict.fromkeys(["cohort", "pretrain", "train"], "ABCD"),
            "Validation at D is left out",
        ),
        (
            "--subjects 150,D=30 --validate-at D --cohort-epsilon 0",
            {"pretrain": "ABC", "train": "ABC", "evaluate": "D"},
            "too wide to tell a good model from chance",
        ),
        ("--subjects 12", {"pretrain": "ABCD", "train": "ABCD"}, "table is left out"),
        (
            "--subjects 12 --cohort-epsilon 1 --validation-epsilon 2",
            {"cohort": "ABC", "pretrain": "ABC", "train": "ABC", "evaluate": "D"},
            "EXPECT LITTLE",
        ),
        ("--subjects E=40", None, "The enrolled sites are A, B, C, D"),
        ("--subjects A=0", None, "has 'A=0'"),
        ("--subjects 40,50", None, "has '50'"),
        ("--cohort-epsilon -1", None, "Give a value from"),
    ],
)
def test_a_default_study_keeps_the_stages_that_can_show_something(study, options, stages, words):
    found, said, _ = study(options)
    assert found == stages
    assert words in said


def test_the_screen_forecasts_from_the_sites_own_size_at_no_cost(study, parties):
    plan = study("--sites A,B,C --subjects 300")[2]
    assert "300" not in plan.model_dump_json(exclude={"run", "participants"})
    screen = " ".join(text for _, text in describe_plan(parties["C"].home, plan))
    assert "if every site has 12 labelled subjects" in screen
    assert "information in 27 subjects" in screen
    assert "This site's row: on 3 subjects, the AUC will be lost in the noise" in screen
    assert not parties["C"].home.ledger.debits()


@pytest.mark.parametrize("subjects", [60, 175])
def test_validations_width_is_within_a_quarter_of_its_forecast(small_atlas, subjects, monkeypatch):
    """The forecast is for a modest model. A near-perfect one has its interval cut off at 1."""
    random = np.random.default_rng(0)
    monkeypatch.setattr(mechanism, "gaussian_noise", lambda shape, _: random.normal(size=shape))
    source, site = (
        simulate(SyntheticSite(name, size, time_points=40, effect=0.1), small_atlas)
        for name, size in (("A", 60), ("B", subjects))
    )
    job = EvaluateJob(train(source, TrainingOptions(private=False)), Contributor(name="B"), TERMS)
    found = [run_here(job, [site]).card.validation.auc_interval for _ in range(12)]
    width = np.mean([np.ptp(each) for each in found if each])
    assert forecast_validation([subjects], TERMS).width == pytest.approx(width, rel=0.25)


def test_trainings_forecast_has_the_noise_of_the_real_job(parties, small_atlas):
    terms, sites = privacy_terms(60, 1e-5, 1), [party.data for party in parties.values()]
    task = TrainTask(
        encoder="connectome", atlas=small_atlas, classes=sites[0].classes, privacy=terms
    )
    job = task.job([Contributor(name=name) for name in parties])
    (step,) = steps_of(run_here(job, sites))
    expected = forecast_training(step.subjects, 4, terms, mu_squared_of(terms), has_parent=False)
    assert expected.effective_subjects == pytest.approx(step.effective_subjects, rel=0.02)
    assert expected.count_deviation == pytest.approx(job.total_noise(job.gives(1)["count"]))
