"""Finished work, kept under a hash of everything that it depends on."""

import hashlib
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fedbold_common import files
from fedbold_common.arrays import Arrays, Checkpoint
from fedbold_common.data.cohort import Cohort
from fedbold_common.errors import FedboldError
from fedbold_common.models.model_file import Model

_OWN_PACKAGES = ("fedbold_common", "fedbold_client", "fedbold_server", "fedbold_scenarios")
_LIBRARIES = ("numpy", "scipy", "scikit-learn", "nilearn", "torch")


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def target_digest(cohort: Cohort) -> str:
    """A target's cache key. Adaptation also reads amplitudes, for motion, and folders."""
    return digest(cohort.sha256, [(each.amplitude, each.folder) for each in cohort.subjects])


@cache
def code_digest(*plugin_modules: str) -> str:
    """A hash of fedbold's source, its libraries' versions and these modules' whole packages.

    Defaults live in the code, and any part of it may decide a result.
    """
    packages = {*_OWN_PACKAGES, *(module.partition(".")[0] for module in plugin_modules)}
    return digest(list(map(_source_digest, sorted(packages))), list(map(version, _LIBRARIES)))


def _source_digest(name: str) -> str:
    package = import_module(name)
    folders = getattr(package, "__path__", ())
    paths = sorted(path for folder in folders for path in Path(folder).rglob("*.py"))
    content = hashlib.sha256(str(getattr(package, "__version__", "")).encode())
    for path in paths or [Path(inspect.getfile(package))]:
        content.update(path.read_bytes())
    return content.hexdigest()


@dataclass(frozen=True)
class WorkCache:
    """A folder that several studies, and several runs at once, may share."""

    folder: Path

    def arrays(self, key: str, compute: Callable[[], Arrays]) -> Arrays:
        stored = Checkpoint(self.folder / f"answer-{key}.safetensors")
        try:
            found = stored.load()
        except FedboldError:
            found = None
        if found is None:
            found = compute()
            stored.save(found)
        return found

    def model(self, key: str, compute: Callable[[], Model]) -> Model:
        path = self.folder / f"model-{key}.safetensors"
        try:
            return Model.load(path)
        except (FileNotFoundError, FedboldError):
            pass
        model = compute()
        model.save(path)
        return model

    def figures(self, key: str, compute: Callable[[], Any]) -> Any:
        path = self.folder / f"check-{key}.json"
        try:
            return json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            pass
        content = json.dumps(compute(), default=float)
        files.write_bytes(path, content.encode())
        return json.loads(content)
