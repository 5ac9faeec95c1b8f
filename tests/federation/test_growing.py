"""One model grows as sites join, and each step is paid for by those who take part in it."""

import subprocess
import sys
from pathlib import Path

import pytest

from fedbold_client.federation.describe import describe_plan
from fedbold_client.home import SiteHome
from fedbold_client.home.published import published_releases
from fedbold_client.training import require_held_out, train_at_site
from fedbold_common.data.cohort import Atlas, Classes
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.errors import FedboldError
from fedbold_common.learning.pretraining import pretrain
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_common.privacy.accounting import combined, privacy_terms
from fedbold_scenarios.deployment import COORDINATOR, LocalDeployment
from fedbold_scenarios.synthetic import SyntheticSite, simulate, write_sites
from fedbold_server.federation import planning

CLASSES = Classes(positive="autism", negative="control")


def together(first, second):
    return pytest.approx(combined(*(privacy_terms(each, 1e-5) for each in (first, second))).epsilon)


def test_three_steps_on_real_processes_the_last_by_a_lone_site(tmp_path, cli, command):
    atlas, scans = Atlas(size=16, name="synthetic"), tmp_path / "scans"
    write_sites(scans, [SyntheticSite(name, 20, time_points=60) for name in "PABCD"], atlas)
    labels = [
        "--labels",
        f"{scans}/phenotypes.csv",
        "--label-column",
        "DX_GROUP",
        "--positive",
        "1",
    ]

    def alone(name, out, *words, run=cli, **options):
        where = ["--out", tmp_path / out, "--home", tmp_path / name, "--yes"]
        return run("site-client", "train", scans / name, *labels, *where, *words, **options)

    def publish(file):
        cli("coordinator", "publish", tmp_path / file, "--name", "asd", "--home", live.home.path)

    words = {name: [str(scans / name), *labels] for name in "ABCD"}
    with LocalDeployment(tmp_path, words) as live:
        live.enrol_all()
        live.start(COORDINATOR, *"ABC")
        alone("P", "public.safetensors", "--public", "--class-names", "autism,control")
        publish("public.safetensors")

        line = ["train", "--name", "asd", "--from", "asd", "--positive", "autism"]
        line += ["--sites", "A,B,C", "--home", live.home.path]
        live.wait_until(lambda: live.connected() == set("ABC"))
        cli("coordinator", *line, "--plan-only")
        live.approve(live.home.runs.all()[-1].plan)
        program = Path(sys.executable).with_name("coordinator")
        subprocess.run([program, *line], check=True, capture_output=True, timeout=600)

        printed = alone("D", "third.safetensors", "--from", "asd", run=command).stdout
        publish("third.safetensors")
        card = live.site("A").registry.fetch("asd").model.card
        spent = {name: live.site(name).ledger.noised_epsilon() for name in "ABCD"}
        # The registry's cards name each site for just what its ledger holds.
        for name in "AD":
            live.site(name).ledger.require_room(0.01)

    assert [[site.name for site in step.sites] for step in card.steps] == [[], [*"ABC"], ["D"]]
    assert [step.public_data for step in card.steps] == [True, False, False]
    assert [step.privacy.epsilon for step in card.steps[1:]] == pytest.approx([2, 4])
    assert spent == pytest.approx({"A": 2, "B": 2, "C": 2, "D": 4})
    assert (card.privacy.epsilon, card.privacy.colluding_sites) == (together(2, 4), 1)
    assert card.classes == CLASSES
    assert "of A, B, C: epsilon 2," in printed
    assert "even for a person who was in every step" in printed

    # The public scans are still in the model, two steps on.
    again = alone("P", "no.safetensors", "--from", tmp_path / "third.safetensors", fails=True)
    assert "made here, without noise, from 20 of these 20" in again
    assert not SiteHome(tmp_path / "P").ledger.noised_epsilon()


@pytest.fixture
def outsider(small_atlas):
    return simulate(SyntheticSite("outsider", 30, time_points=60), small_atlas)


@pytest.mark.parametrize("kind", ["encoder", "source"])
def test_with_no_epsilon_a_federation_gets_its_usual_budget_whatever_the_parent_spent(
    kind, direct_hub, parties, outsider
):
    encoder = pretrain({"outsider": outsider.cohort}, epsilon=2)
    parent, spent = (encoder, 2) if kind == "encoder" else (train(outsider), 8)
    direct_hub.home.registry.publish(parent, "parent")
    with pytest.raises(FedboldError, match=r"leaves nothing of epsilon 2\. Leave out"):
        planning.training_task(direct_hub.home, CLASSES, epsilon=2, parent="parent")

    task = planning.training_task(direct_hub.home, CLASSES, parent="parent")
    run = direct_hub.open(task, list("ABC"), "asd")
    screen = dict(describe_plan(parties["A"].home, run.plan))
    assert screen["Privacy"].startswith("epsilon 2 in all")
    assert f"parent has spent epsilon {spent}" in screen["Earlier"]
    assert direct_hub.carry_out(run).card.privacy.epsilon == together(2, spent)
    paid = [party.home.ledger.noised_epsilon() for party in parties.values()]
    assert paid == pytest.approx([2, 2, 2, 0])

    # A plan cannot make the step look cheaper than it is, by overstating what the parent spent.
    overstated = task.parent.model_copy(update={"privacy": privacy_terms(spent + 0.1, 1e-5)})
    with pytest.raises(FedboldError, match="not the one that the plan names"):
        task.model_copy(update={"parent": overstated}).job(run.plan.contributors, parent)


def trained_at(party, out, parent=None):
    options, labels = TrainingOptions(parent=parent), LabelOptions("unread.csv", "dx", "1")
    return train_at_site(party.home.path, party.data, out, options, ScanOptions(), labels)


def test_a_study_validates_only_where_no_step_trained(direct_hub, parties, tmp_path):
    home = direct_hub.home
    home.registry.publish(trained_at(parties["D"], tmp_path / "first"), "parent")
    task = planning.training_task(home, CLASSES, parent="parent")
    trained = planning.sites_that_trained(home, task.parent)
    assert planning.Roles.among(list("ABCD"), trained_parent=trained).validation == ("C",)

    roles = planning.Roles.among(list("ABCD"), training=list("ABCD"), validation=list("CD"))
    stages = planning.plan_study("asd", roles, task, planning.validation_terms(None, 1e-5))
    card = direct_hub.carry_out(direct_hub.open(stages)).card
    assert [len(step.sites) for step in card.steps] == [1, 4]
    assert [each.site.name for each in card.validation.by_site] == ["C"]
    assert card.privacy.epsilon == together(2, 8)


def test_a_site_that_continues_its_own_model_has_paid_for_each_step(direct_hub, parties, tmp_path):
    party = parties["D"]
    first = trained_at(party, tmp_path / "first")
    direct_hub.home.registry.publish(trained_at(party, tmp_path / "second", first), "asd")
    releases = published_releases(party.home.registry.cards()[0], party.peer.contributor)
    debits = [debit.mu_squared for debit in party.home.ledger.debits()]
    assert [each.mu_squared for each in releases] == pytest.approx(debits)
    party.home.ledger.require_room(0.01)
    with pytest.raises(FedboldError, match="no fold would be held out"):
        require_held_out(party.home, TrainingOptions(parent=first), party.data.cohort)
