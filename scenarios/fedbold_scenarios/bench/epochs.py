"""Time the graph encoder beside what this machine's arithmetic allows, and check a GPU."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from fedbold_common.data.cohort import Atlas, LabelledCohort
from fedbold_common.encoder_names import BUILT_IN_ENCODERS
from fedbold_common.encoders.devices import pick_device
from fedbold_common.encoders.graph.graphs import Scans
from fedbold_common.encoders.graph.network import Network
from fedbold_common.encoders.graph.settings import PAPER_NETWORK, GraphSettings
from fedbold_common.encoders.schedule import Schedule
from fedbold_common.learning.adaptation import AdaptOptions, adapt
from fedbold_common.learning.adaptation.tuning import Enrichment
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_scenarios.bench import BenchOptions, Figure
from fedbold_scenarios.bench.plain import PlainNetwork, PlainScans
from fedbold_scenarios.synthetic import SyntheticSite, simulate

_EPOCH_FLOP_A_SUBJECT = 44e9 / 140
"""The layers' matrix products, forward and back, in an MFE epoch on scans of 295 x 116."""
_TIME_POINTS, _REGIONS = 295, 116


def time_epochs(options: BenchOptions, folder: Path) -> Iterator[Figure]:
    """Time epochs of MFE and, on a GPU, check its answers too."""
    subjects, device = options.subjects or 140, pick_device(options.device)
    yield from _epochs(subjects, device, plain=False)
    if device != "cpu":
        card = torch.cuda.get_device_properties(device)
        about = f"{card.name}, capability {card.major}.{card.minor}, CUDA {torch.version.cuda}"
        yield Figure("The GPU's memory", card.total_memory / 1e9, "GB", note=about)
        yield from check_gpu(max(subjects, 5), device)


def time_sparse_epochs(options: BenchOptions, folder: Path) -> Iterator[Figure]:
    """Time the same network on sparse `GINConv` layers."""
    return _epochs(options.subjects or 140, pick_device(options.device), plain=True)


def _epochs(subjects: int, device: str, plain: bool) -> Iterator[Figure]:
    cohort = _site("bench", subjects).cohort.subjects
    square = torch.randn(2048, 2048, device=device)
    rate = 2 * len(square) ** 3 / _median_seconds(lambda _: square @ square, 7)
    floor = _EPOCH_FLOP_A_SUBJECT * subjects / rate
    about = f"on {device}, torch {torch.__version__}, {torch.get_num_threads()} threads"
    yield Figure("Matrix products", rate / 1e9, "GFLOP/s", note=about)
    yield Figure("Arithmetic floor of an MFE epoch", floor, "s")
    network, scans = (PlainNetwork, PlainScans) if plain else (Network, Scans)
    paper = GraphSettings.model_validate(PAPER_NETWORK)
    for schedule, settings in ((Schedule(), GraphSettings()), (Schedule("paper"), paper)):
        source = network(_REGIONS, settings).to(device)
        enrichment = Enrichment(source, scans(cohort, settings, device), settings, schedule)
        seconds = _median_seconds(enrichment.epoch, 1 if plain else 7)
        name = f"MFE epoch, {schedule.recipe} recipe{', sparse layers' if plain else ''}"
        yield Figure(name, seconds, "s")
        yield Figure(f"{name} / the floor", seconds / floor, goal=None if plain else 2.5)


def check_gpu(subjects: int, device: str, epochs: int = 150) -> Iterator[Figure]:
    """Compare each encoder's probabilities with the CPU's, and time a long adaptation."""
    source, target = _site("source", 20), _site("target", subjects).cohort
    few = target.take(range(min(subjects, 20)))
    options = AdaptOptions(device=device, prevalence=0.5)
    for encoder in BUILT_IN_ENCODERS:
        answers = []
        for where in ("cpu", device, device):
            model = train(source, TrainingOptions(encoder, private=False, device=where))
            answers.append(
                adapt(model, few, replace(options, device=where)).predictions.probability
            )
        gap, repeat = np.abs(np.diff(np.array(answers), axis=0)).max(axis=1).tolist()
        # Rounding can move a graph's edge that lies at the threshold.
        yield Figure(f"Largest gap to the CPU's probability, {encoder}", gap, goal=0.02)
        yield Figure(f"Largest gap between two runs of a seed, {encoder}", repeat)

    model = train(source, TrainingOptions("graph", private=False, device=device))
    start = time.perf_counter()
    adapt(model, target, replace(options, epochs=epochs))
    seconds = time.perf_counter() - start
    yield Figure(f"Adapting {subjects} subjects for {epochs} epochs", seconds, "s", goal=3)


def _site(name: str, subjects: int) -> LabelledCohort:
    return simulate(SyntheticSite(name, subjects, time_points=_TIME_POINTS), Atlas(size=_REGIONS))


def _median_seconds(work: Callable[[int], torch.Tensor], repeats: int) -> float:
    """Time `work` after a call to warm up. Reading a value back waits for the device."""
    seconds = []
    for index in range(repeats + 1):
        start = time.perf_counter()
        work(index).flatten()[0].item()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])
