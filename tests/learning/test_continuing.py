"""Public models, and training that continues from a source model."""

import pytest

from fedbold_common.errors import FedboldError
from fedbold_common.evaluation.metrics import auc
from fedbold_common.learning.prediction import predict_unadapted
from fedbold_common.learning.training import TrainingOptions, train


def accuracy(model, target):
    return auc(target.labels, predict_unadapted(model, target.cohort).score)


@pytest.fixture(scope="module")
def public(site):
    return train(site("source", 100), TrainingOptions(public=True))


def test_a_public_model_says_so_and_is_as_good_as_one_with_no_privacy(site, public, source_model):
    assert public.card.public_data and public.card.privacy is None
    assert not source_model.card.public_data
    assert accuracy(public, site("far")) > accuracy(source_model, site("far")) - 0.02


def test_a_public_model_holds_nothing_of_other_scans(source_model):
    with pytest.raises(FedboldError, match="cannot be public"):
        TrainingOptions(public=True, parent=source_model)
    with pytest.raises(FedboldError, match="contradict"):
        TrainingOptions(public=True, epsilon=4)
