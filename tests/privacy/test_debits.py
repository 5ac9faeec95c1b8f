"""The noise that is really added, the ledger's debit and the card's epsilon are one number."""

import re
from dataclasses import replace

import numpy as np
import pytest
from dp_accounting import get_epsilon_gaussian

from fedbold_client.home import SiteHome
from fedbold_client.home.ledger import BudgetError
from fedbold_client.record.privacy_record import write_privacy_record
from fedbold_client.training import pretrain_at_site, train_at_site
from fedbold_common.data.cohort import Atlas
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.errors import FedboldError
from fedbold_common.job import Job
from fedbold_common.learning.pretraining import pretrain
from fedbold_common.learning.training import TrainingOptions, train, train_together
from fedbold_common.models.model_file import Model
from fedbold_common.privacy import mechanism
from fedbold_scenarios.synthetic import SyntheticSite, simulate

SITE, OTHER, THIRD = (
    simulate(SyntheticSite(name, subjects=12, time_points=45), Atlas(size=12)) for name in "ABC"
)
LABELS = LabelOptions("unread.csv", "dx", "1")


@pytest.fixture
def home(tmp_path, plugin):
    home = SiteHome(tmp_path / "home")
    home.path.mkdir()
    home.policy.path.write_text(f'plugins = ["{plugin}"]\nepsilon_cap = 10')
    return home


@pytest.fixture
def added(monkeypatch):
    """The mu squared of each array sent, measured with every draw of noise at one deviation."""
    found, contribute = [], Job.contribute
    monkeypatch.setattr(mechanism, "gaussian_noise", lambda shape, *_: np.ones(shape))

    def measured(job, request, round_index, data, *secret):
        sent = contribute(job, request, round_index, data, *secret)
        if job.noised:
            plain, declared = job.statistics(request, round_index, data), job.gives(round_index)
            for name, each in declared.items():
                found.append((each.sensitivity / (sent[name] - plain[name]).min()) ** 2)
        return sent

    monkeypatch.setattr(Job, "contribute", measured)
    return found


def epsilon(mu_squared, delta=1e-5):
    """By Google's accountant."""
    return pytest.approx(get_epsilon_gaussian(mu_squared**-0.5, delta), rel=1e-6)


def debited(home):
    return sum(debit.mu_squared for debit in home.ledger.debits())


def start_from(start, encoder):
    if start == "none":
        return None
    cohorts = {"B": OTHER.cohort, "C": THIRD.cohort} if "two" in start else {"B": OTHER.cohort}
    delta = 1e-8 if "delta" in start else 1e-5
    parent = pretrain(cohorts, encoder, public=start == "public", delta=delta)
    if "public" in start:
        parent = Model(parent.card.revised(public_data=True), parent.weights)
    if "0.1" in start:
        card = parent.card.revised(settings=parent.card.settings | {"networks": 0})
        parent = Model(card, {"reference": parent.weights["reference"]})
    return parent


STARTS = [
    *(
        (start, encoder)
        for start in ("none", "public", "noised", "public and noised")
        for encoder in ("connectome", "graph", "lab:Careless")
    ),
    *((start, "connectome") for start in ("of two sites", "another delta", "of release 0.1")),
]


@pytest.mark.parametrize(("start", "encoder"), STARTS)
def test_training_debits_the_noise_it_added_and_the_card_covers_its_encoder_too(
    start, encoder, home, added, tmp_path
):
    parent = start_from(start, encoder)
    # Each of two sites adds all of the noise, since the other may collude.
    inherited = sum(added) / (2 if "two" in start else 1)
    added.clear()
    options = TrainingOptions(encoder, parent=parent, device="cpu")
    card = train_at_site(home.path, SITE, tmp_path / "m", options, ScanOptions(), LABELS).card
    assert debited(home) == pytest.approx(sum(added), rel=1e-6)
    assert card.privacy.epsilon == epsilon(inherited + sum(added))
    assert card.privacy.epsilon == (4 if parent else 8)


