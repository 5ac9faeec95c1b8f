"""Studies: which methods to try between which sites, written as a short TOML file.

`runner` collects every method's answers, and only then lets `scoring` compare them with the
targets' labels and `checks` measure the rest. docs/scenarios.md describes the file.

This module finds the built-in studies. It imports little, so that `scenario list` is quick.
"""

import tomllib
from pathlib import Path

from fedbold_common.errors import FedboldError


def built_in_studies() -> dict[str, Path]:
    paths = Path(__file__).with_name("builtin").glob("*.toml")
    return dict(sorted((path.stem, path) for path in paths))


def titles() -> dict[str, str]:
    return {
        name: tomllib.loads(path.read_text(encoding="utf-8"))["title"]
        for name, path in built_in_studies().items()
    }


def study_path(name_or_path: str | Path) -> Path:
    path = built_in_studies().get(str(name_or_path), Path(name_or_path))
    if not path.is_file():
        raise FedboldError(
            f"{path} is neither a file nor a built-in study. Those are "
            f"{', '.join(built_in_studies())}."
        )
    return path
