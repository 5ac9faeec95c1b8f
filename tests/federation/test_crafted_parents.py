"""What a parent's card says cannot turn a refusal into a question about a site's subjects."""

from dataclasses import replace

import pytest

from fedbold_client.training import train_at_site
from fedbold_common.data.cohort import Classes
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.learning.pretraining import pretrain
from fedbold_common.learning.tasks import ModelReference, TrainTask
from fedbold_common.learning.training import TrainingOptions
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_scenarios.synthetic import SyntheticSite, simulate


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
        classes=Classes(positive="autism", negative="control"),
        parent=ModelReference(name="parent", sha256=parent.sha256),
        privacy=privacy_terms(2, 1e-5),
    )
    assert site.ask(approved_plan(task))[0] is None
