"""Which images are worth a person's time: to label next, to name together, or to check again.

All `vectors` are float32 [count, size] and of unit length. Results are positions among them.
"""

import numpy as np

from scone_tf.labelling.validation import OutOfFold

MAX_COUNT = 1000

_SHORTLIST = 2000  # Choosing among these takes time and memory in their square.
_MAX_CONDITIONS = 1000
_MAX_CLUSTERS = 24
# These were chosen on Caltech-101, GTSRB, Quick, Draw! and CIFAR-100.
_BANDWIDTH = 3.0
_NOISE = 0.1
_NEIGHBOURS = 5
_WEIGHT_OF_SURE = 0.1


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _sample(positions: np.ndarray, count: int) -> np.ndarray:
    if len(positions) <= count:
        return positions
    return np.sort(np.random.default_rng(0).choice(positions, count, replace=False))


def _shortlist(candidates: np.ndarray, margins: np.ndarray | None, count: int) -> np.ndarray:
    """A sample of a large pile, with the least certain, of which a sample would have too few."""
    size = max(_SHORTLIST, 3 * count)
    if margins is None or len(candidates) <= size:
        return _sample(candidates, size)
    order = np.argpartition(margins[candidates], size // 4)
    doubtful, others = np.split(candidates[order], [size // 4])
    return np.union1d(doubtful, _sample(np.sort(others), size - len(doubtful)))


def to_label(
    vectors: np.ndarray,
    candidates: np.ndarray,
    labelled: np.ndarray,
    margins: np.ndarray | None,
    count: int,
    groups: np.ndarray | None = None,
) -> list[int]:
    """The `count` candidates whose labels would teach most, the best first.

    Labels are taken to vary smoothly over the vectors, as in a Gaussian process. Each choice is the
    image whose label would remove most of the variance that is left on the others. Images that the
    head is unsure of weigh more in that sum, and are preferred, as are those with close neighbours.
    So the first choices are typical of the largest clusters, and later ones lie between classes.

    Args:
        candidates: The images that may be chosen.
        labelled: The images that have a label, which may be none.
        margins: [count of vectors], the lead of each image's best class; None without a head.
        groups: [count of vectors], equal for the images of a group. No two of one are chosen.
    """
    groups = np.arange(len(vectors)) if groups is None else np.asarray(groups)
    pool = _shortlist(candidates, margins, count)
    if len(pool) < 2:
        return pool.tolist()[:count]
    count = min(count, len(np.unique(groups[pool])))
    known = _sample(labelled, _MAX_CONDITIONS)
    covariance, typicality = _covariance(vectors[np.concatenate([pool, known])], len(pool))
    weights = np.ones(len(pool))
    if margins is not None:
        ranks = np.argsort(np.argsort(margins[pool], kind="stable")) / len(pool)
        weights = (1 - ranks) ** 2 + _WEIGHT_OF_SURE
    preference = typicality * np.sqrt(weights)
    return pool[_choose(covariance, weights, preference, count, groups[pool])].tolist()


def _covariance(vectors: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """For the first `size` vectors: the covariance given the others' labels, and the typicality."""
    from scipy import linalg  # Slow to import, and every command imports this.

    centred = _unit(vectors - vectors.mean(0))
    cosines = centred @ centred.T
    nearest = np.sort(cosines[:size], axis=1)[:, -_NEIGHBOURS - 1 : -1]
    distances = np.maximum(1 - cosines, 0)
    usual = max(float(np.median(distances[:: len(vectors) // 200 + 1])), 1e-6)
    kernel = np.exp(distances / (-_BANDWIDTH * usual))
    covariance = kernel[:size, :size].astype(np.float64)
    if known := len(vectors) - size:
        factor = np.linalg.cholesky(kernel[size:, size:] + _NOISE * np.eye(known))
        explained = linalg.solve_triangular(factor, kernel[size:, :size], lower=True)
        covariance -= explained.T @ explained
    return covariance, np.maximum(nearest.mean(1), 0.01)


def _choose(
    covariance: np.ndarray,
    weights: np.ndarray,
    preference: np.ndarray,
    count: int,
    groups: np.ndarray,
) -> list[int]:
    """Chooses greedily. Each choice takes one outer product off the covariance.

    Those are kept as `updates`, so that a step reads the matrix once and never writes it.
    """
    variances = np.diag(covariance).copy()
    reach = np.square(covariance) @ weights
    updates = np.zeros((count, len(weights)))
    chosen: list[int] = []
    is_taken = np.zeros(len(weights), bool)
    for step in range(count):
        gains = preference * reach / (variances + _NOISE)
        gains[is_taken] = -np.inf
        chosen.append(best := int(gains.argmax()))
        is_taken |= groups == groups[best]
        earlier = updates[:step]
        update = covariance[best] - earlier[:, best] @ earlier
        update /= np.sqrt(variances[best] + _NOISE)
        weighted = weights * update
        product = covariance @ weighted - (earlier @ weighted) @ earlier
        reach += update**2 * (weighted @ update) - 2 * update * product
        variances -= update**2
        updates[step] = update
    return chosen


def clusters(vectors: np.ndarray) -> list[np.ndarray]:
    """Divides the images by Ward's method. The largest cluster and its most typical come first."""
    from scipy.cluster import hierarchy
    from scipy.spatial import distance

    if len(vectors) < 2:
        return [np.arange(1)] if len(vectors) else []
    sample = vectors[_sample(np.arange(len(vectors)), _SHORTLIST)]
    lengths = np.sqrt(np.maximum(2 - 2 * (sample @ sample.T), 0))
    tree = hierarchy.ward(distance.squareform(lengths, checks=False))
    wanted = int(np.clip(np.sqrt(len(vectors) / 2), 2, _MAX_CLUSTERS))
    branches = hierarchy.fcluster(tree, wanted, "maxclust")
    centres = _unit(np.stack([sample[branches == each].mean(0) for each in np.unique(branches)]))
    cosines = vectors @ centres.T
    order = np.argsort(-cosines.max(1), kind="stable")
    nearest = cosines.argmax(1)[order]
    return sorted((order[nearest == each] for each in np.unique(nearest)), key=len, reverse=True)


def suspects(held: OutOfFold) -> list[tuple[int, int]]:
    """Each example that a head fitted without it gets wrong, clearest first, and that class."""
    leads = held.logits.max(1) - held.logits[np.arange(len(held.labels)), held.labels]
    order = np.argsort(-leads, kind="stable")[: np.count_nonzero(leads > 0)]
    return [(int(held.positions[i]), int(held.logits[i].argmax())) for i in order]
