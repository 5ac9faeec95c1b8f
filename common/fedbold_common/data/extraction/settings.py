"""The options of an extraction, settled into all that decides its values."""

import logging
import math
from dataclasses import replace
from typing import Self

from fedbold_common.data.extraction.images import FunctionalImage
from fedbold_common.data.extraction.means import Parcellation
from fedbold_common.data.options import Denoising, ExtractOptions
from fedbold_common.data.preprocessing import Preprocessing
from fedbold_common.errors import FedboldError
from fedbold_common.records import Document

_SCRUBBING_FD = 0.5
_log = logging.getLogger("fedbold")


class Settings(Document):
    """All runs in one output folder share these. Their names are those of the options."""

    format_version: int = 1
    atlas: str
    """The atlas's name, and a hash of its image and its regions' names."""
    space: str
    denoise: Denoising
    global_signal: bool
    high_pass: float | None
    low_pass: float | None
    fd_threshold: float | None
    dummy_scans: int | None
    repetition_time: float | None

    @classmethod
    def of(cls, options: ExtractOptions, atlas: Parcellation, image: FunctionalImage) -> Self:
        """Fill in the defaults. The chosen images have one space and one maker, so any will do."""
        denoise = options.denoise or (Denoising.SIMPLE if image.by_fmriprep else Denoising.NONE)
        if options.global_signal and denoise == Denoising.NONE:
            raise FedboldError(
                "Removing the global signal needs fMRIPrep's confounds and a --denoise strategy. "
                "For images that are already denoised, give --denoise none and no --global-signal."
            )
        usual_threshold = _SCRUBBING_FD if denoise == Denoising.SCRUBBING else None
        return cls(
            atlas=f"{atlas.name} ({atlas.digest[:16]})",
            space=image.space,
            denoise=Denoising(denoise),
            global_signal=bool(options.global_signal),
            high_pass=options.high_pass or None,
            low_pass=options.low_pass or None,
            fd_threshold=options.fd_threshold or usual_threshold,
            dummy_scans=options.dummy_scans,
            repetition_time=options.repetition_time,
        )

    @property
    def preprocessing(self) -> str:
        """The denoising in the words of a card."""
        band = self.high_pass or 0.0, self.low_pass or 0.0
        if self.denoise == Denoising.NONE:
            # What was done to the images before is not known.
            own = Preprocessing(band=band if any(band) else None, fd_threshold=self.fd_threshold)
            return str(own) or "no denoising"
        return str(Preprocessing(self.global_signal, band, self.denoise, self.fd_threshold))


def with_card(options: ExtractOptions, preprocessing: str | None) -> ExtractOptions:
    """Take from a card's words each choice of denoising that `options` leaves open."""
    if options.denoise == Denoising.NONE:
        return options
    stated = Preprocessing.shared(preprocessing or "")
    if stated.global_signal is None and options.global_signal is None:
        says = f"says {preprocessing!r}, and not" if preprocessing else "does not say"
        _log.warning(
            f"The model's card {says} whether the global signal was removed, so it stays. Ask the "
            "model's makers, and give --global-signal or --no-global-signal."
        )
    high_pass, low_pass = stated.band or (None, None)
    choices: dict = {
        "denoise": stated.strategy and Denoising(stated.strategy),
        "global_signal": stated.global_signal,
        "high_pass": high_pass,
        "low_pass": low_pass,
        "fd_threshold": stated.fd_threshold,
    }
    return replace(options, **{k: v for k, v in choices.items() if getattr(options, k) is None})


def require_valid(options: ExtractOptions) -> None:
    """Refuse options that are out of range or contradict each other."""
    high, low, threshold = options.high_pass or 0, options.low_pass or 0, options.fd_threshold
    rules = {
        "--high-pass and --low-pass are in hertz, or 0 for no filter.": 0 <= high < math.inf
        and 0 <= low < math.inf,
        "--high-pass must be below --low-pass.": not 0 < low <= high,
        "--fd-threshold is in millimetres, above 0.": threshold is None or 0 < threshold < math.inf,
        "--repetition-time is in seconds, above 0.": options.repetition_time is None
        or 0 < options.repetition_time < math.inf,
        "--dummy-scans is a number of volumes, from 0.": (options.dummy_scans or 0) >= 0,
        "--jobs is at least 1.": options.jobs is None or options.jobs >= 1,
    }
    if broken := [rule for rule, holds in rules.items() if not holds]:
        raise FedboldError(" ".join(broken))
