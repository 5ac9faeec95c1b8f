"""Run folders with known answers."""

import csv
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest

from fedbold_client import run_folder
from fedbold_client.predictions import write_predictions
from fedbold_common.data.atlases import known_atlas
from fedbold_common.data.cohort import Classes
from fedbold_common.data.options import LabelOptions
from fedbold_common.evaluation import metrics
from fedbold_common.models.card import Card


@pytest.fixture
def make_run(tmp_path, monkeypatch):
    """Write a run and its label table. `separation` is the classes' distance in deviations."""
    monkeypatch.setattr(metrics, "RESAMPLES", 200)

    def make(size=80, separation=2.5, kind="adapt", ids=None, card=(), columns=(), **summary):
        folder, random = tmp_path / "run", np.random.default_rng(0)
        ids = ids or [f"sub-{50000 + number:07d}" for number in range(size)]
        size = len(ids)
        labels = np.arange(size) % 2
        score = separation * (labels - 0.5) + random.normal(size=size)
        probability = 1 / (1 + np.exp(-score))
        table = {
            "subject": ids,
            "score": score,
            "probability": probability,
            "prediction": (probability >= 0.5).astype(int),
            "decision": np.select(
                [probability >= 0.6, probability <= 0.4], ["positive", "negative"], "defer"
            ),
            "unusual": np.zeros(size, bool),
            "time_points": np.full(size, 150),
            "lost_regions": np.zeros(size, int),
            "censored_points": np.zeros(size, int),
            "mean_fd": [None] * size,
        } | dict(columns)
        weights = summary.pop("weights", None)
        source = {
            "kind": "source",
            "encoder": "connectome",
            "atlas": known_atlas("aal"),
            "classes": Classes(positive="1", negative="2"),
            "cohort_size": 100,
        }
        origin = run_folder.Origin(
            name="asd",
            sha256="a" * 64,
            fingerprint="f" * 64,
            verified_at=datetime.now(UTC),
            notice=summary.pop("notice", None),
            card=Card(**source | dict(card)),
        )
        regions = origin.card.atlas.size
        if kind == "adapt":
            table["source_probability"] = random.random(size)
            run_folder.Details(
                curves={"consistency loss": [0.3, 0.2, 0.15]},
                region_importance=weights or list(range(regions, 0, -1)),
                embedding=random.normal(size=(size, 2)).tolist(),
            ).save(folder / run_folder.DETAILS)
        write_predictions(folder, table)
        fields = {
            "kind": kind,
            "model": origin,
            "adapted_sha256": "b" * 64,
            "home": tmp_path,
            "settings": {
                "recipe": "default",
                "seed": 0,
                "prevalence": 0.5,
                "false_positive_rate": 0.1,
            },
            "scanners": (run_folder.ScannerSummary(subjects=size, prevalence=0.5, cut=0),),
            "scan_options": {},
            "steps": ("centring",),
            "thresholds": run_folder.Thresholds(prediction=0.5, alpha=0.6, beta=0.4),
            "subjects": size,
            "regions": regions,
            "exclusions": (),
            "warnings": (),
        }
        run_folder.Summary(**fields | summary).save(folder / run_folder.SUMMARY)

        def write_table(diagnoses=2 - labels, positive="1", **covariates):
            path = tmp_path / "labels.csv"
            with path.open("w", newline="") as file:
                rows = zip(ids, diagnoses, *covariates.values(), strict=True)
                # Reversed, so that only matching by id gives the right answer.
                csv.writer(file).writerows([("participant_id", "DX", *covariates), *[*rows][::-1]])
            return LabelOptions(path, "DX", positive)

        return SimpleNamespace(
            folder=folder, labels=labels, score=score, table=table, write_table=write_table
        )

    return make
