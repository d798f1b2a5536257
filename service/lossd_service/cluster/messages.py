"""What the driver and the workers tell each other. None of it holds scores, or needs torch.

Dask logs the arguments of a task that fails, so whatever may hold a secret has no repr.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from lossd.calls import Call
from lossd.models.files import FileOptions
from lossd.models.registry import Collection, Definition, EntrySummary
from lossd.tensors import Array
from lossd.transports.link import Link

if TYPE_CHECKING:
    from lossd_service.operations.evaluation import Stretch


@dataclass(frozen=True, slots=True, repr=False)
class Brief:
    """A job as it was asked for."""

    call: Call[FileOptions]
    directory: str  # the driver's, for relative paths
    storage_options: Mapping[str, Any]
    shard_bytes: int
    run: str | None
    link: Link | None  # to the run's server
    token: str | None  # apart, since a link that is pickled leaves out the environment's
    authorities: bytes | None  # the link's ca_file, which workers may not have


@dataclass(frozen=True, slots=True)
class Wanted:
    """An entry that the job names, and that the workers have not been given."""

    collection: Collection
    reference: str


@dataclass(frozen=True, slots=True, repr=False)
class Carried:
    wanted: Wanted
    summary: EntrySummary
    definition: Definition
    array: Array | None


@dataclass(frozen=True, slots=True, repr=False)
class Patterns:
    scores: list[str]
    labels: list[str]


@dataclass(frozen=True, slots=True)
class Location:
    name: str  # for messages
    url: str = field(repr=False)  # of its file system; empty for the local one
    path: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class File:
    scores: Location
    labels: Location | None


@dataclass(frozen=True, slots=True)
class Identity:
    """Three hashes by which a file is known again, without reading it through."""

    place: str  # of its whole URL
    mark: str  # of its size and of the bytes at either end
    stamp: str  # of what its file system says of the last change


@dataclass(frozen=True, slots=True)
class Part:
    """What one task scores: a file, or some of its row groups."""

    file: File
    identity: Identity
    nbytes: int
    row_groups: range | None = None
    first_row: int = 0

    @property
    def span(self) -> str:
        groups = self.row_groups
        return "all" if groups is None else f"{groups.start}-{groups.stop}"

    @property
    def name(self) -> str:
        rows = f" (the shard that starts at row {self.first_row})" if self.first_row else ""
        return self.file.scores.name + rows


@dataclass(frozen=True, slots=True, repr=False)
class Partial:
    """The summary of some parts on end. It stays on the workers; the driver loads only its type."""

    stretch: "Stretch"
    devices: frozenset[str]


@dataclass(frozen=True, slots=True, repr=False)
class Settled:
    """How every file is to be read."""

    plan: bytes  # for the workers alone to unpickle
    read: list[str]
    reading_hash: str
    slices: list[str]
    doubts_logits: bool  # the first rows could be probabilities under the name of logits
