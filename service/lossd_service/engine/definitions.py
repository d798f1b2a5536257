"""From an entry's definition to its numbers. All that makes a definition unusable is found here."""

import numpy as np
import torch

from lossd.errors import InvalidInput
from lossd.matrices import checked_similarities, refuse_first
from lossd.models.registry import (
    CountWeights,
    Definition,
    EmbeddingSimilarity,
    GivenWeights,
    GroupSimilarity,
    MatrixSimilarity,
    OrdinalSimilarity,
    TreeSimilarity,
)
from lossd.tensors import Array
from lossd_service.engine import similarities
from lossd_service.engine.similarities import Similarity, rescale
from lossd_service.engine.taxonomy import read_taxonomy


def declared_classes(definition: Definition) -> int | None:
    classes = definition.classes
    return len(classes) if isinstance(classes, list) else classes


def build_similarity(
    definition: Definition, array: Array | None, device: torch.device
) -> Similarity:
    similarity: Similarity
    match definition:
        case OrdinalSimilarity(r=r):
            similarity = similarities.Ordinal(declared_classes(definition) or 0, r, device)
        case GroupSimilarity(groups=groups):
            numbers: dict[str, int] = {}
            members = [numbers.setdefault(str(group), len(numbers)) for group in groups]
            on_device = torch.tensor(members, device=device)
            similarity = similarities.Groups(on_device, definition.similarity)
        case TreeSimilarity(edges=edges, lower_bound=lower_bound):
            taxonomy = read_taxonomy(edges, definition.classes)
            neighbours = _on(device, 1 - taxonomy.meeting_heights / taxonomy.root_height)
            tree = similarities.Tree(rescale(neighbours, lower_bound))
            similarity = similarities.Reordered(tree, taxonomy.positions)
        case MatrixSimilarity(lower_bound=lower_bound) if array is not None:
            matrix = rescale(_on(device, checked_similarities(array, lowest=-1)), lower_bound)
            similarity = similarities.Dense(matrix.fill_diagonal_(1))
        case EmbeddingSimilarity(lower_bound=lower_bound) if array is not None:
            similarity = similarities.Embeddings(_on(device, _checked_vectors(array)), lower_bound)
        case _:
            raise TypeError(f"Not a whole similarity definition: {definition.kind}")
    _check_class_count(definition, similarity.size)
    return similarity


def build_weights(definition: Definition) -> Array:
    """One float64 per class; NaN for a class that was never counted."""
    match definition:
        case GivenWeights(values=values):
            weights = np.array(values)
        case CountWeights():
            weights = _from_counts(definition)
        case _:
            raise TypeError(f"Not a weights definition: {definition.kind}")
    _check_class_count(definition, len(weights))
    return weights


@np.errstate(all="ignore")
def _from_counts(definition: CountWeights) -> Array:
    counts = np.array(definition.counts)
    seen = counts > 0
    if (beta := definition.beta) is None:
        weights = counts.sum() / (len(counts) * counts)
    else:
        weights = (1 - beta) / -np.expm1(counts * np.log(beta))
        weights /= weights[seen].mean()
    if not np.isfinite(weights[seen]).all():
        raise InvalidInput("counts are so large or so small that their weights overflow.")
    return np.where(seen, weights, np.nan)


def _on(device: torch.device, array: Array) -> torch.Tensor:
    return torch.tensor(array, dtype=torch.float64, device=device)


def _check_class_count(definition: Definition, found: int) -> None:
    declared = declared_classes(definition)
    if declared not in (None, found):
        raise InvalidInput(f"classes gives {declared:,} classes, but the data has {found:,}.")


def _checked_vectors(vectors: Array) -> Array:
    if vectors.ndim != 2 or not vectors.size:
        raise InvalidInput(f"vectors must be C × D, one per class, but have shape {vectors.shape}.")
    refuse_first("vectors", vectors, np.isfinite(vectors), "every value must be finite")
    if not (directed := vectors.any(axis=1)).all():
        row = int(directed.argmin())
        raise InvalidInput(f"vectors, row {row}: a vector of zeros has no cosine.", row)
    return vectors
