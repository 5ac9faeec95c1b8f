"""The checks of the forecast and of the cohort's table, on synthetic sites."""

import numpy as np
import pytest

from fedbold_common.privacy import mechanism
from fedbold_scenarios.studies.checks import forecasts
from fedbold_scenarios.synthetic import SyntheticSite, write_sites


def test_the_checks_set_what_was_promised_beside_what_came(
    study, tmp_path, small_atlas, monkeypatch
):
    random = np.random.default_rng(0)
    monkeypatch.setattr(mechanism, "gaussian_noise", lambda shape, _: random.normal(size=shape))
    monkeypatch.setattr(forecasts, "_VALIDATIONS", 4)
    monkeypatch.setattr(forecasts, "_TABLES", 20)
    sites = [SyntheticSite(name, 120 if name == "B" else 20, time_points=40) for name in "ABCD"]
    write_sites(tmp_path / "sites", sites, small_atlas)
    run = study(
        """tasks = [{ source = "A", target = ["B", "C", "D"] }]
        methods = [{ name = "open", kind = "source-free", privacy = false }]
        checks = ["forecast", "cohort-table"]""",
        data=tmp_path / "sites",
    )
    found = {(row["case"], row["figure"]): float(row["value"] or "nan") for row in run.checks}
    assert found["B", "measured width"] == pytest.approx(found["B", "forecast width"], rel=0.25)
    assert found["B", "forecast lost"] == 0 < found["C", "forecast lost"]
    assert found["all", "subjects"] == 160
    assert 0.88 < found["all", "all cells covered"] <= 1
