"""What a parent's card says cannot turn a refusal into a question about a site's subjects."""

from dataclasses import replace

import pytest

from fedbold_client.federation.approvals import approve
from fedbold_client.training import train_at_site
from fedbold_common import resources
from fedbold_common.data.cohort import Atlas, Classes
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.learning.pretraining import pretrain
from fedbold_common.learning.tasks import ModelReference, TrainTask
from fedbold_common.learning.training import TrainingOptions
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_common.protocol.errors import Refusal
from fedbold_common.protocol.plan import new_plan
from fedbold_scenarios.synthetic import SyntheticSite, simulate
from fedbold_server.federation.planning import Roles, plan_study

CLASSES = Classes(positive="autism", negative="control")
TERMS = privacy_terms(2, 1e-5, 1)


@pytest.mark.parametrize("first", [9, 10], ids=["one is in both", "nobody is"])
def test_an_invented_ancestor_does_not_ask_who_was_in_a_private_release(
    parties, approved_plan, small_atlas, tmp_path, first
):
    site, everyone = parties["A"], simulate(SyntheticSite("A", 24, time_points=60), small_atlas)
    given = TrainingOptions(), ScanOptions(), LabelOptions("unread.csv", "dx", "1")
    earlier = train_at_site(site.home.path, everyone.take(range(10)), tmp_path / "m", *given)
    encoder = pretrain({"D": parties["D"].data.cohort}, public=True)
    invented = earlier.ancestry[-1].model_copy(update={"public_data": True, "privacy": None})
    parent = Model(encoder.card.revised(ancestors=(invented,)), encoder.weights)
    site = replace(site, data=everyone.take(range(first, 24)), registry={"parent": parent})
    site.restart()
    task = TrainTask(
        encoder="connectome",
        atlas=small_atlas,
        classes=CLASSES,
        parent=ModelReference(name="parent", sha256=parent.sha256),
        privacy=TERMS,
    )
    assert site.ask(approved_plan(task))[0] is None


def test_a_stages_model_cannot_ask_how_long_the_longest_scan_is(parties, monkeypatch):
    """Short windows take memory in proportion to a scan's length, and a refusal is free."""
    atlas, site = Atlas(size=300, name="synthetic"), parties["A"]
    short = simulate(SyntheticSite("A", 11, time_points=40), atlas)
    long = simulate(SyntheticSite("long", 2, time_points=300), atlas).cohort.subjects[0]
    training = TrainTask(encoder="connectome", atlas=atlas, classes=CLASSES, privacy=TERMS)
    roles = Roles(tuple("ABC"), tuple("ABC"), ())
    stages = plan_study("asd", roles, training, TERMS)
    made = pretrain({"A": short.cohort})
    card = made.card.revised(
        settings=made.card.settings | {"window": 1}, privacy=stages[0].task.privacy
    )
    parent, refusals = Model(card, made.weights), []
    monkeypatch.setattr(resources, "free_memory", lambda: 2**27)
    for last in (short.cohort.subjects[-1], long):
        cohort = replace(short.cohort, subjects=(*short.cohort.subjects[:-1], last))
        site = replace(site, data=replace(short, cohort=cohort), registry={"asd-encoder": parent})
        site.restart()
        approve(site.home, plan := new_plan(stages, [parties[name].peer for name in "ABC"]))
        refusals.append(site.ask(plan, 0, {}, turn=1, parent=parent.sha256)[0])
    assert refusals == [Refusal.BAD_REQUEST] * 2
