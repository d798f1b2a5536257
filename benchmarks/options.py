"""Every option of embedded `score`, on shapes that nothing was tuned to, beside plain torch."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch.nn import functional as F

import lossd
import lossd_service
from benchmarks.harness import Comparison, Faster, compare

# What is scored, its arguments, and the same loss the plain way.
Case = tuple[str, dict[str, object], Callable[[], torch.Tensor]]

_SIZES = {"1 MB": 1 << 18, "64 MB": 1 << 24}  # in float32 values


def comparisons() -> Iterator[Comparison]:
    torch.manual_seed(0)
    with lossd_service.embedded(device="cpu") as client:
        for size, values in _SIZES.items():
            for work, arguments, plain in (
                *_shapes_and_dtypes(values),
                *_labels_and_options(values),
                *_similarities(client, values),
            ):
                ours = partial(client.score, **arguments)
                np.testing.assert_allclose(ours().loss, plain().double().mean(), 0.03, err_msg=work)
                yield compare(f"{size}, {work}", ours, "torch", plain, Faster(1), rounds=3)


def _predictions(values: int, classes: int) -> tuple[torch.Tensor, torch.Tensor]:
    rows = max(values // classes, 2)
    return 3 * torch.randn(rows, classes), torch.randint(classes, (rows,))


def _cross_entropy(
    work: str, logits: torch.Tensor, labels: torch.Tensor, **options: object
) -> Case:
    arguments = {"logits": logits, "labels": labels, **options}
    if "weights" in options:
        options["weight"] = options.pop("weights")
    # Half precision is widened first, or torch's answer has only three digits.
    dtype = torch.promote_types(logits.dtype, torch.float32)
    return work, arguments, lambda: F.cross_entropy(logits.to(dtype), labels, **options)


def _shapes_and_dtypes(values: int) -> Iterator[Case]:
    for classes in (2, 13, 1021, 128_256):
        yield _cross_entropy(f"{classes:,} classes", *_predictions(values, classes))
    for dtype in (torch.float16, torch.bfloat16, torch.float64):
        logits, labels = _predictions(values * 4 // dtype.itemsize, 1021)
        yield _cross_entropy(str(dtype).removeprefix("torch."), logits.to(dtype), labels)

    images = max(values // (21 * 111 * 113), 1)
    pixels = torch.randn(images, 21, 111, 113), torch.randint(21, (images, 111, 113))
    yield _cross_entropy("(N, 21, H, W)", *pixels)

    logits, labels = _predictions(values, 1021)
    tokens, labels = (
        logits[: len(logits) // 8 * 8].view(8, -1, 1021),
        labels[: len(labels) // 8 * 8],
    )
    labels = labels.view(8, -1).clone()
    labels[:, labels.shape[1] // 2 :] = -100
    yield (
        "(B, T, C), shifted, half ignored",
        {"logits": tokens, "labels": labels, "shift": True},
        lambda: F.cross_entropy(tokens[:, :-1].flatten(0, 1), labels[:, 1:].flatten()),
    )
    scores, truth = torch.randn(values), torch.randint(2, (values,))
    yield (
        "binary, (N,)",
        {"logits": scores, "labels": truth},
        lambda: F.binary_cross_entropy_with_logits(scores, truth.float()),
    )


def _labels_and_options(values: int) -> Iterator[Case]:
    logits, labels = _predictions(values, 1021)
    probs, soft = logits.softmax(1), torch.randn_like(logits).softmax(1)
    yield _cross_entropy("soft labels", logits, soft)
    yield _cross_entropy("one-hot labels", logits, F.one_hot(labels, 1021).float())
    yield _cross_entropy("smoothing", logits, labels, label_smoothing=0.1)
    yield _cross_entropy("class weights", logits, labels, weights=torch.rand(1021))
    yield _cross_entropy("per-row output", logits, labels, reduction="none")
    yield (
        "probabilities",
        {"probs": probs, "labels": labels},
        lambda: F.nll_loss(probs.log(), labels),
    )

    few, indices = _predictions(values, 13)
    classes = [f"class {number}" for number in range(13)]
    names, index = [classes[i] for i in indices.tolist()], {n: i for i, n in enumerate(classes)}
    yield (
        "13 classes, named labels",
        {"logits": few, "labels": names, "classes": classes},
        lambda: F.cross_entropy(few, torch.tensor([index[name] for name in names])),
    )


def _similarities(client: lossd.Client, values: int) -> Iterator[Case]:
    for count in (1021, 128_256):
        logits, labels = _predictions(values, count)
        every = torch.arange(count)
        edges = [("root", f"g{group}") for group in range(count // 10 + 1)]
        edges += [(f"g{leaf // 10}", str(leaf)) for leaf in range(count)]
        groups = every // 10

        def grouped(y: torch.Tensor, groups=groups, every=every) -> torch.Tensor:
            return torch.where(y[:, None] == every, 1.0, 0.5 * (groups[y, None] == groups))

        store = client.similarities
        kinds = {
            "ordinal": (
                store.ordinal(f"ordinal{count}", count, 0.999),
                lambda y, every=every: 0.999 ** (y[:, None] - every).abs(),
            ),
            "groups": (store.from_groups(f"groups{count}", groups), grouped),
            "tree": (store.from_tree(f"tree{count}", edges), grouped),
        }
        for length in (32, 384):
            vectors = F.normalize(torch.randn(count, length))
            kinds[f"embeddings of {length}"] = (
                store.from_embeddings(f"embeddings{count}x{length}", vectors),
                lambda y, vectors=vectors: (vectors[y] @ vectors.T).clamp(min=0),
            )
        # With few classes every kind is held as a table, so the strongest peer stands for all.
        for kind in kinds if count > 2048 else ["embeddings of 32"]:
            entry, rows = kinds[kind]
            arguments = {"logits": logits, "labels": labels, "similarity": entry.name}
            yield f"{kind}, {count:,} classes", arguments, partial(_simloss, logits, labels, rows)


def _simloss(
    logits: torch.Tensor, labels: torch.Tensor, rows: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    return -(rows(labels) * logits.softmax(1)).sum(1).log().mean()
