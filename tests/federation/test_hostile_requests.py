"""No request, whatever arrays it holds, changes what a site releases or shows what it holds."""

import itertools

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fedbold_client.federation.approvals import approve
from fedbold_client.federation.plan_data import DataSource, PlanData
from fedbold_client.federation.site import Site
from fedbold_client.home import SiteHome
from fedbold_common.arrays import pack, unpack
from fedbold_common.data.cohort import Atlas, Classes
from fedbold_common.errors import FedboldError
from fedbold_common.learning.pretraining import pretrain, pretraining_task
from fedbold_common.learning.tasks import EvaluateTask, ModelReference, TrainTask
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_common.models.card import Contributor
from fedbold_common.models.model_file import Model
from fedbold_common.privacy import mechanism
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_common.protocol.errors import Refusal
from fedbold_common.protocol.masks import unmasked_sum
from fedbold_common.protocol.messages import Reply, Request
from fedbold_common.protocol.plan import new_plan
from fedbold_scenarios.synthetic import SyntheticSite, simulate

ATLAS = Atlas(size=8, name="synthetic")
TERMS = privacy_terms(4, 1e-5)
CLASSES = Classes(positive="autism", negative="control")
LARGER = simulate(SyntheticSite("site", subjects=11, time_points=45), ATLAS)
SMALLER = LARGER.take(range(1, 11))
POLICY = 'scans = "consented"\nepsilon_cap = 1e6'
JOBS = [
    *itertools.product(["pretrain", "train", "train from", "evaluate"], ["connectome", "graph"]),
    ("pretrain without noise", "connectome"),
    ("pretrain without noise", "graph"),
]


def reference(model):
    return model and ModelReference(name="parent", sha256=model.sha256)


def task_and_parent(kind, encoder):
    if kind.startswith("pretrain"):
        return pretraining_task(encoder, ATLAS, private=kind == "pretrain"), None
    if kind == "evaluate":
        parent = train(LARGER, TrainingOptions(encoder=encoder))
        return EvaluateTask(atlas=ATLAS, parent=reference(parent), privacy=TERMS), parent
    other = simulate(SyntheticSite("public", subjects=10, time_points=45), ATLAS).cohort
    parent = pretrain({"public": other}, encoder, public=True) if kind == "train from" else None
    task = TrainTask(
        encoder=encoder, atlas=ATLAS, classes=CLASSES, parent=reference(parent), privacy=TERMS
    )
    return task, parent


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    homes = [SiteHome(tmp_path_factory.mktemp(name)) for name in "ABC"]
    peers = [home.keys.create(name).public for home, name in zip(homes, "ABC", strict=True)]
    for home, peer in itertools.product(homes, peers):
        home.peers.pin(peer)
        home.policy.path.write_text(POLICY)
    return homes


@pytest.fixture(scope="module", params=JOBS, ids=" ".join)
def case(request, homes):
    task, parent = task_and_parent(*request.param)
    plan = new_plan(task, [home.keys.require().public for home in homes])
    return plan, plan.stages[0].task.job(plan.turns[0].contributors, parent, "cpu"), parent


def ask(homes, case, first_site_holds, round_index, state):
    """The first site's refusal, or what the coordinator gets by adding up all three replies."""
    plan, _, parent = case
    homes = homes[: len(plan.turns[0].peers)]
    plan, bodies = new_plan(plan.stages[0].task, list(plan.participants)), {}
    sites, tags, read = {}, {}, []
    for home, data in zip(homes, (first_site_holds, SMALLER, SMALLER), strict=False):
        source = DataSource(
            lambda _, data=data: read.append(1) or data.cohort, lambda _, data=data: data
        )
        sites[home] = Site(home, source, lambda _: None, "cpu", lambda _: parent)
        sites[home].survey()
        approve(home, plan)
        approved = home.plans.approved_cohort(plan)
        tags[home.keys.require().name] = PlanData(home, source, plan, approved).tag
    for home, site in sites.items():
        read.clear()
        debits = len(home.ledger.debits())
        request = Request(plan=plan, round_index=round_index, cohort_tags=tags).to_bytes()
        header, body = site.answer(request, pack(state))
        if refusal := Reply.from_bytes(header, "reply").refusal:
            assert (read, body, len(home.ledger.debits())) == ([], b"", debits)
            return refusal
        bodies[home] = unpack(body, "reply")
    for home in homes:  # So that the next example need not read past this one.
        home.log.path.unlink()
        home.ledger.path.unlink()
    return unmasked_sum(list(bodies.values()))


