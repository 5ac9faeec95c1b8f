"""The whole flow on synthetic sites: pretrain together, train, publish, adapt and evaluate."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedbold_client.adapting import adapt_site
from fedbold_client.evaluation import evaluate_run
from fedbold_client.home import SiteHome
from fedbold_client.training import train_at_site
from fedbold_client.trust import TrustedRegistry
from fedbold_common import files
from fedbold_common.data.atlases import known_atlas
from fedbold_common.data.cohort import LabelledCohort
from fedbold_common.data.labels import label_cohort
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.data.scans import read_cohort
from fedbold_common.encoders.lookup import make_encoder
from fedbold_common.encoders.memo import remember_features
from fedbold_common.evaluation.metrics import classification_metrics
from fedbold_common.learning.adaptation import AdaptOptions
from fedbold_common.learning.prediction import predict_unadapted
from fedbold_common.learning.pretraining import pretraining_task
from fedbold_common.learning.tasks import LONE_SITE_EPSILON
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_common.models.card import EncoderName
from fedbold_common.progress import Progress, silent
from fedbold_scenarios.simulation import simulate
from fedbold_scenarios.synthetic import PATIENT, SyntheticSite, write_sites
from fedbold_server.registry import Registry

_site = partial(SyntheticSite, effect=0.0, coupling=0.5, connectivity_offset=0.15)
UNLABELLED = (
    _site("NORTH", 170, repetition_time=1.5, time_points=110, noise=1.1),
    _site("EAST", 140, repetition_time=2.0, time_points=90, noise=1.3),
    _site("WEST", 160, repetition_time=3.0, time_points=70, noise=1.2),
)
SOURCE = _site("SOURCE", 70, repetition_time=2.0, time_points=150, noise=2.0)
TARGET = _site("TARGET", 80, repetition_time=2.5, time_points=140, noise=2.2)
DRAWS = 5


def run_demo(
    out: Path,
    encoder: EncoderName,
    seed: int = 0,
    device: str = "auto",
    say: Callable[[str], None] = lambda step: None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Leave every party's folder in `out`, and return the target's evaluation.

    Its `without_pretraining` is the same source's mean with no encoder, before adaptation.
    """
    files.require_new(out)
    atlas = known_atlas("aal")
    make_encoder(encoder, atlas.size, device=device)  # Refuses a wrong name or device at once.
    data = files.private_folder(out) / "data"
    labels = LabelOptions(data / "phenotypes.csv", "DX_GROUP", str(PATIENT))

    say("1. Five synthetic sites: a planted group effect, and a different scanner at each.")
    write_sites(data, (*UNLABELLED, SOURCE, TARGET), atlas, seed)
    registry = Registry.create(out / "coordinator")
    source_home, target_home = out / "source-home", out / "target-home"
    for home in (source_home, target_home):
        TrustedRegistry.pin(home, registry.folder, registry.fingerprint())

    say("2. Three sites pretrain an encoder in Flower, with no labels and with masked sums.")
    task = pretraining_task(encoder, atlas, seed=seed, colluding_sites=1)
    cohorts = {site.name: read_cohort(data / site.name) for site in UNLABELLED}
    registry.publish(simulate(task, cohorts, progress=progress, device=device), "encoder")

    say("3. The source site trains on it with differential privacy; the coordinator signs that.")
    SiteHome(source_home).keys.create(SOURCE.name)
    parent = TrustedRegistry(source_home).fetch("encoder").model
    source = label_cohort(read_cohort(data / SOURCE.name), labels)
    training = TrainingOptions(parent=parent, seed=seed, device=device)
    model = train_at_site(
        source_home,
        source,
        out / "source.safetensors",
        training,
        ScanOptions(repetition_time=SOURCE.repetition_time, preprocessing="synthetic"),
        labels,
        progress,
    )
    registry.publish(model, "synthetic")

    say("4. The target site verifies the model and adapts it to its own unlabelled scans.")
    options, scans = (
        AdaptOptions(prevalence=TARGET.prevalence, seed=seed, device=device),
        ScanOptions(preprocessing="synthetic"),
    )
    adapt_site(target_home, data / TARGET.name, "synthetic", out / "run", options, scans, progress)

    say("5. Only now are the target's labels opened, to score the predictions.")
    target = label_cohort(read_cohort(data / TARGET.name), labels)
    alone = replace(training, encoder=encoder, parent=None, epsilon=LONE_SITE_EPSILON)
    rival = _mean_before_adaptation(source, target, alone)
    return {**evaluate_run(out / "run", labels), "without_pretraining": rival}


@remember_features()
def _mean_before_adaptation(
    source: LabelledCohort, target: LabelledCohort, options: TrainingOptions
) -> dict[str, float]:
    """Over several draws of the noise, as one model with no encoder is a lottery."""
    draws = []
    for _ in range(DRAWS):
        answers = predict_unadapted(train(source, options), target.cohort, options.device)
        draws.append(classification_metrics(target.labels, answers.score, answers.score >= 0))
    names = "auc", "balanced_accuracy"
    return {name: float(np.mean([each[name] for each in draws])) for name in names}
