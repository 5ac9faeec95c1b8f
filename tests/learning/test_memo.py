"""What is kept for reuse is reused only where it holds, and what is done with is let go."""

import gc
from dataclasses import replace

import pytest

from fedbold_common.encoders.memo import remember_features
from fedbold_common.errors import FedboldError
from fedbold_common.learning import confounding, guards
from fedbold_common.learning.adaptation import adapt
from fedbold_common.learning.adaptation.step import Target
from fedbold_scenarios.synthetic import SyntheticSite, simulate


@remember_features()
def test_a_verdict_is_not_carried_over_to_other_subjects_or_labels(small_atlas, monkeypatch):
    site, asked = simulate(SyntheticSite("site", 24, time_points=80), small_atlas), []
    for module, name in ((guards, "likely_pairs"), (confounding, "_found")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given, real=real: asked.append(1) or real(*given))
    for _ in range(2):
        guards.require_different_people({"site": site.cohort})
        confounding.with_scanners(site)
    assert len(asked) == 2
    confounding.with_scanners(replace(site, labels=1 - site.labels))
    assert len(asked) == 3

    *others, last = site.cohort.subjects
    twice = replace(site.cohort, subjects=(*others, replace(others[0], id=last.id)))
    for _ in range(2):
        with pytest.raises(FedboldError, match=last.id):
            guards.require_different_people({"site": twice})


def test_adapting_frees_its_features_without_the_garbage_collector(source_model, site):
    cohort = site("target", 12).cohort
    gc.collect()
    gc.disable()
    try:
        adapt(source_model, cohort)
        left = [each for each in gc.get_objects() if type(each) is Target]
    finally:
        gc.enable()
    assert not [each for each in left if {*each.cohort.subjects} & {*cohort.subjects}]
