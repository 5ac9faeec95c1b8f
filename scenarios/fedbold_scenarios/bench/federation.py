"""What rounds and whole studies cost in time and traffic, among real or simulated sites."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fedbold_common.data.atlases import known_atlas
from fedbold_common.data.cohort import Classes
from fedbold_common.errors import FedboldError
from fedbold_common.learning.pretraining import pretraining_task
from fedbold_common.learning.tasks import TrainTask
from fedbold_common.models.card import DEFAULT_ENCODER
from fedbold_common.privacy.accounting import DEFAULT_DELTA
from fedbold_common.progress import Progress
from fedbold_common.protocol.plan import DEFAULT_COLLUDING_SITES, Stage
from fedbold_scenarios import simulation, synthetic
from fedbold_scenarios.bench import BenchOptions, Figure
from fedbold_scenarios.deployment import synthetic_deployment
from fedbold_scenarios.synthetic import SyntheticSite
from fedbold_server.federation.launch import carry_out, open_run
from fedbold_server.federation.planning import Roles, federation_terms, plan_study, validation_terms
from fedbold_server.federation.server_app import Watch
from fedbold_server.federation.waiting import Cause


class _RoundMeter:
    """A `Progress` that notes each round's seconds and bytes. `traffic` gives the bytes so far."""

    def __init__(self, traffic: Callable[[], int], progress: Progress) -> None:
        self._traffic, self._progress = traffic, progress
        self._last = (0.0, 0)
        self._rounds: dict[str, list[tuple[float, int]]] = defaultdict(list)

    def __call__(self, stage: str, done: int, total: int) -> None:
        moment, size = time.perf_counter(), self._traffic()
        # Each site validates in a step of its own, "validation at NAME".
        stage = stage.partition(" at ")[0].removeprefix("Federated ")
        if done:
            self._rounds[stage].append((moment - self._last[0], size - self._last[1]))
        self._last = (moment, size)
        self._progress(stage, done, total)

    def figures(self) -> Iterator[Figure]:
        """Yield each stage's mean round, as some travel together. Traffic is both ways."""
        for stage, rounds in self._rounds.items():
            seconds, sizes = zip(*rounds, strict=True)
            note = f"the slowest of {len(rounds)} took {max(seconds):.2f} s"
            yield Figure(f"A round of {stage}", statistics.mean(seconds), "s", note=note)
            yield Figure(f"Traffic of a round of {stage}", statistics.mean(sizes) / 1e6, "MB")


def time_rounds(options: BenchOptions, folder: Path) -> Iterator[Figure]:
    """Time rounds of gradient pretraining, which has the largest messages.

    Each site has ten short scans, so there is little training, and what there is counts too.
    """
    atlas = known_atlas("aal")
    sites = [SyntheticSite(name, subjects=10, time_points=60) for name in "ABC"]
    with synthetic_deployment(sites, atlas) as live:
        for site in sites:
            live.site(site.name).policy.path.write_text('scans = "consented"')
        task = pretraining_task("graph", atlas, private=False, rounds=options.rounds)
        run = open_run(live.home, task)
        live.approve(run.plan)
        meter = _RoundMeter(live.bytes_passed, options.progress)
        carry_out(live.home, run, Watch(progress=meter))
        reply_bytes = max(path.stat().st_size for path in live.folder.glob("A/plans/*/*.reply"))
    yield from meter.figures()
    yield Figure("Largest reply", reply_bytes / 1e6, "MB")


def time_study(options: BenchOptions, folder: Path) -> Iterator[Figure]:
    """Time what `coordinator study` does by default, among synthetic sites."""
    if (subjects := options.subjects or 100) < 20:
        raise FedboldError(f"`subjects` is {subjects}, too few for a study. Give 20 or more.")
    sites = [SyntheticSite(f"site-{number + 1:03d}", subjects) for number in range(options.sites)]
    training = TrainTask(
        encoder=DEFAULT_ENCODER,
        atlas=known_atlas("aal"),
        classes=Classes(positive="patient", negative="control"),
        privacy=federation_terms(None, DEFAULT_DELTA, DEFAULT_COLLUDING_SITES),
    )
    roles = Roles.among([site.name for site in sites])
    study = plan_study("model", roles, training, validation_terms(None, DEFAULT_DELTA))
    measure = _simulated_study if options.simulated else _real_study
    return measure(study, sites, options.progress)


def _real_study(
    study: Sequence[Stage], sites: list[SyntheticSite], progress: Progress
) -> Iterator[Figure]:
    undecided: set[str] = set()
    approved_at: list[float] = []
    with synthetic_deployment(sites, study[0].task.atlas) as live:
        run = open_run(live.home, study)

        def approve_once_all_wait(message: str) -> None:
            if Cause.UNDECIDED in message and not approved_at:
                undecided.add(message.partition(":")[0])
                if len(undecided) == len(sites):
                    live.approve(run.plan)
                    approved_at.append(time.perf_counter())

        meter = _RoundMeter(live.bytes_passed, progress)
        carry_out(live.home, run, Watch(approve_once_all_wait, meter))
        seconds = time.perf_counter() - approved_at[0]
    yield Figure("The whole study, from the last approval", seconds, "s")
    yield from meter.figures()


def _simulated_study(
    study: Sequence[Stage], sites: list[SyntheticSite], progress: Progress
) -> Iterator[Figure]:
    cohorts = {site.name: synthetic.simulate(site, study[0].task.atlas) for site in sites}
    sizes: list[int] = []
    meter, began = _RoundMeter(lambda: sum(sizes), progress), time.perf_counter()
    simulation.simulate(study, cohorts, progress=meter, device="cpu", on_message=sizes.append)
    yield Figure("The whole study, with the sites in turn", time.perf_counter() - began, "s")
    yield from meter.figures()
