"""The whole flow on synthetic sites: a public model grows as sites join, and a target adapts it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from fedbold_client.adapting import adapt_site
from fedbold_client.evaluation import evaluate_run
from fedbold_client.home import SiteHome
from fedbold_client.training import train_at_site
from fedbold_client.trust import TrustedRegistry
from fedbold_common import files
from fedbold_common.data.atlases import known_atlas
from fedbold_common.data.labels import label_cohort
from fedbold_common.data.options import LabelOptions, ScanOptions
from fedbold_common.data.scans import read_cohort
from fedbold_common.encoders.lookup import make_encoder
from fedbold_common.encoders.memo import remember_features
from fedbold_common.evaluation.metrics import classification_metrics
from fedbold_common.learning.adaptation import AdaptOptions, adapt
from fedbold_common.learning.tasks import FEDERATION_EPSILON, ModelReference, TrainTask
from fedbold_common.learning.training import TrainingOptions, train_together
from fedbold_common.models.card import EncoderName
from fedbold_common.privacy.accounting import DEFAULT_DELTA, privacy_terms
from fedbold_common.progress import Progress, silent
from fedbold_scenarios import simulation
from fedbold_scenarios.synthetic import PATIENT, SyntheticSite, simulate, write_sites
from fedbold_server.registry import Registry

NAME = "synthetic"
_site = partial(SyntheticSite, effect=0.0, coupling=0.25, connectivity_offset=0.15)
PUBLIC = _site("OPEN", 20, repetition_time=2.0, time_points=70, noise=3.0)
CONSORTIUM = (
    _site("NORTH", 70, repetition_time=1.5, time_points=110, noise=1.1),
    _site("EAST", 70, repetition_time=2.0, time_points=90, noise=1.3),
    _site("WEST", 70, repetition_time=3.0, time_points=70, noise=1.2),
)
LATECOMER = _site("SOUTH", 200, repetition_time=2.0, time_points=120, noise=1.2)
TARGET = _site("TARGET", 120, repetition_time=2.5, time_points=140, noise=2.0)


@remember_features()
def run_demo(
    out: Path,
    encoder: EncoderName,
    seed: int = 0,
    device: str = "auto",
    say: Callable[[str], None] = lambda step: None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Leave every party's folder in `out`, and return the target's evaluation of the last model.

    Its `versions` have the target's figures for the model after each step.
    """
    files.require_new(out)
    atlas = known_atlas("aal")
    make_encoder(encoder, atlas.size, device=device)  # Refuses a wrong name or device at once.
    data = files.private_folder(out) / "data"
    labels = LabelOptions(data / "phenotypes.csv", "DX_GROUP", str(PATIENT))
    scans = ScanOptions(preprocessing="synthetic")

    say("1. Six synthetic sites: a planted group effect, and a different scanner at each.")
    write_sites(data, (LATECOMER, TARGET), atlas, seed)
    registry = Registry.create(out / "coordinator")
    late_home, target_home = out / "source-home", out / "target-home"
    for home in (late_home, target_home):
        TrustedRegistry.pin(home, registry.folder, registry.fingerprint())

    say("2. A small public study gives the first model, and the coordinator signs it.")
    public = simulate(PUBLIC, atlas, seed)
    options = TrainingOptions(encoder, public=True, seed=seed, device=device)
    first = train_together({PUBLIC.name: public}, options, progress)
    registry.publish(first, NAME)

    say("3. Three sites continue from it in Flower, with masked sums and differential privacy.")
    task = TrainTask(
        encoder=encoder,
        atlas=atlas,
        classes=public.classes,
        parent=ModelReference(name=NAME, sha256=first.sha256),
        seed=seed,
        privacy=privacy_terms(FEDERATION_EPSILON, DEFAULT_DELTA, colluding_sites=1),
    )
    cohorts = {site.name: simulate(site, atlas, seed) for site in CONSORTIUM}
    second = simulation.simulate(task, cohorts, first, progress, device)
    registry.publish(second, NAME)

    say("4. A site that joins later continues alone. The others spend nothing more.")
    SiteHome(late_home).keys.create(LATECOMER.name)
    parent = TrustedRegistry(late_home).fetch(NAME).model
    late = label_cohort(read_cohort(data / LATECOMER.name), labels)
    options = TrainingOptions(parent=parent, seed=seed, device=device)
    file = out / "source.safetensors"
    third = train_at_site(late_home, late, file, options, scans, labels, progress)
    registry.publish(third, NAME)

    say("5. The target site verifies the model and adapts it to its own unlabelled scans.")
    adapting = AdaptOptions(prevalence=TARGET.prevalence, seed=seed, device=device)
    adapt_site(target_home, data / TARGET.name, NAME, out / "run", adapting, scans, progress)
    target = read_cohort(data / TARGET.name)
    earlier = [adapt(model, target, adapting, progress).predictions for model in (first, second)]

    say("6. Only now are the target's labels opened, to score each version.")
    truth, last = label_cohort(target, labels).labels, evaluate_run(out / "run", labels)
    figures = [classification_metrics(truth, each.score, each.prediction == 1) for each in earlier]
    steps = {
        f"A public study of {PUBLIC.subjects} subjects": figures[0],
        f"Three sites join, with {sum(site.subjects for site in CONSORTIUM)}": figures[1],
        f"One more joins alone, with {LATECOMER.subjects}": last,
    }
    versions = [
        {"step": step, "auc": each["auc"], "balanced_accuracy": each["balanced_accuracy"]}
        for step, each in steps.items()
    ]
    return {**last, "versions": versions}
