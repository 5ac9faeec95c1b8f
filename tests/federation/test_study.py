"""One plan for every stage: who is asked what, what it costs, and how it resumes."""

from dataclasses import replace

import pytest

from fedbold_client.federation.approvals import approve
from fedbold_client.federation.describe import describe_plan
from fedbold_client.federation.plan_data import DataSource, PlanData
from fedbold_client.training import train_at_site
from fedbold_common.data.cohort import Classes
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.errors import FedboldError
from fedbold_common.job import unlabelled
from fedbold_common.learning.pretraining import pretraining_task
from fedbold_common.learning.tasks import EvaluateTask, ModelReference, TrainTask
from fedbold_common.learning.training import TrainingOptions
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_common.protocol.errors import Refusal, RunStoppedError
from fedbold_common.protocol.messages import Reply
from fedbold_common.protocol.plan import new_plan
from fedbold_scenarios import synthetic
from fedbold_scenarios.simulation import simulate
from fedbold_server.federation import launch
from fedbold_server.federation.planning import Roles, plan_study
from fedbold_server.federation.publishing import hand_on


def study_of(atlas, roles, epsilon=2, validation_epsilon=None, parent=None, colluding=1):
    training = TrainTask(
        encoder="connectome",
        atlas=atlas,
        classes=Classes(positive="autism", negative="control"),
        parent=parent,
        privacy=privacy_terms(epsilon, 1e-5, colluding),
    )
    return plan_study("asd", roles, training, privacy_terms(validation_epsilon or epsilon, 1e-5))


@pytest.mark.parametrize(
    ("sites", "given", "expected"),
    [
        ("ABC", {}, ("ABC", "ABC", "ABC")),
        ("ABCD", {}, ("ABC", "ABC", "D")),
        ("ABCDEFG", {}, ("ABCDE", "ABCDE", "FG")),
        ("ABCD", {"validation": "A"}, ("BCD", "BCD", "A")),
        ("ABCD", {"validation": "AB"}, ("ABCD", "ABCD", "AB")),
        ("ABCDE", {"unlabelled": "E"}, ("ABCE", "ABC", "D")),
        ("ABCDE", {"training": "BCD"}, ("BCD", "BCD", "AE")),
        ("ABCD", {"training": "ABCD"}, ("ABCD", "ABCD", "ABCD")),
    ],
)
def test_the_default_roles(sites, given, expected):
    roles = Roles.among(list(sites), **{role: list(names) for role, names in given.items()})
    assert tuple(map("".join, (roles.pretraining, roles.training, roles.validation))) == expected


def test_a_study_stopped_after_any_request_resumes_and_pays_once(direct_hub, parties, small_atlas):
    run = direct_hub.open(study_of(small_atlas, Roles.among("ABCD")))
    stops = 0
    while run.status().state != "finished":
        # The offer is heard, then a round is answered, and the answers to the next are lost.
        direct_hub.stop_at, stops = len(direct_hub.asked) + 3, stops + 1
        try:
            model = direct_hub.carry_out(run)
        except RunStoppedError:
            assert launch.open_run(direct_hub.home, run.plan.stages).id == run.id
    assert stops >= 5
    assert [each.site.name for each in model.card.validation.by_site] == ["D"]
    assert len(direct_hub.home.registry.catalogue().history["asd"]) == 1
    for party in parties.values():
        assert party.home.ledger.noised_epsilon() == pytest.approx(2, abs=1e-3)


def test_a_lost_validator_needs_no_new_plan_and_a_lost_trainer_keeps_the_encoder(
    direct_hub, parties, small_atlas
):
    run = direct_hub.open(study_of(small_atlas, Roles(tuple("ABCD"), tuple("ABCD"), tuple("CD"))))
    direct_hub.stop_at = 1 + run.status().rounds + 1
    with pytest.raises(RunStoppedError, match="before the first round of training"):
        direct_hub.carry_out(run)
    assert direct_hub.home.registry.catalogue().history == {}

    successor = direct_hub.approved(launch.resume_run(direct_hub.home, run, without=["A"]))
    encoder = direct_hub.home.registry.get("asd-encoder")
    assert [stage.task.kind for stage in successor.plan.stages] == ["train", "evaluate"]
    direct_hub.stop_at = len(direct_hub.asked) + 1 + successor.status().rounds + 1
    with pytest.raises(RunStoppedError, match="validation at C"):
        direct_hub.carry_out(successor)

    direct_hub.home.members.revoke("C")
    with pytest.raises(RunStoppedError, match="No longer enrolled with the plan's keys: C"):
        direct_hub.carry_out(successor)
    assert launch.resume_run(direct_hub.home, successor, without=["C"]).id == successor.id
    card = direct_hub.carry_out(successor).card
    assert card.parent == encoder.sha256
    assert [(each.site.name, each.subjects) for each in card.validation.by_site] == [
        ("D", "held out")
    ]