@st.composite
def requests(draw, job):
    """A round, with the declared arrays holding any values, or spoilt in one of many ways."""
    round_index = draw(st.integers(0, job.rounds - 1))
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    scale = draw(st.sampled_from([0, 1e-30, 1e-2, 1, -1e5]))
    state = {
        name: (scale * random.normal(size=spec.shape)).astype(spec.dtype)
        for name, spec in job.takes(round_index).items()
    }
    if draw(st.booleans()):
        return round_index, state
    name = draw(st.sampled_from([*state, "centre", "", "head.weight"]))
    array = state.get(name, np.ones(3))
    spoilt = draw(
        st.sampled_from(
            [
                None,
                array[None],
                array[..., :1],
                np.stack([array] * 100)[:, None],
                *(np.stack([array] * len(each.cohort)) for each in (SMALLER, LARGER)),
                *(np.zeros(array.shape, kind) for kind in ("int64", "float16", "bool")),
                *(np.full_like(array, value) for value in (np.nan, np.inf, -3e38)),
            ]
        )
    )
    state[name] = spoilt
    round_index = draw(st.sampled_from([round_index, round_index, job.rounds]))
    return round_index, {name: array for name, array in state.items() if array is not None}


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_any_state_is_refused_alike_or_answered_within_the_sensitivity(
    homes, case, monkeypatch, data
):
    monkeypatch.setattr(mechanism, "gaussian_noise", lambda shape, _: np.zeros(shape))
    job = case[1]
    round_index, state = data.draw(requests(job))
    without, with_one = (ask(homes, case, each, round_index, state) for each in (SMALLER, LARGER))
    if isinstance(without, Refusal) or isinstance(with_one, Refusal):
        assert without == with_one == Refusal.BAD_REQUEST
        return
    declared = job.gives(round_index)
    assert without.keys() == with_one.keys() == declared.keys()
    for name, each in declared.items():
        assert without[name].shape == with_one[name].shape == each.shape
        assert np.linalg.norm(with_one[name] - without[name]) <= each.sensitivity * (1 + 1e-12)


@pytest.mark.parametrize("case", [("train", "connectome")], indirect=True)
@pytest.mark.parametrize("rows", [(100, 1), (10,), (11,)])
def test_a_state_of_many_rows_buys_no_further_sums_and_does_not_count_the_cohort(homes, case, rows):
    job = case[1]
    last = job.rounds - 1
    sound = {name: np.full(each.shape, 0.1, each.dtype) for name, each in job.takes(last).items()}
    assert ask(homes, case, SMALLER, last, sound).keys() == job.gives(last).keys()
    for name, array in sound.items():
        state = sound | {name: np.broadcast_to(array, (*rows, *array.shape))}
        assert ask(homes, case, SMALLER, last, state) == Refusal.BAD_REQUEST


@pytest.mark.parametrize("encoder", ["connectome", "graph"])
def test_a_signed_model_cannot_smuggle_in_arrays_either(encoder):
    task, model = task_and_parent("evaluate", encoder)
    for extra in ({"branches.centres": np.zeros((3, 10, 28))}, {"head.bias": np.zeros(10, "f4")}):
        crafted = Model(model.card, model.weights | extra)
        with pytest.raises(FedboldError, match="does not fit its card"):
            task.model_copy(update={"parent": reference(crafted)}).job(
                [Contributor(name="A")], crafted
            )


@pytest.mark.parametrize(("spoil", "count"), [(np.nan, 0), (np.inf, 0), (9, 10), (-1e100, -10)])
def test_a_term_that_breaks_its_declaration_is_bounded_or_never_sent(spoil, count, monkeypatch):
    task, _ = task_and_parent("pretrain", "connectome")
    job = task.job([])
    term = job.term({}, 0, SMALLER.cohort.subjects[0], None)
    monkeypatch.setattr(job, "term", lambda *_: term | {"count": spoil * term["count"]})
    assert job.statistics({}, 0, SMALLER)["count"] == pytest.approx([count])
    monkeypatch.setattr(job, "term", lambda *_: term | {"count": term["count"][None]})
    with pytest.raises(FedboldError, match="This site's"):
        job.contribute({}, 0, SMALLER)
