"""A source model of any release can be continued from."""

import numpy as np
import pytest

from fedbold_client.home import SiteHome
from fedbold_common.data.scans import read_cohort
from fedbold_common.learning.prediction import predict_unadapted
from fedbold_common.models.model_file import Model

LABELS = "--labels scans/phenotypes.csv --label-column DX_GROUP --positive 1"
PRIVATE = ["connectome-private", "validated", "graph-private"]


@pytest.mark.parametrize("name", [*PRIVATE, "connectome-open", "graph-open", "graph-paper"])
def test_a_source_model_is_continued_and_keeps_what_it_knew(run, name):
    parent = SiteHome("TARGET").registry.fetch(name).model
    parent.save("parent.safetensors")
    line = f"site-client train scans/TARGET {LABELS} --from parent.safetensors --home NEW --yes"
    line += " --device cpu --out next.safetensors"
    if name not in PRIVATE:
        assert "not public" in run(line, fails=True)
    run(line if name in PRIVATE else f"{line} --no-privacy")

    model = Model.load("next.safetensors")
    assert model.card.steps[0].privacy == parent.card.privacy
    assert (len(model.card.steps), model.card.parent) == (2, parent.sha256)
    # The others are mostly noise, or had two epochs, so a step rightly outweighs them.
    if name.endswith("open"):
        scans = read_cohort("scans/TARGET", atlas=parent.card.atlas)
        scores = [predict_unadapted(each, scans, "cpu").score for each in (parent, model)]
        assert np.corrcoef(scores)[0, 1] > 0.5
    run("site-client adapt scans/TARGET --model next.safetensors --out again --home NEW --epochs 1")
