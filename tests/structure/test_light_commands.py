"""What keeps the commands quick and small, checked without a clock."""

import subprocess
import sys

import pytest

from fedbold_client.predictions import read_predictions, write_predictions
from fedbold_common import resources
from fedbold_common.data.scans import read_cohort
from fedbold_common.errors import FedboldError

FLOW = """
import sys
from fedbold_client.cli import app
from fedbold_common.models.model_file import Model
from fedbold_server.registry import Registry
from pathlib import Path

def run(*arguments):
    app(list(map(str, arguments)), standalone_mode=False)

sites = Path(sys.argv[1])
labels = "--labels", sites / "phenotypes.csv", "--label-column", "DX_GROUP", "--positive", 1
run("train", sites / "A", *labels, "--no-privacy", "--out", "m.safetensors")
registry = Registry.create(Path("C"))
registry.publish(Model.load("m.safetensors"), "m", allow_non_private=True)
run("trust", registry.folder, "--fingerprint", registry.fingerprint())
run("adapt", sites / "B", "--model", "m", "--out", "run", "--prevalence", 0.5)
run("predict", min((sites / "B").iterdir()), "--adapted", "run", "--out", "one")
run("evaluate", "run", *labels)
heavy = "torch", "sklearn", "scipy", "matplotlib", "pandas", "nilearn", "flwr"
print("Imported:", *(name for name in heavy if name in sys.modules))
"""


def test_the_connectome_encoders_commands_import_no_heavy_library(site_folders, tmp_path):
    line = [sys.executable, "-c", FLOW, site_folders]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["Imported:"], done.stderr


def test_predictions_keep_their_values_and_types(tmp_path):
    columns = {
        "score": [1.0, 0.1 + 0.2, -1e-300],
        "subject": ["2020-01-01", "2020-01-02", "1999-12-31"],
        "scanner": ["007", 'a "b"\n\N{SNOWMAN}', ""],
        "prediction": [1, None, 0],
        "unusual": [True, False, True],
        "probability": [None] * 3,
    }
    write_predictions(tmp_path, columns)
    assert repr(read_predictions(tmp_path)) == repr(columns)


def test_a_folder_that_cannot_fit_is_refused_after_its_first_subject(site_folders, monkeypatch):
    monkeypatch.setattr(resources, "free_memory", lambda: 10**9)
    read = []
    with pytest.raises(FedboldError, match=r"24 subjects .* 11\.7 GB of memory, and 1\.0 GB"):
        read_cohort(site_folders / "A", progress=lambda *done: read.append(done), edge_copies=10**6)
    assert not read
