import numpy as np
import pytest

from fedbold_common.data.cohort import Atlas
from fedbold_common.errors import FedboldError
from fedbold_common.learning import private_head
from fedbold_common.learning.pretraining import pretrain
from fedbold_common.learning.privacy.audit import audit_model, audit_pretraining, audit_training
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_common.privacy import mechanism
from fedbold_scenarios.synthetic import SyntheticSite, simulate

SITE = simulate(SyntheticSite("site", subjects=60, time_points=60), Atlas(size=40))


def best(audit):
    return audit.attacks[audit.strongest]


def test_it_finds_the_leak_in_a_model_with_no_privacy():
    members, others = SITE.take(range(30)), SITE.take(range(30, 60))
    model = train(members, TrainingOptions(private=False))
    audit = audit_model(model, members, others)
    assert best(audit).auc > 0.9
    assert best(audit).true_positive_rate > 0.5
    assert audit.guarantee is None
    with pytest.raises(FedboldError, match="both members and non-members"):
        audit_model(model, members, SITE)


def test_it_finds_nothing_where_nobody_was_a_member():
    stranger = simulate(SyntheticSite("other", subjects=30), Atlas(size=40))
    model = train(stranger, TrainingOptions(private=False))
    assert best(audit_model(model, SITE.take(range(30)), SITE.take(range(30, 60)))).auc < 0.7


@pytest.mark.parametrize(
    ("audit_recipe", "encoder", "pretrained"),
    [
        (audit_training, "connectome", False),
        (audit_training, "connectome", True),
        (audit_pretraining, "connectome", False),
        (audit_pretraining, "graph", False),
    ],
)
def test_only_the_noise_keeps_attacks_within_the_trade_off_curve(
    audit_recipe, encoder, pretrained, monkeypatch
):
    others = simulate(SyntheticSite("other", subjects=30), Atlas(size=40)).cohort
    options = TrainingOptions(encoder, parent=pretrain({"other": others}) if pretrained else None)
    repeats = 40 if encoder == "connectome" else 10
    private = audit_recipe(SITE, options, repeats=repeats)
    assert not private.exceeds_guarantee
    assert best(private).auc < private.guarantee.auc + 0.08

    monkeypatch.setattr(mechanism, "gaussian_noise", lambda shape, _: np.zeros(shape))
    monkeypatch.setattr("fedbold_common.encoders.networks.shrink_noise", lambda sums, _: sums)
    assert audit_recipe(SITE, options, repeats=repeats).exceeds_guarantee


@pytest.mark.parametrize("detail", [0.0, 0.9])
def test_only_the_noise_hides_who_continued_a_model_from_someone_who_holds_its_parent(
    detail, monkeypatch
):
    monkeypatch.setattr(private_head, "detail_share", lambda noise: detail)
    others = simulate(SyntheticSite("other", subjects=30), Atlas(size=40))
    options = TrainingOptions(parent=train(others, TrainingOptions(epsilon=30)))
    private = audit_training(SITE, options, repeats=20)
    assert "reconstruction of the change" in private.attacks
    assert private.guarantee.auc == pytest.approx(0.743, abs=0.001)  # That of the step's epsilon 4.
    assert not private.exceeds_guarantee

    monkeypatch.setattr(mechanism, "gaussian_noise", lambda shape, _: np.zeros(shape))
    assert audit_training(SITE, options, repeats=20).exceeds_guarantee


def test_it_finds_who_pretrained_a_graph_encoder_without_noise():
    audit = audit_pretraining(SITE, TrainingOptions(encoder="graph", private=False), repeats=10)
    assert best(audit).auc > 0.9
    assert audit.guarantee is None
