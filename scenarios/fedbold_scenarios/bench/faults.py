"""Seeded kills, freezes and cut connections, struck one by one into real runs with noise."""

import random
import re
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fedbold_common.data.atlases import known_atlas
from fedbold_common.learning.pretraining import pretraining_task
from fedbold_scenarios.bench import BenchOptions, Figure
from fedbold_scenarios.deployment import COORDINATOR, LocalDeployment, synthetic_deployment
from fedbold_scenarios.synthetic import SyntheticSite
from fedbold_server.federation.launch import open_run
from fedbold_server.federation.run_store import FederatedRun

RECOVERY_LIMIT_SECONDS = 30
_COMMAND = "command"
_SITES = ("alpha", "beta", "gamma")
_ROUNDS, _SPARE_ROUNDS = 60, 10
_WAIT_SECONDS = 10
_GIVE_UP_SECONDS = 120


@dataclass(frozen=True)
class Fault:
    kind: str
    target: str
    delay: float
    """Seconds after a round's end, which spreads the faults over the parts of a round."""
    seconds: float


@dataclass(frozen=True)
class Recovery:
    fault: Fault
    seconds: float
    """From the fault's end until two more rounds are done, so that one lies wholly after it."""
    stopped_saying: str | None


def draw_faults(count: int, seed: int) -> list[Fault]:
    """One in five lasts long enough for a site to fall silent, or for the run to stop."""
    generator, faults = random.Random(seed), []
    for _ in range(count):
        kind = generator.choice(["kill", "freeze", "cut"])
        if kind == "cut":
            kind = generator.choice(["reset", "silent cut", "one dropped connection"])
        targets = (*_SITES, COORDINATOR, _COMMAND) if kind in ("kill", "freeze") else _SITES
        lasts = (11, 25) if generator.random() < 0.2 else (0.1, 2)
        target, delay = generator.choice(targets), generator.uniform(0, 0.3)
        faults.append(Fault(kind, target, delay, generator.uniform(*lasts)))
    return faults


def strike_faults(options: BenchOptions, folder: Path) -> Iterator[Figure]:
    """Measure how runs recover, and name every breach of what a run promises."""
    count = options.faults
    atlas, faults = known_atlas("aal"), draw_faults(count, options.seed)
    recoveries: list[Recovery] = []
    problems, runs = [], 0
    sites = [SyntheticSite(name, subjects=20, time_points=60) for name in _SITES]
    with synthetic_deployment(sites, atlas) as live:
        while len(recoveries) < count:
            runs += 1
            task = pretraining_task("connectome", atlas, rounds=_ROUNDS, epsilon=0.5)
            run = _StruckRun(live, open_run(live.home, task, publish_as=f"encoder-{runs}"))
            while len(recoveries) < count and run.rounds_done() < _ROUNDS - _SPARE_ROUNDS:
                recoveries.append(run.strike(faults[len(recoveries)]))
                options.progress("Faults", len(recoveries), count)
            problems += run.finish()
    problems += [f"Process {pid} or a child was left." for pid in live.processes_left()]
    problems += filter(None, map(_problem, recoveries))
    seconds = [each.seconds for each in recoveries]
    kinds = ", ".join(f"{n} {kind}" for kind, n in Counter(each.kind for each in faults).items())
    yield Figure("Faults", count, note=kinds)
    yield Figure("Rounds", runs * _ROUNDS)
    yield Figure("Stopped and resumed", sum(each.stopped_saying is not None for each in recoveries))
    yield Figure("Median recovery", statistics.median(seconds), "s")
    yield Figure("Slowest recovery", max(seconds), "s", goal=RECOVERY_LIMIT_SECONDS)
    note = " ".join(problems)
    yield Figure("Broken promises", len(problems), goal=0, note=note, is_failure=bool(problems))


def _problem(recovery: Recovery) -> str | None:
    fault, said = recovery.fault, recovery.stopped_saying
    if said is not None and fault.target not in said:
        return f"After {fault} the run stopped without naming it: {said}"
    if recovery.seconds > RECOVERY_LIMIT_SECONDS:
        return f"After {fault} the run took {recovery.seconds:.0f} s to go on."
    return None


class _StruckRun:
    """One run, carried out by a real `coordinator resume`."""

    def __init__(self, live: LocalDeployment, run: FederatedRun) -> None:
        self._live, self._run = live, run
        self._output = live.folder / f"{_COMMAND}.out"
        self._output.unlink(missing_ok=True)
        live.approve(run.plan)
        self._start(_COMMAND)
        live.wait_until(self.rounds_done)

    def rounds_done(self) -> int:
        return self._run.status().rounds_done

    def strike(self, fault: Fault) -> Recovery:
        time.sleep(fault.delay)
        self._inflict(fault)
        ended, goal, said = time.monotonic(), min(self.rounds_done() + 2, _ROUNDS), None
        while self.rounds_done() < goal and time.monotonic() - ended < _GIVE_UP_SECONDS:
            if self._live.processes[_COMMAND].poll():
                said = self._output.read_text().rpartition("Waited ")[2].partition("\n")[0]
                self._start(_COMMAND)
            time.sleep(0.05)
        return Recovery(fault, time.monotonic() - ended, said)

    def finish(self) -> list[str]:
        """Let the run end, and check that each round was done, answered and debited once."""
        self._live.processes[_COMMAND].wait(_GIVE_UP_SECONDS)
        del self._live.processes[_COMMAND]
        run, status, problems = self._run, self._run.status(), []
        if (status.state, status.rounds_done) != ("finished", _ROUNDS):
            problems.append(f"Run {run.id} is {status.state}: {status.note}")
        # The service carries the run on while its command is away.
        by_service = (self._live.folder / f"{COORDINATOR}.out").read_text()
        told = re.findall(r"Finished round (\d+) of", self._output.read_text())
        told += re.findall(rf"{run.id}: Finished round (\d+) of", by_service)
        if len(told) != len(set(told)) or str(_ROUNDS) not in told:
            problems.append(f"Run {run.id} finished these rounds: {', '.join(told)}.")
        for name in _SITES:
            site, plan = self._live.site(name), run.plan.short_hash
            debits = [each.what for each in site.ledger.debits() if plan in each.what]
            replies = {e.sha256 for e in site.log.read().entries if e.release and plan in e.detail}
            if not len(debits) == len(set(debits)) == len(replies) == _ROUNDS:
                problems.append(
                    f"{name} has {len(debits)} debits and {len(replies)} different replies for "
                    f"the {_ROUNDS} rounds of run {run.id}."
                )
        return problems

    def _inflict(self, fault: Fault) -> None:
        live, target = self._live, fault.target
        if fault.kind == "kill":
            live.kill(target)
            time.sleep(fault.seconds)
            self._start(target)
        elif fault.kind == "freeze":
            live.freeze(target)
            time.sleep(fault.seconds)
            live.thaw(target)
        elif fault.kind == "one dropped connection":
            relay = live.relays[target]
            drops = relay.drops
            relay.drop_after(round(fault.seconds * 20_000) % 40_000)
            live.wait_until(lambda: relay.drops > drops, pause=0.02)
        else:
            relay = live.relays[target]
            (relay.cut if fault.kind == "reset" else relay.swallow)()
            time.sleep(fault.seconds)
            relay.mend()

    def _start(self, name: str) -> None:
        if name == _COMMAND:
            words = ["resume", self._run.id, "--wait", str(_WAIT_SECONDS)]
            self._live.spawn(_COMMAND, COORDINATOR, words)
        else:
            self._live.start(name)
