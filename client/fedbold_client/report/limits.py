"""The thresholds at which a scanner's `decision` changes, as a reader should see them."""

from dataclasses import dataclass
from typing import Literal

from fedbold_client.run_folder import Run, ScannerSummary
from fedbold_common.pages import decimal, percent


@dataclass(frozen=True)
class Limits:
    """Negative up to `low`, positive from `high`, and deferred between them."""

    measure: Literal["probability", "score"]
    low: float
    high: float

    def __str__(self) -> str:
        if self.measure == "score":
            return f"positive above a score of {decimal(self.high)}, and otherwise negative"
        positive = f"positive from a probability of {percent(self.high)}"
        if self.low == self.high:
            return f"{positive}, and otherwise negative"
        return f"{positive}, negative up to {percent(self.low)}, and deferred between"


def decision_limits(run: Run) -> dict[str, Limits | None]:
    """By the scanner's name. A scanner that decides for nobody has none."""
    return {each.name: _limits(run, each) for each in run.summary.scanners}


def _limits(run: Run, scanner: ScannerSummary) -> Limits | None:
    own = run.table.scanner == scanner.name
    if (run.table.reason[own] == "unproven").any() and (run.table.decision[own] == "defer").all():
        return None
    if (stored := scanner.thresholds or run.summary.thresholds) is not None:
        return Limits("probability", round(stored.beta, 6), round(stored.alpha, 6))
    return None if scanner.cut is None else Limits("score", scanner.cut, scanner.cut)
