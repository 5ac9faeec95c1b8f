"""What fedbold costs in time, memory and traffic.

A part is a function that takes `BenchOptions` and an empty folder, and yields `Figure`s. To add
one, name it in `PARTS`.
"""

import pkgutil
import sys
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from fedbold_common.encoders.devices import require_device
from fedbold_common.errors import FedboldError
from fedbold_common.progress import Progress, silent

# Parts run in this order. Those that measure memory come before torch is loaded, since a child
# process inherits its parent's peak.
PARTS = {
    "commands": "processes:time_commands",
    "large": "processes:time_large_atlas",
    "growth": "processes:time_growth",
    "compare": "processes:time_compare_growth",
    "extract": "extraction:time_extraction",
    "report": "report:time_report",
    "sharing": "sharing:time_sharing",
    "epochs": "epochs:time_epochs",
    "sparse": "epochs:time_sparse_epochs",
    "rounds": "federation:time_rounds",
    "study": "federation:time_study",
    "faults": "faults:strike_faults",
}


@dataclass(frozen=True)
class Figure:
    """One row of the results. `goal` is the most that the project allows itself."""

    name: str
    value: float
    unit: str = ""
    goal: float | None = None
    peak_gb: float | None = None
    note: str = ""
    is_failure: bool = False
    """A broken promise fails the command. A missed goal of speed does not."""

    def cells(self) -> list[str]:
        """Write the name, the value, the peak, the goal, whether it is met, and the note."""
        value, peak, goal = (
            "" if each is None else f"{float(f'{each:.3g}'):g}"
            for each in (self.value, self.peak_gb, self.goal)
        )
        is_met = "" if self.goal is None else "yes" if self.value <= self.goal else "no"
        return [self.name, f"{value} {self.unit}", peak, goal, is_met, self.note]


@dataclass(frozen=True)
class BenchOptions:
    """The sizes and inputs of the parts. A size that is not given is each part's own."""

    subjects: int | None = None
    regions: int | None = None
    sites: int = 3
    rounds: int = 10
    faults: int = 100
    simulated: bool = False
    data: Path | None = None
    against: Path | None = None
    seed: int = 0
    device: str = "auto"
    progress: Progress = silent

    def __post_init__(self) -> None:
        require_device(self.device)
        if self.data and not any(self.data.glob("*.1D")):
            raise FedboldError(f"{self.data} holds no .1D files, which the nilearn script reads.")
        if self.against and not (self.against / "client" / "fedbold_client").is_dir():
            raise FedboldError(f"{self.against} is not a checkout of fedbold.")


def run_bench(parts: Collection[str], options: BenchOptions) -> list[tuple[str, Figure]]:
    """Run the named parts, or else the usual ones, and return each figure with its part's name."""
    if unknown := set(parts) - PARTS.keys():
        raise FedboldError(f"There is no part {min(unknown)!r}. Use {', '.join(PARTS)}.")
    on_cpu = ["commands", "large", "growth"] if options.device in ("auto", "cpu") else []
    chosen = [name for name in PARTS if name in (parts or [*on_cpu, "epochs"])]
    figures = []
    for done, name in enumerate(chosen):
        options.progress("Parts", done, len(chosen))
        part = pkgutil.resolve_name(f"{__name__}.{PARTS[name]}")
        with tempfile.TemporaryDirectory() as folder:
            figures += [(name, figure) for figure in part(options, Path(folder))]
    options.progress("Parts", len(chosen), len(chosen))
    return figures


def gigabytes(max_rss: int) -> float:
    """Convert a process's peak, which macOS counts in bytes and Linux in kibibytes."""
    return max_rss * (1 if sys.platform == "darwin" else 1024) / 1e9
