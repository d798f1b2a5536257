"""Every operation, declared once. The transports and the service's doors are driven by these."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from string import Formatter
from typing import Any, Generic, Literal, TypeVar

from lossd.calls import OptionsT
from lossd.models.base import Result

ResultT = TypeVar("ResultT", bound=Result, covariant=True)


@dataclass(frozen=True, eq=False)
class Operation(Generic[OptionsT, ResultT]):
    name: str
    method: Literal["GET", "POST", "PUT", "DELETE"]
    path: str
    options: type[OptionsT]
    result: type[ResultT]
    summary: str
    examples: Mapping[str, Any] = field(default_factory=dict)  # JSON bodies that run, by title
    batch: bool = False  # takes many calls, and each fails alone

    @cached_property
    def address(self) -> tuple[str, ...]:
        """The keys of `Call.address`, which are the parts of the path."""
        return tuple(name for _, name, _, _ in Formatter().parse(self.path) if name)

    @property
    def has_body(self) -> bool:
        return self.method in ("POST", "PUT")

    @property
    def writes(self) -> bool:
        """A POST only computes."""
        return self.method in ("PUT", "DELETE")

    @property
    def repeatable(self) -> bool:
        """A second DELETE would report NotFound, or remove what was stored in between."""
        return self.method != "DELETE"