def subjects_by_stage(site, data, plan):
    source = DataSource(lambda _: data.cohort, lambda _: data)
    held = PlanData(site.home, source, plan, source.survey()[0])
    return [unlabelled(held.subjects_for(step, None)).ids for step in plan.turns_of(site.peer.name)]


def test_held_out_subjects_are_in_no_other_stage_and_only_their_site_knows_them(
    parties, small_atlas
):
    data = synthetic.simulate(synthetic.SyntheticSite("A", 200, time_points=20), small_atlas)
    plan = new_plan(study_of(small_atlas, Roles.among("ABC")), [parties[n].peer for n in "ABC"])
    pretraining, training, validation = subjects_by_stage(parties["A"], data, plan)
    assert pretraining == training
    assert sorted(training + validation) == sorted(data.cohort.ids)
    assert 15 < len(validation) < 90
    fewer = data.take(range(100))
    assert subjects_by_stage(parties["A"], fewer, plan)[2] == [
        each for each in validation if each in fewer.cohort.ids
    ]
    # The plan and the ids are all that a coordinator can know.
    assert subjects_by_stage(parties["B"], data, plan)[2] != validation


@pytest.mark.parametrize(
    ("roles", "validation_epsilon", "expected"),
    [
        (("ABC", "ABC", "ABC"), 2, {"A": 2, "card": 2}),
        (("ABC", "ABC", "ABC"), 3, {"A": 3, "card": 3}),
        (("BCD", "ABC", "A"), 2, {"A": 2, "B": 2, "D": 1, "card": 2}),
        # D pretrains on all of its subjects, and then validates on them.
        (("ABCD", "ABC", "D"), 2, {"A": 2, "D": 2.3, "card": 2.3}),
    ],
)
def test_a_study_costs_what_its_dearest_subject_pays(
    direct_hub, parties, small_atlas, roles, validation_epsilon, expected
):
    study = study_of(small_atlas, Roles(*map(tuple, roles)), 2, validation_epsilon)
    run, expected = direct_hub.open(study), dict(expected)
    screens = {name: dict(describe_plan(parties[name].home, run.plan)) for name in run.plan.names}
    for name in expected.keys() - {"card"}:
        parties[name].home.policy.path.write_text(f"epsilon_cap = {expected[name] + 0.01}")
    assert direct_hub.carry_out(run).card.privacy.epsilon == pytest.approx(
        expected.pop("card"), abs=0.01
    )
    for name, epsilon in expected.items():
        assert f"epsilon {epsilon} in all" in screens[name]["Privacy"]
        assert parties[name].home.ledger.noised_epsilon() == pytest.approx(epsilon, abs=0.01)


def test_the_card_counts_an_outside_encoder_against_those_who_validate(
    direct_hub, parties, small_atlas
):
    pretraining = pretraining_task("connectome", small_atlas)
    encoder = direct_hub.carry_out(direct_hub.open(pretraining, list("ABC"), "encoder"))
    parent = ModelReference(name="encoder", sha256=encoder.sha256)
    card = direct_hub.carry_out(
        direct_hub.open(study_of(small_atlas, Roles.among("ABC"), parent=parent))
    ).card
    assert card.privacy.epsilon == pytest.approx(2.3, abs=0.01)
    assert parties["A"].home.ledger.noised_epsilon() == pytest.approx(2.3, abs=0.01)


def test_a_cohort_cannot_change_between_training_and_validation(direct_hub, parties, small_atlas):
    """Under new ids, subjects who have trained could be held out."""
    site, run = parties["A"], direct_hub.open(study_of(small_atlas, Roles.among("ABC")))
    direct_hub.stop_at = 2
    with pytest.raises(RunStoppedError):
        direct_hub.carry_out(run)
    renamed = tuple(replace(each, id=f"x{each.id}") for each in site.data.cohort.subjects)
    site.data = replace(site.data, cohort=replace(site.data.cohort, subjects=renamed))
    site.restart()
    approve(site.home, run.plan)
    assert site.ask(run.plan, turn=2)[0] == Refusal.COHORT_CHANGED


def test_validation_asked_before_training_is_debited_in_full(direct_hub, parties, small_atlas):
    site = parties["A"]
    model = direct_hub.carry_out(direct_hub.open(study_of(small_atlas, Roles.among("ABC"))))
    trained = Model(model.card.revised(validation=None, cohort_size=1), model.weights)
    hand_on(direct_hub.home.registry, trained)
    plan, before = (
        direct_hub.open(study_of(small_atlas, Roles.among("ABC"))).plan,
        site.home.ledger.debits(),
    )
    assert site.ask(plan, 0, {}, turn=2, parent=trained.sha256)[0] is None
    debit = site.home.ledger.debits()[len(before)]
    assert debit.mu_squared == pytest.approx(0.24 * plan.turns[2].mu_squared)


