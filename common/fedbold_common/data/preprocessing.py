"""How scans were denoised, in the few fixed words that a model's card and a cohort carry."""

import re
from dataclasses import astuple, dataclass
from typing import Self

from fedbold_common.data.cells import name_key

_NUMBER = r"(\d{0,3}\.\d{1,12}|\d{1,3})"
_STRATEGY = r"\b(simple|scrubbing|compcor) confounds"
# The Preprocessed Connectomes Project's names for its strategies. Its filter is the same in all.
_PCP = r"\b(no)?filt_(no)?global\b"
_PCP_BAND = (0.01, 0.1)


@dataclass(frozen=True)
class Preprocessing:
    """What is known of a pipeline. None means not stated, and 0 in `band` means no cutoff."""

    global_signal: bool | None = None
    band: tuple[float, float] | None = None
    strategy: str | None = None
    fd_threshold: float | None = None

    def __str__(self) -> str:
        parts = []
        if self.global_signal is not None:
            parts.append(f"{'' if self.global_signal else 'no '}global signal regression")
        if self.band:
            parts.append(_band_words(*self.band))
        if self.strategy:
            parts.append(f"{self.strategy} confounds")
        if self.fd_threshold:
            parts.append(f"FD {self.fd_threshold:g} mm")
        return ", ".join(parts)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Pick the known words out of `text`, which may be anything that an operator typed."""
        text = text.lower()
        pcp = re.search(_PCP, text)
        signal = re.search(r"\b(no |without )?(?:global signal regression|gsr)\b", text)
        strategy = re.search(_STRATEGY, text)
        threshold = re.search(rf"\bfd {_NUMBER} ?mm", text)
        return cls(
            not signal[1] if signal else not pcp[2] if pcp else None,
            _band(text) or (((0.0, 0.0) if pcp[1] else _PCP_BAND) if pcp else None),
            strategy[1] if strategy else None,
            float(threshold[1]) if threshold else None,
        )

    @classmethod
    def shared(cls, text: str) -> Self:
        """What holds for every pipeline on a card. A federated model's has one for each site."""
        facts = zip(*(astuple(cls.parse(part)) for part in text.split(";")), strict=True)
        stated = [set(values) - {None} for values in facts]
        return cls(*(values.pop() if len(values) == 1 else None for values in stated))


def _band_words(high_pass: float, low_pass: float) -> str:
    if high_pass and low_pass:
        return f"band-pass {high_pass:g}-{low_pass:g} Hz"
    if high_pass or low_pass:
        return f"{'high' if high_pass else 'low'}-pass {high_pass or low_pass:g} Hz"
    return "no filter"


def _band(text: str) -> tuple[float, float] | None:
    if both := re.search(rf"{_NUMBER} ?(?:-|\N{{EN DASH}}|to) ?{_NUMBER} ?hz", text):
        return float(both[1]), float(both[2])
    high, low = (re.search(rf"{side}[- ]?pass {_NUMBER} ?hz", text) for side in ("high", "low"))
    if high or low or "no filter" in text:
        return float(high[1]) if high else 0.0, float(low[1]) if low else 0.0
    return None


def same_preprocessing(here: str, there: str) -> bool:
    """Compare the fixed words by what both sides state. Other text has to be the same."""
    if name_key(here) == name_key(there):
        return True
    ours = Preprocessing.parse(here)
    for part in there.split(";"):
        theirs = Preprocessing.parse(part)
        pairs = zip(astuple(ours), astuple(theirs), strict=True)
        agreed = [one == other for one, other in pairs if None not in (one, other)]
        is_fixed = here == str(ours) or part.strip() == str(theirs)
        if not (is_fixed and agreed and all(agreed)):
            return False
    return True
