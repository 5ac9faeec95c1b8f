"""A card states an epsilon only where it is true."""

import pytest

from fedbold_common.data.cohort import Atlas
from fedbold_common.errors import FedboldError
from fedbold_common.job import run_here
from fedbold_common.learning.pretraining import pretrain
from fedbold_common.learning.tasks import EvaluateTask, ModelReference, TrainTask
from fedbold_common.learning.training import TrainingOptions, train, train_together
from fedbold_common.models.card import Contributor
from fedbold_common.models.describe import describe_card, privacy_statement
from fedbold_common.models.model_file import Model
from fedbold_common.privacy.accounting import mu_squared_of, privacy_terms
from fedbold_scenarios.synthetic import SyntheticSite, simulate

SITE = simulate(SyntheticSite("site", subjects=80, time_points=60), Atlas(size=12))
US, THEM = (Contributor(name=name, fingerprint=name * 64) for name in "ab")
FULL = mu_squared_of(privacy_terms(8, 1e-5))
NOISED = privacy_terms(2, 1e-5)


def encoder_with(**card):
    encoder = pretrain({"site": SITE.cohort}, public=True)
    return Model(encoder.card.revised(**{"public_data": False, **card}), encoder.weights)


def spent_on(site, **card):
    """The mu squared that the head's noise really stands for."""
    parent = encoder_with(**card)
    task = TrainTask(
        encoder="connectome",
        atlas=SITE.cohort.atlas,
        classes=SITE.classes,
        parent=ModelReference(name="encoder", sha256=parent.sha256),
        privacy=privacy_terms(8, 1e-5),
    )
    job = task.job([site] if site else [], parent)
    model = run_here(job, [SITE])
    assert (model.card.privacy.epsilon, model.card.parent) == (8, parent.sha256)
    sums = [each for index in range(job.rounds) for each in job.gives(index).values()]
    return pytest.approx(sum((each.sensitivity / job.total_noise(each)) ** 2 for each in sums))


def test_the_defaults_and_their_plain_words():
    alone, together = (
        train(SITE).card,
        train_together(
            {name: SITE.take(range(start, 80, 3)) for start, name in enumerate("ABC")}
        ).card,
    )
    assert (alone.privacy, together.privacy) == (privacy_terms(8, 1e-5), privacy_terms(2, 1e-5, 1))
    assert "AUC 0.88" in privacy_statement(alone)
    assert "AUC 0.64" in privacy_statement(together)
    assert "at most 1 of the sites" in privacy_statement(together)
    assert "No formal guarantee" in privacy_statement(
        train(SITE, TrainingOptions(private=False)).card
    )


def test_the_cohort_size_is_noised():
    assert len({train(SITE).card.cohort_size for _ in range(12)}) > 1


def test_only_an_encoder_from_public_scans_costs_nothing():
    assert spent_on(None, public_data=True) == FULL


def test_the_card_shows_each_ancestors_terms():
    parent = encoder_with(sites=(THEM,), privacy=NOISED)
    model = train(SITE, TrainingOptions(parent=parent, epsilon=8))
    copy = model.copy_with(preprocessing="dparsf")
    assert copy.card.lineage == {parent.sha256, model.sha256}
    first, second = (text for heading, text in describe_card(copy.card) if heading == "Made from")
    assert f"encoder {parent.sha256[:12]} of b: epsilon 2," in first
    assert f"{model.sha256[:12]} of an unnamed site: epsilon 8," in second


@pytest.mark.parametrize(
    ("site", "contributors"), [(US, (THEM,)), (US, (THEM, US)), (None, (THEM,))]
)
def test_any_other_encoder_is_paid_for_or_refused_whoever_made_it(site, contributors):
    assert spent_on(site, sites=contributors, privacy=NOISED) == FULL - mu_squared_of(NOISED)
    with pytest.raises(FedboldError, match="leaves nothing"):
        spent_on(site, sites=contributors, privacy=privacy_terms(8, 1e-5))
    with pytest.raises(FedboldError, match="made without noise"):
        spent_on(site, sites=contributors)


def test_validation_raises_the_epsilon_on_the_card_and_a_training_site_gives_none():
    model = train(SITE, site=US)
    task = EvaluateTask(
        atlas=model.card.atlas,
        parent=ModelReference(name="model", sha256=model.sha256),
        privacy=privacy_terms(8, 1e-5),
    )
    card = run_here(task.job([THEM], model), [SITE]).card
    assert run_here(task.job([US], model), [SITE]).card.validation is None
    assert mu_squared_of(card.privacy) == pytest.approx(2 * FULL)