@pytest.mark.parametrize("encoder", ["connectome", "graph", "lab:Careless"])
@pytest.mark.parametrize(
    ("earlier", "given"),
    [({"public": True}, None), ({}, None), ({"epsilon": 60}, None), ({"epsilon": 2}, 3)],
)
def test_a_continued_step_debits_its_own_noise_and_the_card_covers_every_step(
    earlier, given, encoder, home, added, tmp_path
):
    parent = train(OTHER, TrainingOptions(encoder, device="cpu", **earlier))
    inherited = sum(added)
    added.clear()
    options = TrainingOptions(parent=parent, epsilon=given, device="cpu")
    card = train_at_site(home.path, SITE, tmp_path / "m", options, ScanOptions(), LABELS).card
    assert debited(home) == pytest.approx(sum(added), rel=1e-6)
    assert card.privacy.epsilon == epsilon(inherited + sum(added))
    assert card.steps[-1].privacy.epsilon == epsilon(sum(added))
    # A given epsilon is the whole. With none, the step has its usual one.
    assert (card if given else card.steps[-1]).privacy.epsilon == pytest.approx(given or 4)


@pytest.mark.parametrize("start", ["none", "public", "noised", "public and noised"])
def test_the_noise_of_the_sites_that_do_not_collude_meets_the_cards_epsilon(start, added):
    parent = start_from(start, "connectome")
    inherited = sum(added)
    added.clear()
    card = train_together({"A": SITE, "B": OTHER, "C": THIRD}, TrainingOptions(parent=parent)).card
    one_site, honest = sum(added) / 3, 3 - card.privacy.colluding_sites
    assert card.privacy.epsilon == epsilon(inherited + one_site / honest)


@pytest.mark.parametrize("rounds", [1, 3])
@pytest.mark.parametrize("encoder", ["connectome", "graph", "lab:Careless"])
def test_pretraining_debits_the_noise_it_added(encoder, rounds, home, added, tmp_path):
    out = tmp_path / "m"
    card = pretrain_at_site(home, SITE.cohort, out, "A", "cpu", encoder=encoder, rounds=rounds).card
    assert debited(home) == pytest.approx(sum(added), rel=1e-6)
    assert card.privacy.epsilon == epsilon(sum(added))


@pytest.mark.parametrize("shares", [(1, 1), (0.5, 0.51), (-1, 2), (0, 1)])
def test_a_plugins_shares_cannot_come_to_more_than_the_budget(shares, plugin):
    with pytest.raises(FedboldError, match="shares of the privacy budget"):
        pretrain({"A": SITE.cohort}, plugin, settings={"shares": list(shares)})


def test_a_plugin_cannot_leave_out_the_noise_that_its_card_states(plugin):
    with pytest.raises(FedboldError, match="does not keep to the sites and privacy terms"):
        pretrain({"A": SITE.cohort}, plugin, settings={"noised": False})


@pytest.mark.parametrize("encoder", ["connectome", "lab:Careless"])
def test_every_noised_sum_lies_on_one_grid_whatever_the_count(encoder, plugin, monkeypatch):
    sent, contribute = [], Job.contribute
    monkeypatch.setattr(Job, "contribute", lambda *a: sent.append(contribute(*a)) or sent[-1])
    train(SITE, TrainingOptions(parent=pretrain({"B": OTHER.cohort}, encoder)))
    steps = np.concatenate([array.ravel() for each in sent for array in each.values()]) * 2**28
    assert np.array_equal(steps, np.rint(steps))


def test_a_site_refuses_two_subjects_with_one_id(home, tmp_path):
    first, second, *others = SITE.cohort.subjects
    cohort = replace(SITE.cohort, subjects=(first, replace(second, id=first.id), *others))
    twice = replace(SITE, cohort=cohort)
    with pytest.raises(FedboldError, match="2 subjects have the id"):
        train_at_site(home.path, twice, tmp_path / "m", TrainingOptions(), ScanOptions(), LABELS)


@pytest.mark.parametrize("first", [3, 5, 7, 8])
def test_the_epsilon_left_can_be_spent_and_any_more_is_refused_before_training(
    first, home, tmp_path
):
    def spend(amount, name, progress=lambda *_: None):
        options = TrainingOptions(epsilon=amount)
        train_at_site(home.path, SITE, tmp_path / name, options, ScanOptions(), LABELS, progress)

    spend(first, "first")
    write_privacy_record(home, tmp_path / "record.html")
    words = re.sub(r"<[^>]*>", " ", (tmp_path / "record.html").read_text())
    left = float(re.search(r"([\d.]+)\s+Epsilon left", words)[1])
    with pytest.raises(BudgetError, match="past its cap"):
        spend(left + 0.01, "more", lambda *_: pytest.fail("It trained first."))
    spend(left, "rest")
