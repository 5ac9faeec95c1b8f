"""Each rival method does its own job, on synthetic sites. tests/studies shows none sees a label."""

import networkx as nx
import numpy as np
import pytest
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

from fedbold_common.data.cohort import Atlas, standardise
from fedbold_common.learning.training import TrainingOptions, train
from fedbold_scenarios.baselines import correlations, graph_measures, low_rank
from fedbold_scenarios.baselines.boosting import BoostedEdges
from fedbold_scenarios.baselines.cdcl import CDCL, cluster
from fedbold_scenarios.baselines.dann import DANN, reverse_gradient
from fedbold_scenarios.baselines.graph_measures import GraphMeasureSVM, NodeMeasureSVM
from fedbold_scenarios.baselines.raincoat import Raincoat
from fedbold_scenarios.baselines.ufa_net import UFANet
from fedbold_scenarios.synthetic import SyntheticSite, simulate


@pytest.fixture(scope="module")
def labelled():
    """A source, and a target with another scanner."""
    sites = (SyntheticSite(name, 40, time_points=80, effect=0.7) for name in ("source", "target"))
    return [simulate(site, Atlas(size=16)) for site in sites]


@pytest.fixture(scope="module")
def sites(labelled):
    source, target = ([each.runs[0] for each in site.cohort.subjects] for site in labelled)
    return source, labelled[0].labels, target, labelled[1].labels


def site_gap(model, source, target):
    """The distance between the sites' mean features, against the spread within a site."""
    one, other = model.transform(source), model.transform(target)
    return float((one.mean(0) - other.mean(0)).norm() / (one.var(0) + other.var(0)).sum().sqrt())


def coupled(strength, regions, subjects=20, seed=0):
    """Scans of 12 regions, in which `regions` share a signal."""
    random = np.random.default_rng(seed)
    scans = random.normal(size=(subjects, 80, 12))
    scans[:, :, regions] += strength * random.normal(size=(subjects, 80, 1))
    return [standardise(scan) for scan in scans]


def test_node_and_graph_measures_agree_with_their_definitions(sites):
    series = sites[0][0]
    matrix = correlations(series)
    cut = np.quantile(matrix[np.triu_indices(16, 1)], 0.5)
    graph = nx.from_numpy_array(graph_measures._adjacency(matrix, max(cut, 0)), edge_attr=None)
    assert nx.is_connected(graph)

    _, strength, local, eigenvector, modularity, _ = NodeMeasureSVM(0.5).measures(series)
    communities = nx.community.louvain_communities(graph, seed=0)
    assert strength[0] == pytest.approx(sum(matrix[0, other] for other in graph[0]))
    assert local.mean() == pytest.approx(nx.local_efficiency(graph))
    assert eigenvector == pytest.approx(list(nx.eigenvector_centrality(graph).values()), abs=1e-3)
    assert modularity.sum() == pytest.approx(nx.community.modularity(graph, communities))

    _, efficiency, _, path_length, _ = GraphMeasureSVM(max(cut, 0)).measures(series)
    assert efficiency == pytest.approx(nx.global_efficiency(graph))
    assert path_length == pytest.approx(nx.average_shortest_path_length(graph))


@pytest.mark.parametrize("method", [NodeMeasureSVM, GraphMeasureSVM])
def test_measures_stay_finite_with_lost_regions_or_no_edges(sites, method):
    lost = sites[0][0] * (np.arange(16) > 5)
    for series in (lost, np.zeros_like(lost), coupled(9, [0, 1])[0]):
        assert np.isfinite(method().measures(series)).all()


def test_node_measures_see_where_a_network_is_and_graph_measures_only_its_size():
    def held_out_auc(method, regions):
        X, y = coupled(1, [0, 1, 2, 3], 60) + coupled(1, regions, 60, 1), np.repeat([0, 1], 60)
        return roc_auc_score(y[1::2], method.fit(X[::2], y[::2]).decision_function(X[1::2]))

    assert held_out_auc(NodeMeasureSVM(), [4, 5, 6, 7]) > 0.95
    assert held_out_auc(GraphMeasureSVM(), [4, 5, 6, 7]) < 0.7
    assert held_out_auc(GraphMeasureSVM(), list(range(8))) > 0.95


def test_boosted_trees_find_a_rule_that_no_linear_model_can():
    """Patients have one edge either strongly positive or strongly negative."""
    flipped = [scan * np.where(np.arange(12) == 0, -1, 1) for scan in coupled(2, [0, 1], 20, 1)]
    X, y = coupled(0, [0], 40, 2) + coupled(2, [0, 1]) + flipped, np.repeat([0, 1], 40)
    model = BoostedEdges().fit(X[::2], y[::2])
    assert roc_auc_score(y[1::2], model.predict_proba(X[1::2])[:, 1]) > 0.95


