"""The losses and similarities by their definitions, in torch and float64, sharing no lossd code."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional as F


def exact(values):
    """The very same values as a float64 tensor on the host."""
    if isinstance(values, torch.Tensor):
        return values.detach().cpu().double()
    return torch.from_numpy(np.array(values, np.float64))


@dataclass
class Expected:
    losses: np.ndarray
    shares: np.ndarray  # of the mean's denominator
    count: int

    @property
    def sum(self):
        return math.fsum(self.losses.flat)

    @property
    def mean(self):
        return self.sum / self.shares.sum() if self.shares.any() else None

    @property
    def finite_mean(self):
        finite = np.isfinite(self.losses)
        return Expected(self.losses[finite], self.shares[finite], 0).mean


def score(
    logits=None,
    labels=None,
    *,
    log_probs=None,
    probs=None,
    loss=None,
    matrix=None,
    log_matrix=None,
    weights=None,
    sample_weights=None,
    ignore_index=-100,
    shift=False,
    label_smoothing=0.0,
    epsilon=0.0,
):
    """As `client.score`, for scores with their classes last and labels that are indices or rows.

    The similarity is `matrix`, or `log_matrix` where S itself would underflow.
    """
    x = exact(next(given for given in (logits, log_probs, probs) if given is not None))
    x = x if probs is None else x.log()
    y, classes = exact(labels), x.shape[-1]
    label_rows = y.shape == x.shape
    log_matrix = log_matrix if matrix is None else exact(matrix).log()
    loss = loss or ("cross_entropy" if log_matrix is None else "simloss")
    w = torch.ones(classes).double() if weights is None else exact(weights)
    s = torch.ones(x.shape[:-1]).double() if sample_weights is None else exact(sample_weights)
    s = s.reshape(s.shape + (1,) * (x.ndim - 1 - s.ndim)).expand(x.shape[:-1])
    if shift:
        x, y, s = x[..., :-1, :], y[..., 1:, :] if label_rows else y[..., 1:], s[..., 1:]

    hard = y.argmax(-1) if label_rows else y.long()
    counted = hard != ignore_index
    hard = hard.where(counted, 0)
    log_p = x if loss == "nll" else F.log_softmax(x, -1)
    if loss == "simloss":
        log_p = (exact(log_matrix)[hard] + log_p).logsumexp(-1, keepdim=True).expand_as(x)
    if epsilon:
        log_p = torch.logaddexp(log_p, exact(epsilon).log())
    target = y if label_rows else F.one_hot(hard, classes).double()
    target = (1 - label_smoothing) * target + label_smoothing / classes
    losses = _product(s * counted, _product(target * w, -log_p).sum(-1))
    shares = s * counted * (1 if label_rows and loss == "cross_entropy" else w[hard])
    if shift:
        losses, shares = F.pad(losses, (0, 1)), F.pad(shares, (0, 1))
    return Expected(losses.numpy(), shares.numpy(), int(counted.sum()))


def _product(weights, values):
    """Here 0 · ∞ is 0."""
    return torch.where(weights == 0, 0.0, weights * values)


def assert_matches(found, expected, *, narrow=False, reduction=None):
    """A Score, to lossd's stated precision. `narrow` is for float32, float16 and bfloat16 input."""
    row_absolute, relative = (1e-5, 1e-6) if narrow else (1e-10, 1e-10)

    def same(a, b, scale=1):
        if a is None or b is None or math.isinf(b):
            return a == b
        return abs(a - b) <= relative * max(scale, abs(b))

    if found.losses is not None:
        losses = found.losses.reshape(expected.losses.shape)
        np.testing.assert_allclose(losses, expected.losses, rtol=relative, atol=row_absolute)
    if reduction == "sum":
        assert same(found.loss, expected.sum, expected.shares.sum()), (found.loss, expected.sum)
    else:
        assert same(found.loss, expected.mean), (found.loss, expected.mean)
    assert same(found.finite_loss, expected.finite_mean), (found.finite_loss, expected.finite_mean)
    assert math.isclose(found.weight_sum, expected.shares.sum(), rel_tol=1e-12)
    assert (found.count, found.infinite_rows) == (expected.count, np.isinf(expected.losses).sum())


def ordinal(classes, r):
    return np.float64(r) ** _distances(classes)


def log_ordinal(classes, r):
    return torch.xlogy(exact(_distances(classes)), r).numpy()


def _distances(classes):
    return np.abs(np.subtract.outer(np.arange(classes), np.arange(classes)))


def from_matrix(matrix, lower_bound=0.0):
    rescaled = np.maximum(0, exact(matrix).numpy() - lower_bound) / (1 - lower_bound)
    np.fill_diagonal(rescaled, 1)
    return np.minimum(rescaled, 1)


def from_embeddings(vectors, lower_bound=0.0):
    units = F.normalize(exact(vectors), dim=1, eps=0)
    return from_matrix(units @ units.T, lower_bound)


def from_groups(groups, similarity=0.5):
    groups = np.asarray(groups)
    return from_matrix(similarity * (groups[:, None] == groups))


def from_tree(edges, classes, lower_bound=0.0):
    heights, root_height = ancestor_heights(edges, classes)
    return from_matrix(1 - heights / root_height, lower_bound)


def ancestor_heights(edges, classes):
    """The height of each two classes' lowest common ancestor, and the height of the root."""
    parents = {child: parent for parent, child in edges}
    columns = {leaf: column for column, leaf in enumerate(classes)}
    heights, below = {}, {}
    for leaf in parents.keys() - set(parents.values()):
        node, climbed = leaf, 0
        while node is not None:
            heights[node] = max(heights.get(node, 0), climbed)
            below.setdefault(node, []).extend([columns[leaf]] if leaf in columns else [])
            node, climbed = parents.get(node), climbed + 1
    meeting = np.empty((len(columns), len(columns)))
    for node in sorted(heights, key=heights.get, reverse=True):  # lower ancestors overwrite
        meeting[np.ix_(below[node], below[node])] = heights[node]
    return meeting, max(heights.values())


SIMILARITY_KINDS = ("ordinal", "from_matrix", "from_embeddings", "from_groups", "from_tree")


def random_similarity(rng, kind, names):
    """Arguments for `client.similarities.<kind>` over the classes `names`, and its log S."""
    count, lower_bound = len(names), float(rng.choice([0, 0.37]))
    if kind == "ordinal":
        r = float(rng.choice([0, 0.01, 0.3, 0.9, 1]))
        return {"classes": names, "r": r}, log_ordinal(count, r)
    if kind == "from_matrix":
        matrix = rng.uniform(-1, 1, (count, count)).astype(np.float32)
        np.fill_diagonal(matrix, 1)
        arguments = {"matrix": matrix, "lower_bound": lower_bound}
    elif kind == "from_embeddings":
        arguments = {"vectors": rng.normal(size=(count, 5)), "lower_bound": lower_bound}
    elif kind == "from_groups":
        groups = rng.integers(0, 1 + count // 3, count).tolist()
        arguments = {"groups": groups, "similarity": float(rng.choice([0, 0.3, 1]))}
    else:
        inner = 1 + count // 2
        edges = [(f"node {rng.integers(node)}", f"node {node}") for node in range(1, inner)]
        edges += [(f"node {rng.integers(inner)}", leaf) for leaf in names]
        arguments = {"edges": edges, "classes": names, "lower_bound": lower_bound}
    return {"classes": names, **arguments}, exact(globals()[kind](**arguments)).log().numpy()
