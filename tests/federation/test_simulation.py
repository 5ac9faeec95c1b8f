import socket
import threading

import numpy as np
import pytest

from fedbold_common.errors import FedboldError
from fedbold_common.job import run_here
from fedbold_common.learning.pretraining import pretraining_task
from fedbold_common.learning.tasks import EvaluateTask, ModelReference, TrainTask
from fedbold_common.models.card import Contributor
from fedbold_common.privacy.accounting import privacy_terms
from fedbold_scenarios import synthetic
from fedbold_scenarios.simulation import simulate


@pytest.fixture(scope="module")
def dozen(small_atlas):
    sites = [
        synthetic.SyntheticSite(f"Hôpital {n}", subjects=20 + n, time_points=100, effect=0.6)
        for n in range(12)
    ]
    return {site.name: synthetic.simulate(site, small_atlas) for site in sites}


def test_a_dozen_sites_match_the_plain_sum_with_no_socket(dozen, small_atlas, monkeypatch, capfd):
    task = pretraining_task("connectome", small_atlas, rounds=2, private=False)
    job = task.job([Contributor(name=name) for name in dozen])
    expected, threads = run_here(job, list(dozen.values())), set(threading.enumerate())
    for call in ("connect", "bind"):
        monkeypatch.setattr(socket.socket, call, None)

    model = simulate(task, dozen)

    assert model.card.plan and model.card.revised(plan=None) == expected.card
    for name, array in expected.weights.items():
        np.testing.assert_allclose(model.weights[name], array, atol=1e-5)
    assert set(threading.enumerate()) <= threads
    assert capfd.readouterr() == ("", "")


def test_private_training_and_evaluation(dozen, small_atlas):
    names, terms = list(dozen), privacy_terms(8, 1e-5)
    classes = dozen[names[0]].classes
    task = TrainTask(encoder="connectome", atlas=small_atlas, classes=classes, privacy=terms)
    model = simulate(task, {name: dozen[name] for name in names[:6]})
    assert model.card.privacy.colluding_sites == 1

    parent = ModelReference(name="model", sha256=model.sha256)
    task = EvaluateTask(atlas=small_atlas, parent=parent, privacy=terms)
    validated = simulate(task, {name: dozen[name] for name in names[6:]}, model)
    assert validated.card.validation.auc > 0.65


def test_a_failing_site_is_named_with_its_cause(dozen, small_atlas):
    first, second, third, *_ = dozen.values()
    task = TrainTask(
        encoder="connectome",
        atlas=small_atlas,
        classes=first.classes,
        privacy=privacy_terms(8, 1e-5),
    )
    with pytest.raises(FedboldError, match="C: This task needs diagnoses"):
        simulate(task, {"A": first, "B": second, "C": third.cohort})
