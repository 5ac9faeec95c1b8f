"""Two steps that take noise out of a head, with the covariance of the target's unlabelled scans.

A head's noise, from privacy or from a small source cohort, points in every direction alike. A real
group difference lies along the directions in which people differ, and the target can see those.
"""

from typing import cast

import numpy as np

from fedbold_common.arrays import Arrays
from fedbold_common.connectivity import chunks, spectral, to_edges, to_matrices
from fedbold_common.encoders.connectome.settings import ConnectomeSettings
from fedbold_common.encoders.head import HEAD_BIAS, HEAD_WEIGHT
from fedbold_common.encoders.settings import EncoderSettings
from fedbold_common.learning.adaptation.signatures import evenly_spaced
from fedbold_common.learning.adaptation.step import LARGE_CHUNK, Batch, Step, Target
from fedbold_common.resources import in_threads

_MEDIAN_TO_DEVIATION = 1.48
_BAND = 200


class Filter(Step):
    """Filter the head itself. It stays linear, and its logits keep their mean and spread."""

    def fit(self, target: Target) -> None:
        settings, noise = target.encoder.settings, target.head_noise
        noisiness = noise / (noise + settings.filter_half_noise)
        power = settings.filter_power + noisiness * settings.filter_power_with_noise
        gain = settings.direction_gain + noisiness * settings.direction_gain_with_noise
        if not (power or gain):
            return

        source = weight = target.weights[HEAD_WEIGHT].astype(np.float32)
        if power:
            weight = _filtered(weight[None], _covariance_power(target, power))[0]
        if gain:
            weight = weight + gain * _along_strong_directions(weight, target.features, settings)
        heads = np.stack([source, weight], axis=1)
        some = chunks((len(target.cohort), len(source)))
        before, after = np.vstack([target.features_of(rows) @ heads for rows in some]).T
        scale = (before.std() + 1e-12) / (after.std() + 1e-12)
        bias = target.weights[HEAD_BIAS] + before.mean() - scale * after.mean()
        target.weights |= {HEAD_WEIGHT: weight * scale, HEAD_BIAS: bias.astype(np.float32)}
        target.done(
            "privacy-noise filtering" if noise else "head filtered by the target's covariance"
        )


def _along_strong_directions(
    weight: np.ndarray, features: np.ndarray, settings: EncoderSettings
) -> np.ndarray:
    """The head's part along each principal component, times that component's excess variance.

    The excess is over the mean variance, which is what noise alone would give.
    """
    centred = features - features.mean(0)
    variances, scores = np.linalg.eigh((centred @ centred.T).astype(float))
    variances = variances.clip(min=1e-12)
    excess = variances / (variances.sum() / (len(centred) - 1)) - 1
    excess *= min(1, settings.full_site / len(centred))
    gains = excess.clip(0, settings.most_excess_variance) / variances
    return (scores @ (gains * (scores.T @ (centred @ weight)))).astype(np.float32) @ centred


