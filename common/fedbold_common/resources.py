"""The machine's memory and cores: refuse work that cannot fit, and spread it over threads."""

import ctypes
import math
import os
import platform
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from functools import cache
from pathlib import Path
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from fedbold_common.errors import FedboldError

_ALWAYS_FITS = 2**27
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_CONTAINER_QUOTAS = (
    [Path("/sys/fs/cgroup/cpu.max")],
    [Path(f"/sys/fs/cgroup/cpu/cpu.cfs_{name}_us") for name in ("quota", "period")],
)
# Slurm, Grid Engine, PBS, Torque and LSF, which need not confine a job to the cores it was given.
_ALLOTTED = "SLURM_CPUS_PER_TASK SLURM_CPUS_ON_NODE NSLOTS NCPUS PBS_NUM_PPN LSB_DJOB_NUMPROC"
Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 8


def require_memory(needed: int, job: str) -> None:
    """Refuse work that cannot fit, before the system kills it without a word.

    `needed` is in bytes, beyond what this process already holds. `job` starts the message.
    """
    if needed > _ALWAYS_FITS and needed > (free := free_memory()):
        raise FedboldError(
            f"{job} needs about {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is free. "
            "Use fewer subjects or a coarser atlas, or a machine with more memory. A model adapted "
            "on some of a scanner's subjects can `predict` the rest in batches."
        )


def reuse_freed_memory() -> None:
    """Have glibc keep freed blocks, which it would hand back and fault in again at every step."""
    if glibc := _glibc():
        trim_threshold, mmap_threshold = -1, -3
        glibc.mallopt(trim_threshold, 2**29)
        glibc.mallopt(mmap_threshold, 2**25)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def free_memory() -> int:
    import psutil

    free = psutil.virtual_memory().available
    # psutil reports the host's memory, even inside a container that may use only part of it.
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdecimal():
        return min(free, int(limit) - psutil.Process().memory_info().rss)
    return free


def available_cores() -> int:
    """Count the cores that this process's affinity, container and scheduler allow, up to eight."""
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    allotted = (os.environ.get(name, "") for name in _ALLOTTED.split())
    counts = [_MAX_THREADS, own or 1, *(int(each) for each in allotted if each.isdecimal())]
    for paths in _CONTAINER_QUOTAS:
        if all(map(Path.exists, paths)):
            quota, period = " ".join(map(Path.read_text, paths)).split()
            counts += [math.ceil(int(quota) / int(period))] if quota.isdecimal() else []
    return max(min(counts), 1)


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], thread_safe: bool = True
) -> list[Result]:
    """`map`, on as many threads as NumPy's linear algebra may use, or on this one if not safe.

    BLAS gets one thread however few the items are, since its rounding depends on their number.
    One subject's matrices are too small for BLAS's own threads to gain much.
    """
    items, threads = list(items), _allowed(_MAX_THREADS)
    with _blas().limit(limits=1) if threads > 1 else nullcontext():
        if min(threads, len(items)) < 2 or not thread_safe:
            return list(map(work, items))
        context = copy_context()
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda item: context.copy().run(work, item), items))


@contextmanager
def reading_ahead(
    read: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Iterator[Result]]:
    """`map` on two threads, which stops when the block ends. More would wait on Python's lock."""
    pool = ThreadPoolExecutor(_allowed(2))
    try:
        yield pool.map(read, items)
    finally:
        pool.shutdown(cancel_futures=True)


def _allowed(threads: int) -> int:
    return min([threads, *(each.num_threads for each in _blas().lib_controllers)])


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
