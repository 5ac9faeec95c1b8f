"""What a study publishes, and when: nothing before its end, and no bad model as current."""

import json
from dataclasses import replace

import pytest

from fedbold_client.trust import errors
from fedbold_common.errors import FedboldError
from fedbold_common.learning.tasks import TrainTask
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_common.protocol.errors import RunStoppedError
from fedbold_scenarios import synthetic
from fedbold_server.federation import launch
from fedbold_server.federation.planning import Roles, plan_study


@pytest.fixture
def study(direct_hub, parties, small_atlas):
    """Open a study among sites whose classes are easy to tell apart. D validates."""
    for name, party in parties.items():
        site = synthetic.SyntheticSite(name, 50, time_points=60, effect=1.5)
        party.data = synthetic.simulate(site, small_atlas)
        party.home.policy.path.write_text("epsilon_cap = 100")
        party.restart()
    classes, terms = parties["A"].data.classes, privacy_terms(10, 1e-5, 1)
    task = TrainTask(encoder="connectome", atlas=small_atlas, classes=classes, privacy=terms)
    stages = plan_study("asd", Roles.among("ABCD"), task, privacy_terms(10, 1e-5))
    return lambda: direct_hub.open(stages)


def test_a_bad_model_is_held_back_and_a_rollback_reaches_a_site(direct_hub, parties, study, cli):
    def hub(*words):
        return cli("coordinator", *words, "--home", direct_hub.home.path)

    def fetched(name):
        line = ("models", name, "--json", "--home", parties["D"].home.path)
        return json.loads(cli("site-client", *line))["sha256"]

    good = direct_hub.carry_out(study())
    encoder = fetched("asd-encoder")
    assert good.card.validation.auc > 0.7
    for name in "ABC":
        parties[name].data = replace(parties[name].data, labels=1 - parties[name].data.labels)
        parties[name].restart()

    said = hub("resume", (run := study()).id)
    assert "HELD BACK: asd@2" in said
    assert "below chance. So asd@1 stays current" in said
    assert run.status().note.startswith("Held back as asd@2")
    assert (fetched("asd"), fetched("asd-encoder")) == (good.sha256, encoder)
    assert fetched("asd@2") != good.sha256

    hub("promote", "asd@2")
    assert fetched("asd") == fetched("asd@2")
    assert "asd@1 is current again" in hub("withdraw", "asd@2")
    assert fetched("asd") == good.sha256
    with pytest.raises(errors.WithdrawnError):
        parties["D"].home.registry.fetch("asd@2")


def test_a_model_whose_validation_gets_a_new_plan_is_current_only_after_that(direct_hub, study):
    run, registry = study(), direct_hub.home.registry
    while not run.plan.turns[run.position().turn].task.validates:
        direct_hub.stop_at = len(direct_hub.asked) + 3
        with pytest.raises(RunStoppedError, match="Lost"):
            direct_hub.carry_out(run)
        assert registry.catalogue().history == {}

    successor = direct_hub.approved(launch.resume_run(direct_hub.home, run, replace=True))
    with pytest.raises(FedboldError, match="asd@1 is held back"):
        registry.get("asd")
    direct_hub.stop_at = None
    validated = direct_hub.carry_out(successor)
    assert registry.get("asd").sha256 == validated.sha256
    assert validated.weights_sha256 == registry.get("asd@1").weights_sha256


def test_a_new_run_stops_a_waiting_one_for_the_same_name(direct_hub, study):
    first = study()
    first.open([])
    assert first.status().state == "waiting"
    direct_hub.carry_out(direct_hub.open(first.plan.stages[0].task, list("BCD"), "asd-encoder"))
    assert first.status().state == "waiting"
    direct_hub.carry_out(direct_hub.open(first.plan.stages[1].task, list("BCD"), "asd"))
    assert (first.status().state, first.is_open) == ("stopped", False)
