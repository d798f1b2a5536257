"""The registry's operations."""

from collections.abc import Mapping
from typing import Any

from lossd.api import Operation
from lossd.models.base import Nothing, Options
from lossd.models.registry import (
    DEFINITIONS,
    Collection,
    Entry,
    EntryPage,
    GivenArray,
    Matrix,
    PageOptions,
)


class CollectionApi:
    """What both collections offer."""

    def __init__(self, collection: Collection, noun: str, examples: Mapping[str, Any]) -> None:
        self.collection = collection
        one = f"/v1/{collection}/{{name}}"
        self.put = Operation(
            f"put_{noun}",
            "PUT",
            one,
            DEFINITIONS[collection],
            Entry,
            "Stores a new version, unless the latest one has the same content.",
            examples,
        )
        self.get = Operation(
            f"get_{noun}", "GET", one, Options, Entry, "The latest version, or name@version."
        )
        self.delete = Operation(
            f"delete_{noun}",
            "DELETE",
            one,
            Options,
            Nothing,
            "Deletes name@version, or a whole name.",
        )
        self.list = Operation(
            f"list_{collection}",
            "GET",
            f"/v1/{collection}",
            PageOptions,
            EntryPage,
            "The latest version of each name, in order of name.",
        )


_NAMES = ["rose", "violet", "truck"]
_EDGES = [["all", "flower"], ["all", "truck"], ["flower", "rose"], ["flower", "violet"]]

SIMILARITIES = CollectionApi(
    "similarities",
    "similarity",
    {
        "Ordinal": {"kind": "ordinal", "classes": 8, "r": 0.3},
        "Matrix": {"kind": "matrix", "matrix": [[1.0, 0.6], [0.4, 1.0]], "lower_bound": 0.2},
        "Embeddings": {"kind": "embeddings", "vectors": [[1, 0.1], [1, 0.3], [0, 1]]},
        "Groups": {"kind": "groups", "groups": ["flower", "flower", "vehicle"], "classes": _NAMES},
        "Tree": {"kind": "tree", "edges": _EDGES, "classes": _NAMES},
    },
)
WEIGHTS = CollectionApi(
    "weights",
    "weights",
    {
        "Given": {"values": [1.0, 2.0, 0.5]},
        "From counts": {"counts": [900, 90, 10], "scheme": "balanced", "classes": _NAMES},
    },
)
GET_ARRAY = Operation(
    "get_array",
    "GET",
    "/v1/similarities/{name}/array",
    Options,
    GivenArray,
    "The matrix or the vectors that a similarity was made from, as they were given.",
)
GET_MATRIX = Operation(
    "get_matrix",
    "GET",
    "/v1/similarities/{name}/matrix",
    Options,
    Matrix,
    "A similarity as a C × C array.",
)