def test_low_rank_representation_mixes_only_subjects_of_one_subspace_and_drops_an_outlier():
    random = np.random.default_rng(0)
    bases = np.linalg.qr(random.normal(size=(30, 4)))[0].reshape(30, 2, 2)
    source, target = (
        np.hstack([bases[:, group] @ random.normal(size=(2, 15)) for group in (0, 1)])
        for _ in range(2)
    )
    source[7, 3] += 20
    found = low_rank.solve(source, target, alpha=0.2, beta=10)
    rebuilt = found.projection @ target @ found.mixing + found.error
    np.testing.assert_allclose(found.source_projection @ source, rebuilt, atol=1e-5)
    np.testing.assert_allclose(found.projection @ found.projection.T, np.eye(30), atol=1e-9)
    assert np.linalg.matrix_rank(found.mixing, 1e-3) == 4
    assert np.abs(found.mixing[:15, 15:]).max() < 0.05 * np.abs(found.mixing).max()
    assert np.linalg.norm(found.error[:, 3]) == pytest.approx(20, abs=0.5)


def test_malrr_carries_the_diagnosis_to_the_target(sites):
    source, labels, target, truth = sites
    model = low_rank.MaLRR().fit(source, labels, X_target=target)
    assert roc_auc_score(truth, model.decision_function(target)) > 0.8


def test_a_reversed_gradient_keeps_the_values():
    features = torch.arange(3.0, requires_grad=True)
    passed = reverse_gradient(features, 0.5)
    passed.sum().backward()
    assert passed.tolist() == [0, 1, 2] and features.grad.tolist() == [-0.5] * 3


def test_dann_confuses_the_sites_and_keeps_the_diagnosis(sites):
    source, labels, target, truth = sites
    plain, aligned = (DANN(20, weight).fit(source, labels, X_target=target) for weight in (0, 1))

    def site_auc(model):
        features, site = model.transform(source + target).numpy(), np.repeat([0, 1], 40)
        return cross_val_score(RidgeClassifier(), features, site, scoring="roc_auc").mean()

    assert site_auc(plain) > 0.95 and site_auc(aligned) < 0.88
    assert roc_auc_score(truth, aligned.decision_function(target)) > 0.7


@pytest.mark.parametrize("method", [Raincoat, UFANet])
def test_alignment_draws_the_sites_together_and_a_seed_repeats(sites, method):
    source, labels, target, _ = sites
    plain, aligned, again = (
        method(25, 32, weight).fit(source, labels, X_target=target) for weight in (0, 1, 1)
    )
    assert site_gap(aligned, source, target) < 0.7 * site_gap(plain, source, target)
    assert np.array_equal(aligned.decision_function(target), again.decision_function(target))
    features = aligned.transform(source)
    assert float(aligned.distance(features, features)) == pytest.approx(0, abs=1e-5)


def test_raincoat_hears_a_rhythm():
    random, y = np.random.default_rng(0), np.arange(80) % 2
    phases = np.arange(64)[:, None] * np.where(y, 0.4, 0.8) + random.uniform(0, 7, 80)
    X = [standardise(np.sin(phase)[:, None] + random.normal(size=(64, 6))) for phase in phases.T]
    model = Raincoat(15, 32).fit(X[:40], y[:40], X_target=X[40:])
    assert roc_auc_score(y[40:], model.decision_function(X[40:])) > 0.95


def test_ufa_net_sees_regions_that_vary_together():
    X, y = coupled(0, [0], 40) + coupled(1, [0, 1, 2, 3], 40, 1), np.repeat([0, 1], 40)
    model = UFANet(25, 32).fit(X[::2], y[::2], X_target=X[1::2])
    assert roc_auc_score(y[1::2], model.decision_function(X[1::2])) > 0.9


def test_clusters_start_at_the_prototypes_and_follow_the_target():
    """The prototype alone puts the third subject in the wrong class."""
    features = torch.tensor([[0.3, 1], [0.2, 1], [-0.1, 1], [-0.3, -1], [-0.2, -1], [-0.4, -1]])
    assert cluster(features, torch.tensor([1.0, 0]))[0].tolist() == [1, 1, 1, 0, 0, 0]


def test_cdcl_pulls_subjects_to_the_frozen_prototypes(labelled, sites):
    model = train(labelled[0], TrainingOptions(encoder="graph", private=False))
    target, truth = sites[2:]
    before, after = (CDCL(epochs, temperature=0.5).adapt(model, target) for epochs in (0, 10))
    assert torch.equal(before.prototype_, after.prototype_)
    margins = [each.decision_function(target) for each in (before, after)]
    assert np.abs(margins[1]).mean() > 1.1 * np.abs(margins[0]).mean()
    assert roc_auc_score(truth, margins[1]) > 0.8
