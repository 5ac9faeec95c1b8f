"""Every stage keeps its tensors on one device, and gives there what it gives on the CPU."""

import numpy as np
import pytest
import torch

from fedbold_common.data.cohort import Atlas
from fedbold_common.encoders.views import warp
from fedbold_common.learning.adaptation import AdaptOptions, adapt
from fedbold_common.learning.prediction import predict
from fedbold_common.learning.pretraining import pretrain
from fedbold_common.learning.privacy.attacks import attack
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_common.privacy import mechanism
from fedbold_scenarios.synthetic import SyntheticSite, simulate

SOURCE = simulate(SyntheticSite("source", 6, time_points=45, effect=0.6), Atlas(size=50))
TARGET = simulate(SyntheticSite("target", 5, time_points=70, effect=0.6), Atlas(size=50))


def every_stage(encoder, recipe, device):
    """Yields each stage's name and some of its numbers."""
    parent = (
        pretrain({"A": SOURCE.cohort}, encoder, public=True, recipe=recipe, device=device, rounds=1)
        if recipe == "default"
        else None
    )
    if parent:
        yield "pretraining", attack(parent, TARGET.cohort.subjects, None, device)["view agreement"]
        private = train(SOURCE, TrainingOptions(parent=parent, device=device))
        yield "private training", private.weights["head.weight"]
    epochs = 1 if encoder == "graph" else None
    options = TrainingOptions(encoder, private=False, recipe=recipe, epochs=epochs, device=device)
    model = train(SOURCE, options)
    yield "training", attack(model, TARGET.cohort.subjects, TARGET.labels, device)["confidence"]
    for method in ("shot", "mfe") if parent else ("mfe",):
        result = adapt(model, TARGET.cohort, AdaptOptions(epochs=1, device=device, method=method))
        yield method, result.region_importance
    yield "prediction", predict(result.model, SOURCE.cohort.take([0]), device).features


@pytest.mark.parametrize(
    ("encoder", "recipe"), [("connectome", "default"), ("graph", "default"), ("graph", "paper")]
)
def test_every_stage_runs_on_the_device_and_agrees_with_the_cpu(
    request, monkeypatch, encoder, recipe
):
    monkeypatch.setattr(mechanism, "gaussian_noise", lambda shape, _: np.zeros(shape))
    expected = dict(every_stage(encoder, recipe, "cpu"))
    gpu = request.getfixturevalue("gpu")
    for stage, found in every_stage(encoder, recipe, "meta"):
        assert gpu.operations, stage
        gpu.operations = 0
        assert np.linalg.norm(found - expected[stage]) < 0.02 * np.linalg.norm(found), stage


def test_the_stand_in_refuses_what_a_gpu_would(gpu):
    there = torch.tensor([1.0, 2.0], device="meta")
    assert (2 * there).cpu().tolist() == [2, 4]
    with pytest.raises(RuntimeError, match="mixes devices"):
        there + torch.ones(2)
    with pytest.raises((RuntimeError, TypeError)):
        there.numpy()


def test_transfers_do_not_grow_with_the_cohort(gpu):
    model, counts = train(SOURCE, TrainingOptions(private=False)), []
    for size in (5, 40):
        cohort = simulate(SyntheticSite("target", size, time_points=70), Atlas(size=50)).cohort
        gpu.transfers = 0
        predict(adapt(model, cohort, AdaptOptions(device="meta")).model, cohort, "meta")
        counts.append(gpu.transfers)
    assert 0 < counts[0] == counts[1] < 40


@pytest.mark.parametrize(("old", "ratio"), [(40, 1.3), (52, 1 / 1.3)])
def test_the_nyquist_term_that_goes_to_irfft_is_real(monkeypatch, old, ratio):
    """cuFFT reads its imaginary part at some sizes."""
    spectra, irfft = [], torch.fft.irfft
    monkeypatch.setattr(
        torch.fft, "irfft", lambda *given: spectra.append(given[0]) or irfft(*given)
    )
    warp(torch.randn(old, 3, generator=torch.manual_seed(0)), ratio)
    assert not spectra[0][-1].imag.any()
