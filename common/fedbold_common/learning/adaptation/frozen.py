"""How an adapted model stores what each scanner's steps learnt, and how earlier formats are read.

The model's array `site` is an `AdaptedSite` as JSON. Every other array is `scannerN.OWNER/NAME`,
where the owner is `encoder` or the name of a step.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from fedbold_common.arrays import Arrays
from fedbold_common.encoders.head import HEAD_BIAS, HEAD_WEIGHT
from fedbold_common.learning.adaptation.calibration import Calibration, FoldRule, SiteRule
from fedbold_common.learning.adaptation.confounds import Confounds
from fedbold_common.records import Document, Record

_DESCRIPTION = "site"


class Scanner(Record):
    """One scanner's steps, in order, and their `stored_fields`."""

    name: str = ""
    steps: tuple[str, ...] = ()
    """Empty in formats 1 and 2."""
    window: int | None = None
    rule: SiteRule
    fold_rules: tuple[FoldRule, ...] = ()
    labels: int = 0
    prevalence: float | None = None
    confounds: Confounds | None = None
    slopes: tuple[float, ...] = ()
    score_noise: float | None = None
    view_offsets: tuple[float, ...] = ()
    mean_contributions: tuple[float, ...] = ()
    contribution_noise: tuple[float, ...] = ()


class AdaptedSite(Document):
    max_bytes: ClassVar[int] = 2**26
    format_version: int = 3
    scanners: tuple[Scanner, ...]
    networks: tuple[str, ...] = ()
    """Each region's network."""


@dataclass(frozen=True, eq=False)
class FrozenSite:
    """An adapted model's content. `arrays` has each scanner's, in the order of `about.scanners`."""

    about: AdaptedSite
    arrays: Sequence[Arrays]

    def weights(self) -> Arrays:
        weights = {_DESCRIPTION: np.frombuffer(self.about.to_bytes(), np.uint8)}
        for place, arrays in enumerate(self.arrays):
            weights |= with_prefix(f"scanner{place}.", arrays)
        return weights

    @classmethod
    def load(cls, weights: Arrays) -> Self:
        if _DESCRIPTION in weights:
            about = AdaptedSite.from_bytes(weights[_DESCRIPTION].tobytes(), "The adapted model")
            arrays = [under(f"scanner{place}.", weights) for place in range(len(about.scanners))]
        else:
            about, arrays = AdaptedSite(scanners=(_scanner_of_format_1(weights),)), [weights]
        scanners, owned = zip(*map(_with_owners, about.scanners, arrays), strict=True)
        return cls(about.model_copy(update={"scanners": scanners}), owned)


def with_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: each for name, each in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays whose names start with `prefix`, under the rest of their names."""
    return {name[len(prefix) :]: each for name, each in arrays.items() if name.startswith(prefix)}


_EARLIER_PREFIXES = {
    "branches.centres": "centre/centres",
    "branches.heads": "mfe/heads",
    "confounds.": "confounds/",
    "neighbours.": "smooth/",
    "site.label_weights": "labels/weights",
    "site.": "unusual/",
    "surrogate.": "explain/",
    "": "encoder/",
}
"""Formats 1 and 2 kept all arrays together. The first prefix that matches gives the owner."""


def _with_owners(scanner: Scanner, arrays: Arrays) -> tuple[Scanner, Arrays]:
    if scanner.steps:
        return scanner, arrays
    owned = {}
    for name, array in arrays.items():
        prefix = next(filter(name.startswith, _EARLIER_PREFIXES))
        owned[name.replace(prefix, _EARLIER_PREFIXES[prefix], 1)] = array
    if "mfe/heads" in owned:
        # Format 1 kept only the branches' heads.
        no_head = {HEAD_WEIGHT: owned["mfe/heads"][0], HEAD_BIAS: np.zeros(1, np.float32)}
        owned = with_prefix("encoder/", no_head) | owned
    is_format_2 = scanner.confounds is not None
    ran = {
        "unusual": True,
        "centre": "centre/centres" in owned,
        "confounds": is_format_2,
        "mfe": True,
        "smooth": "smooth/anchors" in owned,
        "residual_confounds": is_format_2,
        "labels": is_format_2,
        "calibrate": True,
        "view_range": is_format_2,
        "explain": is_format_2,
    }
    return scanner.model_copy(update={"steps": tuple(filter(ran.get, ran))}), owned


def _scanner_of_format_1(weights: Arrays) -> Scanner:
    """Format 1 has one scanner and no confounds. Its score is the log-odds, with no percentile."""
    calibration = Calibration(*weights["site.calibration"].tolist())
    alpha, beta = weights["site.thresholds"].tolist()
    spread = 1 / (calibration.slope or 1.0)
    rule = SiteRule(
        centre=-calibration.offset * spread,
        spread=spread,
        calibration=calibration,
        alpha=alpha,
        beta=beta,
    )
    return Scanner(rule=rule)
