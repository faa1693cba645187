"""Which of a task's states are most worth keeping. Each function ranks them, from 0 for the first to keep."""

import warnings

import numpy as np

_CLUSTERS = 32


def herding(features: np.ndarray, count: int) -> np.ndarray:
    """Each next state brings the mean of those kept nearest to the mean of all (iCaRL, Rebuffi 2017).

    Only the first `count` are ranked.
    """
    features = features - features.mean(0)
    ranks, costs, total = np.full(len(features), count), np.square(features).sum(1) / 2, np.zeros_like(features[0])
    for rank in range(min(count, len(features))):
        best = np.argmin(features @ total + costs)
        ranks[best], costs[best], total = rank, np.inf, total + features[best]
    return ranks


def clusters(features: np.ndarray, times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Clusters take turns, each with its newest state. So rare kinds stay, and each kind follows its drift."""
    from scipy.cluster.vq import kmeans2

    distinct = np.unique(features, axis=0)
    first = distinct[rng.permutation(len(distinct))[:_CLUSTERS]]
    with warnings.catch_warnings(action="ignore"):  # A cluster may end up empty.
        labels = kmeans2(features, first, minit="matrix")[1]
    order, ranks = np.lexsort((-times, labels)), np.empty(len(features), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return ranks
