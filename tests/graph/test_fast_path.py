import numpy as np
import pytest
import torch

from fedbold_common.data.cohort import Subject
from fedbold_common.encoders.graph.graphs import Scans, whiten
from fedbold_common.encoders.graph.network import Network
from fedbold_common.encoders.graph.settings import GraphSettings
from fedbold_common.encoders.lookup import make_encoder
from fedbold_common.encoders.schedule import Schedule
from fedbold_common.encoders.views import VIEW_NAMES, View, fixed_views
from fedbold_common.learning.adaptation.tuning import Enrichment
from fedbold_scenarios.bench.plain import PlainNetwork, PlainScans

CPU = "cpu"
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="this machine has no GPU")


@pytest.mark.parametrize("view", [View(), View(ratio=1.3), View(window=100), View(share=0.85)])
@pytest.mark.parametrize("capability", ["AVX2", "AVX512"])
def test_outputs_and_gradients_equal_sparse_ginconv(
    encoder, awkward_subjects, view, capability, monkeypatch
):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    generator = torch.Generator().manual_seed(0)
    weights = Network(16, encoder.settings).state_dict()
    for value in weights.values():
        # Attention and epsilon start at zero, where a mistake in them would not show.
        if value.is_floating_point():
            value += 0.1 * torch.randn(value.shape, generator=generator)
    results = []
    for network_type, scans_type in [(Network, Scans), (PlainNetwork, PlainScans)]:
        network = network_type(16, encoder.settings)
        network.load_state_dict(weights)
        scans = scans_type(awkward_subjects, encoder.settings, CPU)
        features = network(scans.graphs([4, 0, 2, 1, 3], view))
        network.head(features).sin().sum().backward()
        results.append({"": features} | {n: p.grad for n, p in network.named_parameters()})
    for name, plain in results[1].items():
        assert (results[0][name] - plain).norm() <= 1e-3 * plain.norm() + 1e-7, name
        assert plain.any(), name


def test_graphs_keep_30_percent_and_leave_flat_regions_alone(encoder, awkward_subjects):
    scans = encoder.scans(awkward_subjects)
    for view in (view for name in VIEW_NAMES for view in fixed_views(name)):
        adjacency = scans.graphs([0, 1], view).adjacency
        assert torch.equal(adjacency, adjacency.mT)
        assert (adjacency.sum((1, 2)) == 2 * 36).all()
        assert not adjacency[:, 3].any()
        assert not scans.graphs([5], view).adjacency.any()


def test_no_window_spans_two_runs(encoder, awkward_subjects):
    both = awkward_subjects[2]
    scans = encoder.scans([both, *(Subject("", (run,)) for run in both.runs)])
    assert torch.equal(scans.graphs([0], View()).adjacency, scans.graphs([1, 2], View()).adjacency)


@pytest.mark.parametrize("length", [10, 50])
def test_whitening_is_a_power_of_the_correlation_matrix(length):
    run = torch.randn(length, 16, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    twice_half = run @ torch.linalg.inv(run.T @ run / length + torch.eye(16)) @ run.T
    torch.testing.assert_close(whiten(run, 0.5) @ whiten(run, 0.5).T, twice_half)


def test_batches_shrink_for_a_large_atlas():
    subjects = [Subject("", (np.zeros((100, 1000), np.float32),))] * 21
    batches = Scans(subjects, GraphSettings(whitening=0), CPU).batches(64, np.random.default_rng(0))
    assert sorted(np.concatenate(batches)) == list(range(21))
    assert {len(batch) for batch in batches} == {3, 4}


def enrichment_on(device, encoder, recipe, source, subjects):
    encoder = type(encoder)(16, encoder.settings, device)
    return Enrichment(
        encoder.network(source), encoder.scans(subjects), encoder.settings, Schedule(recipe)
    )


def test_an_epoch_reads_nothing_back_from_the_device(encoder, recipe, source, awkward_subjects):
    # The meta device holds no values, so reading one, or a shape that depends on one, raises.
    assert enrichment_on("meta", encoder, recipe, source, awkward_subjects).epoch(0).is_meta


@needs_cuda
def test_cuda_agrees_with_the_cpu(encoder, recipe, source, sites):
    subjects = sites["A"].cohort.subjects
    on_gpu = make_encoder("graph", 16, encoder.settings.model_dump(), "cuda")
    # Rounding can move an edge that lies at the threshold.
    np.testing.assert_allclose(
        on_gpu.score(source, subjects).logits, encoder.score(source, subjects).logits, atol=0.05
    )
    cpu, cuda = (enrichment_on(each, encoder, recipe, source, subjects) for each in ("cpu", "cuda"))
    torch.testing.assert_close(cuda.epoch(0).cpu(), cpu.epoch(0), rtol=0.02, atol=1e-3)
