"""What holds a subject, and what follows once they have withdrawn their consent."""

import json
from dataclasses import replace

import numpy as np
import pytest

from fedbold_client.federation.describe import describe_plan
from fedbold_client.home import SiteHome
from fedbold_client.home.consent import holds, require_consent
from fedbold_client.home.releases import Part
from fedbold_client.home.scan_marks import Marks
from fedbold_client.training import train_at_site
from fedbold_common.data.cohort import Classes
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.errors import FedboldError
from fedbold_common.learning.tasks import ModelReference, TrainTask
from fedbold_common.learning.training import TrainingOptions
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_common.protocol.errors import Refusal
from fedbold_common.protocol.plan import new_plan
from fedbold_scenarios.synthetic import SyntheticSite, simulate
from fedbold_server.federation.planning import Roles, plan_study


@pytest.fixture
def a(parties, small_atlas):
    """Site A, with enough subjects to lose one, and for some to be held out."""
    parties["A"].data = simulate(SyntheticSite("A", subjects=48, time_points=60), small_atlas)
    parties["A"].restart()
    return parties["A"]


@pytest.fixture
def training(small_atlas):
    classes, terms = Classes(positive="autism", negative="control"), privacy_terms(2, 1e-5, 1)
    return TrainTask(encoder="connectome", atlas=small_atlas, classes=classes, privacy=terms)


@pytest.fixture
def ask(site):
    def ask(subject, *options):
        """Each part's answer and models, in the order of release."""
        rows = json.loads(site("A", "consent", subject, "--json", *options))["releases"]
        return [(row["part"], row["holds"], {m["model"] for m in row["models"]}) for row in rows]

    return ask


def train(party, out, parent=None):
    options = TrainingOptions(parent=parent, device="cpu")
    labels = LabelOptions("unread.csv", "dx", "1")
    return train_at_site(
        party.home.path, party.data, out, options, ScanOptions(), labels, seek_encoder=False
    )


def lose_first(party):
    party.data = party.data.take(range(1, len(party.data.labels)))
    party.restart()


def test_a_model_made_again_under_the_same_name_no_longer_holds_them(
    a, parties, direct_hub, training, ask, tmp_path, capsys
):
    registry, (leaving, staying, *_) = direct_hub.home.registry, a.data.cohort.ids
    direct_hub.carry_out(direct_hub.open(training, ["A", "B", "C"], "asd"))
    first = registry.get("asd@1")
    child = train(parties["D"], tmp_path / "child", first)
    registry.publish(child, "child")
    assert ask(leaving, "--withdraw") == [("training", "yes", {"asd@1", "child@1"})]

    lose_first(a)
    direct_hub.carry_out(direct_hub.open(training, ["A", "B", "C"], "asd"))
    assert ask(leaving) == [("training", "yes", {"asd@1", "child@1"}), ("training", "no", set())]
    assert ask(staying)[1] == ("training", "yes", {"asd@2"})

    def screen(name):
        model = registry.get(name)
        parent = ModelReference(name=name, sha256=model.sha256, privacy=model.card.privacy)
        task = training.model_copy(update={"parent": parent, "privacy": privacy_terms(9, 1e-5, 1)})
        return dict(describe_plan(a.home, new_plan(task, [parties[each].peer for each in "ABC"])))

    assert "holds a subject of this site whose consent was withdrawn" in screen("child")["CONSENT"]
    assert "CONSENT" not in screen("asd@2")
    capsys.readouterr()
    train(a, tmp_path / "clean", registry.get("asd@2"))
    assert "consent" not in capsys.readouterr().err
    unpublished = train(parties["D"], tmp_path / "unpublished", first)
    made = train(a, tmp_path / "tainted", unpublished)
    assert "consent was withdrawn" in capsys.readouterr().err
    file = f"model file {made.sha256[:12]}"
    original, again, clean, tainted = ask(leaving)
    assert original == ("training", "yes", {"asd@1", "child@1", file})
    assert again == clean == ("training", "no", set())
    assert tainted == ("training", "through its parent", {file})
    assert b"consent" not in made.to_bytes()
    assert leaving not in a.home.log.path.read_text()


def test_a_held_out_subject_is_in_a_cards_figures_and_not_in_the_weights(
    a, direct_hub, training, ask
):
    stages = plan_study("asd", Roles.among("ABC"), training, privacy_terms(2, 1e-5))
    direct_hub.carry_out(direct_hub.open(stages))
    data = a.site._data
    held_out = [data._is_held_out(each) for each in a.data.cohort.ids]
    assert ask(a.data.cohort.ids[held_out.index(True)]) == [
        ("pretraining", "no", set()),
        ("training", "no", set()),
        ("validation", "yes", {"asd@1"}),
    ]
    assert ask(a.data.cohort.ids[held_out.index(False)]) == [
        ("pretraining", "yes", {"asd-encoder@1", "asd@1"}),
        ("training", "yes", {"asd@1"}),
        ("validation", "no", set()),
    ]


def test_a_withdrawal_stops_every_further_release_until_it_is_undone(
    a, approved_plan, training, site, ask, tmp_path
):
    leaving = a.data.cohort.ids[0]
    train(a, tmp_path / "first")
    plan = approved_plan(training)
    assert a.ask(plan)[0] is None
    assert "may be spelt otherwise" in site("A", "consent", "nobody", "--withdraw", fails=True)
    ask(leaving.lower(), "--withdraw")

    job = plan.turns[0].job(None, "cpu")
    assert a.ask(plan, 0, job.request(job.start(), 0)) == (Refusal.DATA, b"")
    assert a.ask(plan) == (Refusal.DATA, b"")
    with pytest.raises(FedboldError, match=f"Consent was withdrawn for {leaving}"):
        train(a, tmp_path / "second")
    assert len(a.home.ledger.debits()) == 1
    ask(leaving, "--undo")
    assert a.ask(plan)[0] is None


def test_a_scan_is_known_under_another_id(a):
    cohort = a.data.cohort
    renamed = replace(cohort, subjects=(replace(cohort.subjects[0], id="new"),))
    a.home.scan_marks.record("key", cohort)
    assert holds(a.home, Part("training", "key"), Marks.of(renamed)) == "yes"
    a.home.scan_marks.withdrawn.record("person", cohort.take([0]))
    with pytest.raises(FedboldError, match="withdrawn for new"):
        require_consent(a.home, renamed)
    require_consent(a.home, cohort.take(np.arange(1, len(cohort))))


def test_a_home_with_no_keys_learns_that_its_file_was_published(a, direct_hub, site, tmp_path):
    registry, lone = direct_hub.home.registry, replace(a, home=SiteHome(tmp_path / "lone"))
    lone.home.registry.pin(lone.home.path, registry.folder, registry.fingerprint())
    registry.publish(model := train(lone, tmp_path / "model"), "asd")
    registry.publish(model.copy_with(population="Adults"), "copy")
    said = site("lone", "consent", a.data.cohort.ids[0])
    assert all(f"{name}@1 (current): made from it" in said for name in ("asd", "copy"))
