"""The registry: how similarities and class weights are defined, and how entries are shown."""

import re
from collections.abc import Mapping
from datetime import datetime
from itertools import chain
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

from pydantic import BeforeValidator, Field, SkipValidation, StrictInt, StrictStr, model_validator

from lossd.convert import as_list, as_names
from lossd.errors import InvalidInput, brief
from lossd.models.base import ClassNames, Name, Names, Numbers, Options, Result

Collection: TypeAlias = Literal["similarities", "weights"]

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
REFERENCE_PATTERN = rf"({NAME_PATTERN})(?:@([1-9][0-9]{{0,8}}))?"
_NAME_RULE = (
    "up to 128 letters, digits, dots, dashes and underscores, starting with a letter or digit"
)
_DEFAULT_BETA = 0.999


def checked_name(name: str) -> str:
    if not (isinstance(name, str) and re.fullmatch(NAME_PATTERN, name)):
        raise InvalidInput(f"{brief(name)} is not a valid name: use {_NAME_RULE}.")
    return name


def split_reference(reference: str) -> tuple[str, int | None]:
    """`"age@2"` as `("age", 2)`, and `"age"`, the latest version, as `("age", None)`."""
    match = re.fullmatch(REFERENCE_PATTERN, reference) if isinstance(reference, str) else None
    if not match:
        raise InvalidInput(
            f"{brief(reference)} is neither a name ({_NAME_RULE}) nor name@version, as in 'age@2'."
        )
    return match[1], int(match[2]) if match[2] else None


def checked_reference(reference: str) -> str:
    split_reference(reference)
    return reference


