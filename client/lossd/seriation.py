"""An order of classes in which similar ones sit together."""

import numpy as np

from lossd.tensors import Array

MOST_MAPPED = 128
"""The most classes that a heat map shows."""


def seriate(affinity: Array) -> list[int]:
    """Average linkage, where each merge joins the two ends that are most alike. Cubic in size."""
    near = (affinity + affinity.T) / 2
    linkage = near.astype(np.float64)
    np.fill_diagonal(linkage, -np.inf)
    chains = {at: [at] for at in range(len(near))}
    while len(chains) > 1:
        a, b = sorted(divmod(int(linkage.argmax()), len(near)))
        left, right = chains[a], chains.pop(b)
        turns = [(x, y) for x in (left, left[::-1]) for y in (right, right[::-1])]
        head, tail = max(turns, key=lambda turn: near[turn[0][-1], turn[1][0]])
        chains[a] = head + tail
        merged = (len(left) * linkage[a] + len(right) * linkage[b]) / len(chains[a])
        linkage[a] = linkage[:, a] = merged
        linkage[b] = linkage[:, b] = -np.inf
    return chains.get(0, [])
