"""A federated statistic from another package: this one file is all that it takes."""

import numpy as np
import pytest

import fedbold
from fedbold_client.federation.approvals import approve
from fedbold_client.federation.describe import describe_plan
from fedbold_common.arrays import unpack
from fedbold_common.data.cohort import Classes
from fedbold_common.encoders.lookup import allow_plugins
from fedbold_common.errors import FedboldError
from fedbold_common.learning.pretraining import pretraining_task
from fedbold_common.learning.tasks import StatisticTask
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_common.protocol.errors import Refusal, RefusedError
from fedbold_common.protocol.plan import Stage, new_plan


class ClassSizes(fedbold.Job):
    title = "Counting"
    needs_labels = True

    def gives(self, round_index):
        return {"sizes": fedbold.Sum((2,), sensitivity=1.0, share=1.0)}

    def term(self, request, round_index, subject, label):
        return {"sizes": np.eye(2)[label]}

    def update(self, state, total, round_index):
        return total

    def result(self, state):
        return {"sizes": state["sizes"]}


class WithoutNoise(ClassSizes):
    def __init__(self, sites, terms):
        super().__init__(sites, None)


def statistic(atlas, job="ClassSizes"):
    return StatisticTask(
        statistic=f"{__name__}:{job}",
        atlas=atlas,
        classes=Classes(positive="autism", negative="control"),
        privacy=privacy_terms(10, 1e-5, 1),
    )


def allow(parties, task, tasks='["statistic", "pretrain"]'):
    for party in parties.values():
        party.home.policy.path.write_text(f'tasks = {tasks}\nplugins = ["{task.statistic}"]')


def test_it_runs_through_a_plan_with_masks_noise_and_a_debit(direct_hub, parties, small_atlas):
    allow(parties, task := statistic(small_atlas))
    with allow_plugins(task.statistic):
        run = direct_hub.open(task)
        found = direct_hub.carry_out(run).value["sizes"]

    exact = np.bincount(np.concatenate([party.data.labels for party in parties.values()]))
    assert 0 < np.abs(found - exact).max() < 4  # The noise has a deviation of 0.6.
    assert not direct_hub.home.registry.catalogue().models
    request, body, _ = direct_hub.asked[-1]
    for party in parties.values():
        assert task.statistic in dict(describe_plan(party.home, run.plan))["Task"]
        _, sent = party.site.answer(request.to_bytes(), body)
        assert np.abs(unpack(sent, "reply")["sizes"].astype(np.int64) / 2**28).max() > 1e4
        assert len(party.home.ledger.debits()) == 1
        assert party.home.ledger.noised_epsilon() == pytest.approx(10)


def test_it_can_open_a_study(direct_hub, parties, small_atlas):
    allow(parties, task := statistic(small_atlas))
    pretraining = pretraining_task("connectome", small_atlas, colluding_sites=1)
    stages = [
        Stage(task=task, sites=tuple("ABCD"), publish_as=None),
        Stage(task=pretraining, sites=tuple("ABC"), publish_as="encoder"),
    ]
    with allow_plugins(task.statistic):
        run = direct_hub.open(stages)
        assert direct_hub.carry_out(run).card.kind == "encoder"
    assert "sizes" in run.stage_path(stages[0]).read_text()
    assert [len(parties[name].home.ledger.debits()) for name in "AD"] == [2, 1]


def test_a_site_runs_it_only_if_its_policy_allows(parties, approved_plan, small_atlas):
    with pytest.raises(RefusedError, match=r"`plugins` in .* does not name"):
        approved_plan(task := statistic(small_atlas))
    allow(parties, task, tasks='["train"]')
    with pytest.raises(RefusedError, match=r"`tasks` in .* does not allow statistic"):
        approved_plan(task)
    allow(parties, task)
    plan = approved_plan(task)
    parties["A"].home.policy.path.write_text('tasks = ["statistic"]')
    assert parties["A"].ask(plan, 0, {}) == (Refusal.POLICY, b"")


@pytest.mark.parametrize("job", ["NotInstalled", "WithoutNoise", "statistic"])
def test_a_name_that_is_no_sound_job_here_releases_nothing(parties, small_atlas, job):
    allow(parties, task := statistic(small_atlas, job))
    plan = new_plan(task, [party.peer for party in parties.values()])
    approve(parties["A"].home, plan)
    assert parties["A"].ask(plan, 0, {}) == (Refusal.BAD_REQUEST, b"")
    assert not parties["A"].home.ledger.debits()


def test_its_result_cannot_be_published(parties, small_atlas):
    with pytest.raises(FedboldError, match="only a model"):
        new_plan(statistic(small_atlas), [party.peer for party in parties.values()], "sizes")