def _reference(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(
            f"pass the name of a stored entry (or its .ref), not a {type(value).__name__}"
        )
    return checked_reference(value)


def _names_or_count(value: Any) -> Any:
    value = as_list(value)
    is_count = (type(value) is int and value > 0) or (isinstance(value, str) and value.isdecimal())
    if not (is_count or isinstance(value, list)):
        raise ValueError(f"pass a list of names or a count of 1 or more, not {brief(value)}")
    return value


def _pairs_of_names(value: Any) -> Any:
    pairs = as_list(value)
    if not isinstance(pairs, list):
        return pairs
    pairs = [pair if isinstance(pair, list | tuple) else as_list(pair) for pair in pairs]
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        return pairs
    names = as_names(list(chain.from_iterable(pairs)))
    return list(zip(names[::2], names[1::2], strict=True))


Reference: TypeAlias = Annotated[
    str,
    BeforeValidator(_reference),
    Field(json_schema_extra={"pattern": f"^{REFERENCE_PATTERN}$"}),
]
ClassCount: TypeAlias = Annotated[int, Field(ge=1)]
Classes: TypeAlias = Annotated[
    ClassNames | ClassCount, Field(union_mode="left_to_right"), BeforeValidator(_names_or_count)
]
LowerBound: TypeAlias = Annotated[float, Field(ge=0, lt=1)]
Amounts: TypeAlias = Annotated[
    list[Annotated[float, Field(ge=0)]], Field(min_length=1), BeforeValidator(as_list)
]


class Definition(Options):
    """What an entry is made from."""

    kind: str
    classes: Classes | None = None
    """The classes' names, in order, or just their number."""

    @property
    def class_names(self) -> list[Name] | None:
        return self.classes if isinstance(self.classes, list) else None

    @classmethod
    def forms(cls) -> Mapping[str, type[Self]]:
        return {form.model_fields["kind"].default: form for form in cls.__subclasses__()}


class SimilarityDefinition(Definition):
    """S[true class, other class], from 0 (unrelated) to 1 (as good as right)."""


class OrdinalSimilarity(SimilarityDefinition):
    """S[i, j] = r^|i - j|, for classes in a natural order."""

    kind: Literal["ordinal"] = "ordinal"
    classes: Classes
    """The classes' names, in their natural order, or just their number."""
    r: float = Field(ge=0, le=1)
    """0 gives cross-entropy, and 1 no loss at all."""


class MatrixSimilarity(SimilarityDefinition):
    """S = max(0, matrix - lower_bound) / (1 - lower_bound)."""

    arrays: ClassVar[Mapping[str, str]] = {"matrix": "C × C, within [-1, 1], with a unit diagonal."}

    kind: Literal["matrix"] = "matrix"
    lower_bound: LowerBound = 0.0
    """Similarities at or below this count as 0."""


class EmbeddingSimilarity(SimilarityDefinition):
    """S = max(0, cosine - lower_bound) / (1 - lower_bound), from one vector per class."""

    arrays: ClassVar[Mapping[str, str]] = {"vectors": "C × D, one vector per class."}

    kind: Literal["embeddings"] = "embeddings"
    lower_bound: LowerBound = 0.0
    """Cosines at or below this count as 0."""


class GroupSimilarity(SimilarityDefinition):
    """1 on the diagonal, `similarity` within a group, else 0."""

    kind: Literal["groups"] = "groups"
    groups: Annotated[Names, Field(min_length=1)]
    """The group of each class."""
    similarity: float = Field(0.5, ge=0, le=1)
    """Of two classes in one group."""


class TreeSimilarity(SimilarityDefinition):
    """1 - height(lowest common ancestor) / height(root), rescaled by `lower_bound`."""

    kind: Literal["tree"] = "tree"
    edges: Annotated[
        list[Annotated[list[StrictStr | StrictInt], Field(min_length=2, max_length=2)]],
        Field(min_length=1),
        BeforeValidator(_pairs_of_names),
    ]
    """(parent, child) pairs."""
    classes: Classes | None = None
    """The leaves that are classes, in order. May be left out if the leaves are 0, 1, 2 and on."""
    lower_bound: LowerBound = 0.0
    """Similarities at or below this count as 0."""


class WeightsDefinition(Definition):
    """One weight per class."""

    @classmethod
    def variant(cls, fields: Mapping[str, Any]) -> type[Self]:
        return super().variant({"kind": "counts" if "counts" in fields else "values", **fields})


class GivenWeights(WeightsDefinition):
    """Class weights as given."""

    kind: Literal["values"] = "values"
    values: Amounts
    """One weight per class."""


class CountWeights(WeightsDefinition):
    """Class weights that make up for how rare each class is."""

    kind: Literal["counts"] = "counts"
    counts: Amounts
    """How often each class occurs."""
    scheme: Literal["balanced", "effective"] = "balanced"
    """balanced is N / (C · count); effective is (1 - β) / (1 - β^count), scaled to mean 1."""
    beta: float | None = Field(None, ge=0, lt=1)
    """β, for the effective scheme: 0.999 unless given."""

    @model_validator(mode="before")
    @classmethod
    def _spell_out_beta(cls, fields: Any) -> Any:
        """So that the entry shows it, and the default has the same hash as its value."""
        if isinstance(fields, Mapping) and str(fields.get("scheme")) == "effective":
            return {"beta": _DEFAULT_BETA, **{k: v for k, v in fields.items() if v is not None}}
        return fields

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.beta is not None and self.scheme != "effective":
            raise ValueError("beta is for scheme='effective'")
        if not any(self.counts):
            raise ValueError("counts are all 0")
        return self


DEFINITIONS: Mapping[Collection, type[Definition]] = {
    "similarities": SimilarityDefinition,
    "weights": WeightsDefinition,
}


class EntrySummary(Result):
    """One version of a name. It never changes."""

    name: str
    version: int
    kind: str
    class_count: int
    content_hash: str
    """SHA-256 of the definition and its array."""
    created_at: datetime

    @property
    def ref(self) -> str:
        """`name@version`, which always means this very entry."""
        return f"{self.name}@{self.version}"


class Entry(EntrySummary):
    """A version with all that defines it."""

    classes: SkipValidation[list[Name] | None]
    """The classes' names, if it has them."""
    definition: dict[str, Any]
    """The arguments that made it. A matrix or vectors are shown by their shape."""
    values: list[float | None] | None = None
    """For class weights, each class's weight; null where its count was 0."""
    versions: list[int]
    """Every stored version of this name."""


class PageOptions(Options):
    """Which part of a collection to list."""

    after: str | None = Field(None, pattern=f"^{NAME_PATTERN}$")
    """The `next` of the page before."""
    limit: int = Field(100, ge=1, le=1000)
    """The most entries on the page."""


class EntryPage(Result):
    """The latest version of each name, in order of name."""

    items: list[EntrySummary]
    next: str | None
    """Pass as `after` for the following page; null on the last."""


class GivenArray(Result):
    """What a similarity was made from."""

    similarity: str
    """As name@version."""
    array: Numbers
    """Its matrix or its vectors."""


class Matrix(Result):
    """A similarity, written out."""

    similarity: str
    """As name@version."""
    matrix: Numbers
    """S[true class, other class]."""
