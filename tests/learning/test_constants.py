"""A constant is on the card, and keeps a stored model's answers, but no user sets it."""

import pytest
from sklearn.base import clone

from fedbold import SourceFreeClassifier
from fedbold_common.encoder_names import BUILT_IN_ENCODERS
from fedbold_common.encoders.lookup import encoder_of, encoder_type
from fedbold_common.errors import FedboldError
from fedbold_common.learning.pretraining import pretrain
from fedbold_common.learning.training import TrainingOptions
from fedbold_common.models.model_file import Model


@pytest.mark.parametrize("name", BUILT_IN_ENCODERS)
def test_a_constant_is_refused_with_the_settings_that_there_are(site, name):
    kind = encoder_type(name).settings_type
    assert kind.constants < kind.model_fields.keys()
    for constant in kind.constants:
        with pytest.raises(FedboldError, match=f"no value for {constant}, .* are steps, mfe_rate"):
            TrainingOptions(name, {constant: 1})
    with pytest.raises(FedboldError, match="no value for smoothing"):
        pretrain({"A": site("A", 6).cohort}, name, settings={"smoothing": 1})


def test_a_stored_card_keeps_its_own_constants_and_can_be_refitted(site, source_model):
    card = source_model.card.revised(settings=source_model.card.settings | {"smoothing": 0.25})
    assert encoder_of(card).settings.smoothing == 0.25
    labelled = site("A", 12)
    again = clone(SourceFreeClassifier.load(Model(card, source_model.weights)))
    assert again.fit(labelled.cohort, labelled.labels).model_.card.settings["smoothing"] == 1.5
