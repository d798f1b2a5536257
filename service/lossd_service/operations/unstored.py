"""A similarity that serves one request and is never stored."""

from dataclasses import replace
from datetime import UTC, datetime

from lossd.models.registry import Collection, EntrySummary, OrdinalSimilarity
from lossd_service.operations.catalogue import Catalogue
from lossd_service.operations.context import Context
from lossd_service.store.entries import Content, EntryStore


class _Unversioned(EntrySummary):
    @property
    def ref(self) -> str:
        return self.name


class _WithOne(EntryStore):
    """The store, as if it held one more similarity."""

    def __init__(self, context: Context, summary: EntrySummary, content: Content) -> None:
        super().__init__(context.database)
        self._others = context.catalogue.store
        self._summary = summary
        self._content = content

    def find(self, collection: Collection, reference: str) -> EntrySummary:
        mine = reference == self._summary.ref
        return self._summary if mine else self._others.find(collection, reference)

    def content(self, collection: Collection, reference: str) -> Content:
        mine = reference == self._summary.ref
        return self._content if mine else self._others.content(collection, reference)


def with_ordinal(context: Context, class_count: int, r: float) -> tuple[Context, str]:
    """A context that knows this similarity, and its reference, which no stored name can equal."""
    name = f"ordinal(r={r})"
    summary = _Unversioned(
        name=name,
        version=0,
        kind="ordinal",
        class_count=class_count,
        content_hash=f"{name} of {class_count}",
        created_at=datetime.now(UTC),
    )
    store = _WithOne(context, summary, Content(OrdinalSimilarity(classes=class_count, r=r), None))
    catalogue = Catalogue(store, context.backend.device, context.settings)
    catalogue.cache = context.catalogue.cache
    return replace(context, catalogue=catalogue), name
