"""The entries in use, kept ready on the device."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch

from lossd.models.registry import (
    Collection,
    Definition,
    EntrySummary,
)
from lossd.tensors import Array
from lossd_service.engine.classes import Classes
from lossd_service.engine.definitions import build_similarity, build_weights
from lossd_service.engine.report.kinship import Kinship, build_kinship
from lossd_service.engine.similarities import Dense, Reordered, Similarity, Tabulated
from lossd_service.operations.cache import Cache
from lossd_service.settings import Settings
from lossd_service.store.entries import Content, EntryStore

T = TypeVar("T", Similarity, Array)

_TABULATED_CLASSES = 2048  # up to here, any kind is quickest as a table: 32 MiB at most
_BYTES_PER_NAME = 200  # the string and its place in a dict
_BYTES_PER_ENTRY = 1024


@dataclass(frozen=True, slots=True)
class Loaded(Generic[T]):
    """An entry's numbers, in the order of its own classes."""

    summary: EntrySummary
    value: T
    classes: Classes | None

    def order_of(self, classes: Classes) -> Array | None:
        """Where each of `classes` is among the entry's; None if nothing needs to move."""
        return classes.order_in(self.classes, self.summary.ref) if self.classes else None

    @property
    def nbytes(self) -> int:
        return _BYTES_PER_ENTRY + self.value.nbytes + _BYTES_PER_NAME * len(self.classes or ())


class Catalogue:
    """Each use asks the store which content a name has now; only content is cached."""

    def __init__(self, store: EntryStore, device: torch.device, settings: Settings) -> None:
        self.store = store
        self.cache = Cache(settings.cache_bytes)
        self._device = device
        self._cache_bytes = settings.cache_bytes

    def unload(self) -> None:
        """Frees the entries that no request is using."""
        self.cache = Cache(self._cache_bytes)

    def weights(self, reference: str) -> Loaded[Array]:
        return self._loaded("weights", reference, lambda content: build_weights(content.definition))

    def similarity(self, reference: str) -> Loaded[Similarity]:
        def build(content: Content) -> Similarity:
            return self._ready(build_similarity(content.definition, content.array, self._device))

        return self._loaded("similarities", reference, build)

    def similarity_in_order(
        self, entry: Loaded[Similarity], classes: Classes
    ) -> Loaded[Similarity]:
        if (order := entry.order_of(classes)) is None:
            return entry
        key = entry.summary.content_hash, hashlib.sha256(order.data).digest()
        dense = isinstance(entry.value, Dense)
        value = self.cache.get(key, lambda: self._ready(Reordered(entry.value, order), dense))
        return Loaded(entry.summary, value, classes)

    def without_lower_bound(self, entry: Loaded[Similarity], order: Array | None) -> Similarity:
        """A similarity that has a lower bound, as it would be with one of 0."""

        def build() -> Similarity:
            content = self.store.content("similarities", entry.summary.ref)
            value = entry.value
            if dict(content.definition)["lower_bound"]:
                definition = content.definition.model_copy(update={"lower_bound": 0.0})
                value = self._ready(build_similarity(definition, content.array, self._device))
            dense = isinstance(value, Dense)
            return value if order is None else self._ready(Reordered(value, order), dense)

        digest = None if order is None else hashlib.sha256(order.data).digest()
        return self.cache.get((entry.summary.content_hash, digest, "no lower bound"), build)

    def kinship(self, reference: str, classes: Classes | None) -> Kinship:
        """What a similarity's kind says of its classes, in the order of `classes`."""
        entry = self.similarity(reference)
        summary = entry.summary

        def definition() -> Definition:
            return self.store.content("similarities", summary.ref).definition

        key = summary.content_hash, "kinship"
        kinship = self.cache.get(key, lambda: build_kinship(summary, definition, entry.value))
        order = entry.order_of(classes) if classes else None
        return kinship if order is None else kinship.reordered(order)

    def _loaded(
        self, collection: Collection, reference: str, build: Callable[[Content], T]
    ) -> Loaded[T]:
        summary = self.store.find(collection, reference)

        def load() -> Loaded[T]:
            content = self.store.content(collection, summary.ref)
            names = content.definition.class_names
            return Loaded(summary, build(content), Classes(names) if names else None)

        shared = self.cache.get(summary.content_hash, load)  # perhaps loaded under another name
        return Loaded(summary, shared.value, shared.classes)

    def _ready(self, similarity: Similarity, tabulate: bool = False) -> Similarity:
        if not isinstance(similarity, Dense) and (
            tabulate or similarity.size <= _TABULATED_CLASSES
        ):
            similarity = Tabulated(similarity)
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)  # the workers read it on streams of their own
        return similarity
