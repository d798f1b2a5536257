"""`client.similarities` and `client.weights`."""

from typing import Any, ClassVar, Literal

from lossd.api.charts import GET_TILE
from lossd.api.registry import GET_ARRAY, GET_MATRIX, SIMILARITIES, WEIGHTS, CollectionApi
from lossd.calls import Call, make_call
from lossd.keyed import in_class_order, square_in_class_order
from lossd.models.base import Options
from lossd.models.charts import Tile
from lossd.models.registry import (
    Entry,
    EntrySummary,
    PageOptions,
    checked_name,
    checked_reference,
)
from lossd.tensors import Array
from lossd.transports import Transport


def _about(reference: str) -> Call[Options]:
    return Call(Options()).at(name=checked_reference(reference))


class _Registry:
    """Named, versioned entries. `"age"` is the latest version and `"age@2"` the second.

    Storing what the latest version already holds returns that version. `classes` are the names of
    the classes, in order; a dict or a pandas object is read by its keys.
    """

    _api: ClassVar[CollectionApi]

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def get(self, reference: str) -> Entry:
        return self._transport.call(self._api.get, _about(reference))

    def list(self) -> list[EntrySummary]:
        """The latest version of every name."""
        entries: list[EntrySummary] = []
        after = None
        while True:
            page = self._transport.call(self._api.list, Call(PageOptions(after=after)))
            entries += page.items
            if (after := page.next) is None:
                return entries

    def delete(self, reference: str) -> None:
        """Deletes one version, or every version of a bare name."""
        self._transport.call(self._api.delete, _about(reference))

    def _put(self, name: str, /, **arguments: Any) -> Entry:
        call = make_call(self._api.put.options, arguments).at(name=checked_name(name))
        return self._transport.call(self._api.put, call)


class Similarities(_Registry):
    """How mild each mistake is: S[true class, other class], from 0 to 1."""

    _api = SIMILARITIES

    def ordinal(self, name: str, classes: Any, r: float) -> Entry:
        """r^|i - j|, for classes in a natural order. `classes` may be just their number."""
        return self._put(name, kind="ordinal", classes=classes, r=r)

    def from_matrix(
        self, name: str, matrix: Any, *, lower_bound: float = 0.0, classes: Any = None
    ) -> Entry:
        """max(0, matrix - lower_bound) / (1 - lower_bound)."""
        matrix, classes = square_in_class_order(matrix, classes)
        return self._put(
            name, kind="matrix", matrix=matrix, lower_bound=lower_bound, classes=classes
        )

    def from_embeddings(
        self, name: str, vectors: Any, *, lower_bound: float = 0.0, classes: Any = None
    ) -> Entry:
        """As `from_matrix`, of the cosines of one vector per class."""
        vectors, classes = in_class_order("vectors", vectors, classes)
        return self._put(
            name, kind="embeddings", vectors=vectors, lower_bound=lower_bound, classes=classes
        )

    def from_groups(
        self, name: str, groups: Any, *, similarity: float = 0.5, classes: Any = None
    ) -> Entry:
        """`similarity` within a group and 0 between groups, from one group per class."""
        groups, classes = in_class_order("groups", groups, classes)
        return self._put(name, kind="groups", groups=groups, similarity=similarity, classes=classes)

    def from_tree(
        self, name: str, edges: Any, *, lower_bound: float = 0.0, classes: Any = None
    ) -> Entry:
        """1 - height(lowest common ancestor) / height(root), from (parent, child) pairs."""
        return self._put(name, kind="tree", edges=edges, lower_bound=lower_bound, classes=classes)

    def array(self, reference: str) -> Array:
        """The matrix or the vectors that an entry was made from."""
        return self._transport.call(GET_ARRAY, _about(reference)).array

    def matrix(self, reference: str) -> Array:
        """S as a C × C array."""
        return self._transport.call(GET_MATRIX, _about(reference)).matrix

    def tile(self, reference: str, *, start: int = 0, limit: int | None = None) -> Tile:
        """Up to 128 classes of S, however large it is, with similar ones side by side."""
        call = make_call(GET_TILE.options, {"start": start, "limit": limit})
        return self._transport.call(GET_TILE, call.at(name=checked_reference(reference)))


class Weights(_Registry):
    """How much each class's rows count in a loss."""

    _api = WEIGHTS

    def put(self, name: str, values: Any, *, classes: Any = None) -> Entry:
        """Weights as given: finite, and 0 or more."""
        values, classes = in_class_order("values", values, classes)
        return self._put(name, kind="values", values=values, classes=classes)

    def from_counts(
        self,
        name: str,
        counts: Any,
        *,
        scheme: Literal["balanced", "effective"] = "balanced",
        beta: float | None = None,
        classes: Any = None,
    ) -> Entry:
        """N / (C · count), or the effective number's (1 - β) / (1 - β^count) scaled to mean 1."""
        counts, classes = in_class_order("counts", counts, classes)
        return self._put(
            name, kind="counts", counts=counts, scheme=scheme, beta=beta, classes=classes
        )
