"""Where an encoder computes: the choice of a device, and moving arrays to it."""

import logging
import warnings
from functools import cache

import numpy as np

from fedbold_common.connectivity import Array
from fedbold_common.errors import FedboldError

_log = logging.getLogger("fedbold")


def pick_device(name: str = "auto", prefers_gpu: bool = True) -> str:
    """A name that torch knows, such as "cpu" or "cuda:0". A GPU must first run a kernel."""
    require_device(name)
    return _automatic_choice(prefers_gpu) if name == "auto" else name


def require_device(name: str) -> None:
    """Refuse a device before any long work. `auto` and `cpu` always pass, at no cost."""
    if name not in ("auto", "cpu") and (fault := _why_unusable(name)):
        raise FedboldError(
            f"This machine has no device {name!r} that works: {fault}. Give `device=auto` or "
            "`device=cpu`, or see docs/first-report.md."
        )


@cache
def _automatic_choice(prefers_gpu: bool) -> str:
    if not prefers_gpu:
        _log.info("Computing on the CPU: this encoder uses a GPU only when asked to.")
        return "cpu"
    if fault := _why_unusable("cuda"):
        _log.info("Computing on the CPU: %s.", fault)
        return "cpu"
    import torch

    _log.info("Computing on the GPU, %s: it ran a test kernel.", torch.cuda.get_device_name())
    return "cuda"


def _why_unusable(name: str) -> str | None:
    kind, colon, index = name.partition(":")
    if kind != "cuda" or (colon and not index.isdecimal()):
        return "a device is auto, cpu, cuda or cuda:N"
    import torch

    if not torch.backends.cuda.is_built():
        return "this build of torch has no CUDA"
    with warnings.catch_warnings():
        # torch warns of an old driver or an unsupported card, and the error says the same.
        warnings.simplefilter("ignore")
        try:
            ones = torch.ones(2, 2, device=name)
            (ones @ ones).sum().item()
        except RuntimeError as error:
            return f"CUDA could not run a kernel ({str(error).strip().splitlines()[0]})"
    return None


def on_device(array: np.ndarray, device: str) -> Array:
    """A tensor on a GPU. For the CPU it stays an array, which spares importing torch."""
    if device == "cpu":
        return array
    import torch

    return torch.tensor(array).to(device)


def on_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()
