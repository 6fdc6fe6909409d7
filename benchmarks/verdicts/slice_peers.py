"""The methods that the slice search is compared with. Each gives its clusters, with the most typical cases first."""

import numpy as np
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

DIMENSIONS, GAMMA, ITERATIONS = 128, 10, 20


def reduced(features):
    return PCA(min(DIMENSIONS, features.shape[1]), random_state=0).fit_transform(features)


def k_means(points, count):
    distances = KMeans(count, n_init=1, max_iter=ITERATIONS, random_state=0).fit_transform(points)
    return _clusters(distances.argmin(axis=1), distances.min(axis=1), count)


def domino(points, labels, probabilities, start):
    """Domino's error-aware mixture (Eyuboglu et al. 2022, section 5.2), fitted by EM from the clusters `start`.

    Each component is a diagonal Gaussian over the embedding, and a categorical over labels and over predictions.
    """
    weights = np.zeros((len(points), len(start)), np.float32)
    for index, rows in enumerate(start):
        weights[rows, index] = 1
    classes = np.hstack([np.eye(probabilities.shape[1])[labels], probabilities]).astype(np.float32)
    for _ in range(ITERATIONS):
        sizes = weights.sum(axis=0)[:, None] + 1e-6
        means, squares, shares = (weights.T @ values / sizes for values in (points, points**2, classes))
        variances = (squares - means**2).clip(0) + 1e-6
        logs = (
            points @ (means / variances).T - points**2 @ (0.5 / variances).T + GAMMA * classes @ np.log(shares + 1e-6).T
        )
        logs += np.log(sizes[:, 0]) - 0.5 * (means**2 / variances + np.log(variances)).sum(axis=1)
        weights = softmax(logs, axis=1)
        weights[weights < 1e-12] = 0  # Denormal numbers are slow.
    return _clusters(logs.argmax(axis=1), -logs.max(axis=1), len(start))


def _clusters(assigned, distances, count):
    order = np.argsort(distances)
    return [order[assigned[order] == index] for index in range(count)]