class Smooth(Step):
    """Add the scores of some of the site's subjects, the anchors, weighted by similarity.

    Similarity is capped. So one nuisance, such as motion, cannot take over, and a subject who is
    among the anchors is scored like one who is not.
    """

    def fit(self, target: Target) -> None:
        settings, logits = target.encoder.settings, target.logits
        chosen = evenly_spaced(len(logits), settings.most_neighbours)
        self.arrays = _covariance_power(target, -settings.smoothing_whitening)
        directions, lengths = self._whitened(target.features, chosen)
        anchors = directions.astype(np.float16)
        if len(chosen) == len(logits):
            target.once("similarity", lambda: (_similarity(directions, anchors), lengths))
        spread = np.quantile(np.abs(to_edges(_similarity(anchors, anchors))), 0.5, method="lower")

        noise = target.head_noise**2
        noisiness = noise / (noise + settings.smoothing_half_noise**2)
        strength = settings.smoothing + noisiness * settings.smoothing_with_noise
        strength *= min(1, settings.full_site / len(chosen))
        self.arrays |= {
            "anchors": anchors,
            "votes": (strength * (logits[chosen] - logits[chosen].mean())).astype(np.float32),
            "cap": np.array([_MEDIAN_TO_DEVIATION * spread], np.float32),
        }
        target.done("smoothing over similar subjects")

    def transform(self, batch: Batch) -> None:
        anchors, votes, cap = (self.arrays[name] for name in ("anchors", "votes", "cap"))
        similarity, lengths = batch.once("similarity", lambda: self._compare(batch.final_features))

        def weights(rows: slice) -> np.ndarray:
            """With each cap taken as a fixed discount, the vote is linear but for the median."""
            discounts = cap / np.maximum(np.abs(similarity[rows]), cap).clip(min=1e-12)
            discounted = votes * discounts / lengths[rows, None]
            summed = np.empty((len(discounted), anchors.shape[1]), np.float32)

            def fill(columns: slice) -> None:
                summed[:, columns] = discounted @ anchors[:, columns].astype(np.float32)

            in_threads(fill, chunks(anchors.T.shape))
            return _filtered(summed, self.arrays)

        batch.add(similarity.clip(-cap, cap) @ votes, weights)

    def _whitened(self, features: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Some subjects' whitened features, as unit directions and their lengths."""
        directions = np.empty((len(chosen), features.shape[1]), np.float32)
        lengths = np.empty(len(chosen), np.float32)
        for rows in chunks(directions.shape, LARGE_CHUNK):
            whitened = _filtered(features[chosen[rows]], self.arrays)
            lengths[rows] = np.sqrt(np.vecdot(whitened, whitened)).clip(min=1e-6)
            directions[rows] = whitened / lengths[rows, None]
        return directions, lengths

    def _compare(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's similarity to the anchors, and the length of their whitened features."""
        everyone, similarities, lengths = np.arange(len(features)), [], []
        for rows in chunks(features.shape, LARGE_CHUNK):
            directions, some_lengths = self._whitened(features, everyone[rows])
            similarities.append(_similarity(directions, self.arrays["anchors"]))
            lengths.append(some_lengths)
        return np.vstack(similarities), np.hstack(lengths)


def _similarity(rows: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Cosines of shape (rows, anchors), less each row's median.

    Centring a small site makes its subjects look unlike each other, but not unlike a new subject.
    The median takes that difference away.
    """

    def part(columns: slice) -> np.ndarray:
        return rows[:, columns].astype(np.float32) @ anchors[:, columns].astype(np.float32).T

    cosines = np.sum(in_threads(part, chunks(anchors.T.shape)), axis=0)
    return cosines - np.median(cosines, axis=1, keepdims=True)


def _covariance_power(target: Target, power: float) -> Arrays:
    """A power of the features' covariance along each of their own axes, such as regions.

    It is empty, and `_filtered` changes nothing, for features with no such axes.
    """
    encoder = target.encoder
    if encoder.features_are_edges:
        covariance = target.once("covariance", lambda: _edge_covariance(target))
        floor = cast(ConnectomeSettings, encoder.settings).least_eigenvalue
        return {"whitener": spectral(covariance, lambda values: values.clip(floor) ** power)}
    if not encoder.features_are_regions:
        return {}

    def to_power(values: np.ndarray) -> np.ndarray:
        values = values.clip(min=1e-12)
        return (values / values.mean()) ** power

    features = target.features
    rows = (features - features.mean(0)).reshape(len(features), encoder.regions, -1)
    return {
        name: spectral(np.tensordot(rows, rows, (axes, axes)).astype(float), to_power).astype("f4")
        for name, axes in {"regions": [0, 2], "channels": [0, 1]}.items()
    }


def _edge_covariance(target: Target) -> np.ndarray:
    """Which regions vary together in their connections. Its eigenvalues average one."""
    regions = target.encoder.regions
    covariance = np.zeros((regions, regions), np.float32)
    for rows in chunks((len(target.cohort), regions**2)):
        profiles = to_matrices(target.features_of(rows)).reshape(-1, regions)
        covariance += profiles.T @ profiles
    return covariance * (regions / max(covariance.trace(), 1e-12))


def _filtered(rows: np.ndarray, matrices: Arrays) -> np.ndarray:
    """Rows of features, passed through what `_covariance_power` gave. An edge passes twice."""
    if "regions" in matrices:
        by_region = rows.reshape(len(rows), len(matrices["regions"]), -1)
        return (matrices["regions"] @ by_region @ matrices["channels"]).reshape(rows.shape)
    if "whitener" not in matrices:
        return rows
    matrix, result = matrices["whitener"], np.empty_like(rows)

    def fill(chunk: slice) -> None:
        left = matrix @ to_matrices(rows[chunk])
        # Edges lie above the diagonal, so each band of rows skips the columns before it.
        for start in range(0, len(matrix), _BAND):
            band = left[:, start : start + _BAND]
            band[:, :, start:] = band @ matrix[:, start:]
        result[chunk] = to_edges(left)

    in_threads(fill, chunks((len(rows), matrix.size)))
    return result
