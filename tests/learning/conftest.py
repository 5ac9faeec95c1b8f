from dataclasses import replace

import numpy as np
import pytest

from fedbold_common.data.atlases import known_atlas, region_centroids
from fedbold_common.data.cohort import Atlas, standardise
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_scenarios.synthetic import SyntheticSite, simulate

ATLAS = Atlas(size=40, name="synthetic")


@pytest.fixture(scope="session")
def site():
    def make(name, subjects=60, **settings):
        return simulate(SyntheticSite(name, subjects, **{"effect": 0.25, **settings}), ATLAS)

    return make


@pytest.fixture(scope="session")
def brain_site():
    """Sites in AAL whose regions also go with their twins and neighbours, as real ones do."""
    aal = known_atlas("aal")
    folded = np.abs(region_centroids(aal)[:, :1]), region_centroids(aal)[:, 1:]
    places = np.hstack(folded)
    closeness = np.exp(-((np.linalg.norm(places[:, None] - places, axis=2) / 12) ** 2))

    def make(name, subjects, **settings):
        defaults = {"effect": 0.25, "time_points": 100, "noise": 1.5, "connectivity_offset": 0.5}
        labelled = simulate(SyntheticSite(name, subjects, **defaults | settings), aal)
        smoothed = tuple(
            replace(each, runs=(standardise(each.runs[0] @ (closeness + 0.5 * np.eye(116))),))
            for each in labelled.cohort.subjects
        )
        return replace(labelled, cohort=replace(labelled.cohort, subjects=smoothed))

    return make


@pytest.fixture(scope="session")
def source_model(site):
    return train(site("source", 100), TrainingOptions(private=False))
