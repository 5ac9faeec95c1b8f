"""Group an atlas's regions into a few named networks, for explaining a score."""

import re
from collections.abc import Sequence

import numpy as np

from fedbold_common.connectivity import summed_correlations, unit
from fedbold_common.data.atlases import (
    known_atlas,
    region_centroids,
    region_names,
    region_networks,
)
from fedbold_common.data.cohort import Atlas, Subject

# Model-labelled from each AAL structure's anatomy. The first pattern that matches decides.
_AAL_NETWORKS = {
    "Cerebellum": "Cerebelum|Vermis",
    "Subcortical": "Caudate|Putamen|Pallidum|Thalamus",
    "Default mode": "Frontal_Sup_(Medial|[LR])|Frontal_Med_Orb|Cingulum_Post|Precuneus|Angular|"
    "Temporal_Mid|Frontal_Inf_Orb",
    "Limbic": "Frontal_Sup_Orb|Olfactory|Rectus|Hippocampus|ParaHippocampal|Amygdala|"
    "Temporal_Pole|Temporal_Inf",
    "Visual": "Calcarine|Cuneus|Lingual|Occipital|Fusiform",
    "Somatomotor": "Precentral|Postcentral|Paracentral|Supp_Motor|Rolandic|Heschl|Temporal_Sup",
    "Salience": "Insula|Cingulum|SupraMarginal",
    "Frontoparietal": "Frontal|Parietal",
}
_NONE = "No network"
_MAX_CLUSTERS = 8


def networks_of(atlas: Atlas, subjects: Sequence[Subject]) -> tuple[str, ...]:
    """Each region's network: the atlas's own, else that of the nearest AAL region.

    With no coordinates, regions are grouped by how they correlate in these subjects.
    """
    if (own := region_networks(atlas)) and any(own):
        return tuple(name or _NONE for name in own)
    centroids = region_centroids(atlas)
    if centroids is None:
        return _clusters(region_names(atlas), subjects)
    aal = known_atlas("aal")
    assert aal is not None
    names = region_names(aal)
    nearest = np.linalg.norm(centroids[:, None] - region_centroids(aal), axis=2).argmin(axis=1)
    return tuple(
        _NONE
        if np.isnan(centroid).any()
        else next(
            network for network, pattern in _AAL_NETWORKS.items() if re.match(pattern, names[each])
        )
        for each, centroid in zip(nearest, centroids, strict=True)
    )


def _clusters(names: Sequence[str], subjects: Sequence[Subject]) -> tuple[str, ...]:
    """Group the regions around well-connected hubs that are unlike each other."""
    total = summed_correlations([subject.runs for subject in subjects]).astype(float)
    profiles = unit(total - total.mean(axis=1, keepdims=True))
    likeness = profiles @ profiles.T
    # Each hub in turn is the region that best stands for those whom the earlier hubs do not.
    hubs, covered = [], np.full(len(names), -1.0)
    for _ in range(min(_MAX_CLUSTERS, max(len(names) // 4, 1))):
        hubs.append(np.maximum(likeness, covered).sum(axis=1).argmax())
        covered = np.maximum(covered, likeness[hubs[-1]])
    return tuple(f"Group of {names[hubs[each]]}" for each in likeness[hubs].argmax(axis=0))


def network_pairs(networks: Sequence[str]) -> tuple[list[tuple[str, str]], np.ndarray]:
    """Every pair of networks, and for each edge between regions the place of its pair."""
    names, member = np.unique(networks, return_inverse=True)
    first, second = np.triu_indices(len(names))
    places = np.zeros((len(names), len(names)), int)
    places[first, second] = places[second, first] = np.arange(len(first))
    pairs = list(zip(names[first].tolist(), names[second].tolist(), strict=True))
    return pairs, places[np.ix_(member, member)][np.triu_indices(len(member), 1)]