def test_a_coordinator_cannot_stretch_a_stage(direct_hub, parties, small_atlas):
    run = direct_hub.open(study_of(small_atlas, Roles.among("ABCD")))
    direct_hub.stop_at = 1 + run.status().rounds + 1
    with pytest.raises(RunStoppedError):
        direct_hub.carry_out(run)
    request, body, _ = direct_hub.asked[-1]
    registry, spent = direct_hub.home.registry, parties["A"].home.ledger.debits()
    encoder = Model.load(run.stage_path(run.plan.stages[0]))

    def refusal(name, **changes):
        header, _ = parties[name].site.answer(request.model_copy(update=changes).to_bytes(), body)
        return Reply.from_bytes(header, "reply").refusal

    assert refusal("A") is None
    assert refusal("D") == refusal("A", turn=2) == refusal("A", turn=9) == Refusal.BAD_REQUEST
    # A card that claims less noise would leave training more of the budget than was approved.
    # Invented ancestors would ask whether the site's scans were in them.
    forged = [{"privacy": privacy_terms(0.1, 1e-5, 1)}, {"public_data": True}]
    for card in (*forged, {"ancestors": encoder.ancestry}, {"kind": "source"}):
        cheaper = Model(encoder.card.revised(**card), encoder.weights)
        hand_on(registry, cheaper)
        assert refusal("A", parent=cheaper.sha256) == Refusal.PARENT
    other = Model(encoder.card.revised(cohort_size=10**6), encoder.weights)
    hand_on(registry, other)
    assert refusal("A", parent=other.sha256) in (Refusal.OTHER_REQUEST, Refusal.BAD_REQUEST)
    assert parties["A"].home.ledger.debits() == spent


def test_one_site_validates_alone_but_never_on_scans_that_trained_the_model(
    direct_hub, parties, small_atlas, tmp_path
):
    site = parties["A"]
    site.data = synthetic.simulate(synthetic.SyntheticSite("A", 40, time_points=40), small_atlas)
    site.restart()
    labels = LabelOptions("unread.csv", "dx", "1")
    made = train_at_site(
        site.home.path,
        site.data.take(range(25)),
        tmp_path / "m",
        TrainingOptions(),
        ScanOptions(),
        labels,
    )
    model = Model(made.card.revised(sites=()), made.weights)  # As if it had not yet enrolled.
    direct_hub.home.registry.publish(model, "asd")
    parent = ModelReference(name="asd", sha256=model.sha256)
    task = EvaluateTask(atlas=small_atlas, parent=parent, privacy=privacy_terms(2, 1e-5))

    card = direct_hub.carry_out(direct_hub.open(task, ["A"], "asd")).card
    assert "this site uses 15 subjects" in " ".join(site.told)
    assert [each.name for each in card.validation.sites] == ["A"]


def test_a_simulated_study_learns_and_validates(small_atlas):
    sites = [synthetic.SyntheticSite(name, 80, time_points=100, effect=0.6) for name in "ABCDEF"]
    cohorts = {site.name: synthetic.simulate(site, small_atlas) for site in sites}
    found = simulate(
        study_of(small_atlas, Roles.among(cohorts), epsilon=8), cohorts
    ).card.validation
    assert [each.site.name for each in found.by_site] == ["E", "F"]
    assert found.auc_interval[0] > 0.55


def test_plans_that_would_break_the_terms_cannot_be_made(parties, small_atlas):
    peers = [party.peer for party in parties.values()]
    with pytest.raises(FedboldError, match="at least 3 sites to train"):
        new_plan(study_of(small_atlas, Roles(tuple("ABC"), tuple("AB"), tuple("CD"))), peers)
    with pytest.raises(FedboldError, match="not the participants"):
        new_plan(study_of(small_atlas, Roles.among("ABC")), peers)


@pytest.mark.parametrize("order", [(1, 0), (0, 2), (2, 1), (1, 1), (1, 2, 2), (0, 1, 2, 1)])
def test_stages_out_of_order_cannot_be_planned(parties, small_atlas, order):
    stages = study_of(small_atlas, Roles.among("ABC"))
    with pytest.raises(FedboldError, match="starts from the one before"):
        new_plan([stages[index] for index in order], [parties[name].peer for name in "ABC"])


@pytest.mark.parametrize("is_replanned", [False, True])
def test_a_study_validates_a_model_whose_parent_holds_against_fewer_sites(
    direct_hub, small_atlas, is_replanned
):
    pretraining = pretraining_task("connectome", small_atlas)
    encoder = direct_hub.carry_out(direct_hub.open(pretraining, list("ABC"), "encoder"))
    parent = ModelReference(name="encoder", sha256=encoder.sha256, privacy=encoder.card.privacy)
    run = direct_hub.open(study_of(small_atlas, Roles.among("ABCD"), parent=parent, colluding=2))
    if is_replanned:
        direct_hub.stop_at = len(direct_hub.asked) + 1 + run.status().rounds + 1
        with pytest.raises(RunStoppedError, match="validation at D"):
            direct_hub.carry_out(run)
        run = direct_hub.approved(launch.replan(direct_hub.home, run))
    card = direct_hub.carry_out(run).card
    assert [each.name for each in card.validation.sites] == ["D"]
    assert card.privacy.colluding_sites == 1
