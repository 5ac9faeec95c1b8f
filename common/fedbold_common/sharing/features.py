"""One row of connectivity a subject: Pearson edges, and their tangent-space form."""

import math

import numpy as np

from fedbold_common import connectivity
from fedbold_common.connectivity import spectral, to_edges, to_matrices, unit
from fedbold_common.data.atlases.known import known_by_name
from fedbold_common.data.cohort import Atlas, Cohort
from fedbold_common.resources import in_threads

SHRINKAGE = 0.5


def regions_used(atlas: Atlas) -> int:
    """How many leading regions count: the paper drops the cerebellum, where an atlas ends in it."""
    known = known_by_name(atlas.name)
    return known.sizes[-1] if known and atlas.size in known.sizes else atlas.size


def edge_count(atlas: Atlas) -> int:
    """The number of pairs among the regions used."""
    return math.comb(regions_used(atlas), 2)


def pearson_edges(cohort: Cohort) -> np.ndarray:
    """The Pearson correlation of each pair of regions, for each subject.

    Parameters
    ----------
    cohort : Cohort
        With the AAL atlas, only the 90 cerebral regions are used, as in the paper.

    Returns
    -------
    ndarray of shape (subjects, edges)
        The upper triangle of each correlation matrix, row by row. A flat region's edges are zero.

    Examples
    --------
    >>> pearson_edges(cohort).shape  # doctest: +SKIP
    (140, 4005)
    """
    regions = regions_used(cohort.atlas)
    edges = np.empty((len(cohort), edge_count(cohort.atlas)), np.float32)
    for row, subject in zip(edges, cohort.subjects, strict=True):
        row[:] = connectivity.pearson_edges([run[:, :regions] for run in subject.runs])
    return edges


def tangent_edges(edges: np.ndarray) -> np.ndarray:
    """Map one site's Pearson edges to the tangent space at that site's mean.

    Parameters
    ----------
    edges : ndarray of shape (subjects, edges)
        From `pearson_edges`. Give each site on its own.

    Returns
    -------
    ndarray of shape (subjects, edges)
        Centred, with rows of unit length.

    Examples
    --------
    >>> tangent_edges(np.random.default_rng(0).uniform(0, 0.3, (8, 6))).shape
    (8, 6)
    """

    def shrunk(row: np.ndarray) -> np.ndarray:
        matrix = to_matrices((1 - SHRINKAGE) * row.astype(np.float32))
        np.fill_diagonal(matrix, 1)
        return matrix

    whitener = spectral(shrunk(edges.mean(axis=0)), lambda values: values.clip(1e-6) ** -0.5)
    tangent = np.empty_like(edges)

    def fill(row: int) -> None:
        whitened = whitener @ shrunk(edges[row]) @ whitener
        tangent[row] = to_edges(spectral(whitened, lambda values: np.log(values.clip(1e-6))))

    in_threads(fill, range(len(edges)))
    tangent -= tangent.mean(axis=0)
    for row in tangent:
        row[:] = unit(row)
    return tangent
