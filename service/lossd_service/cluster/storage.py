"""A job's files as a worker sees them: found, opened, known again, and cut into parts."""

import glob
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import fsspec
import xxhash

from lossd.errors import InvalidInput, LossdError
from lossd_service.cluster.messages import Brief, File, Identity, Location, Part, Patterns
from lossd_service.readers.files.formats import format_of
from lossd_service.readers.files.parquet import row_group_sizes
from lossd_service.readers.files.source import Source
from lossd_service.readers.files.upload import paired

_MOST_SHARD_ROWS = 1 << 22  # so that narrow rows, too, make a batch of moderate size
_MARKED_BYTES = 256 << 10
# Parquet is read at one place for each column, which a single buffer would fetch over and over.
_CACHE = {"cache_type": "blockcache", "block_size": 2 << 20, "cache_options": {"maxblocks": 256}}
_VERSION_KEY = re.compile(r"etag|generation|crc|md5|modif|updated|created|^[mc]?time$", re.I)
_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s/]*=(?:(?!::)\S)*")  # a password, or a query


class Storage:
    def __init__(self, brief: Brief) -> None:
        self._brief = brief
        self._systems: dict[str, tuple[Any, str]] = {"": (fsspec.filesystem("file"), "")}

    def find(self, patterns: Patterns) -> list[File]:
        scores, labels = (
            [location for pattern in each for location in self._matches(pattern)]
            for each in (patterns.scores, patterns.labels)
        )
        return [File(*pair) for pair in paired(scores, labels or None)]

    def sources(self, file: File) -> tuple[Source, Source | None]:
        return self._source(file.scores), self._source(file.labels) if file.labels else None

    def survey(self, file: File) -> list[Part]:
        """Rows are paired with those of a file of labels in order, so such a pair stays whole."""
        identity, size = self.identify(file)
        source, _ = self.sources(file)
        if file.labels or format_of(source) != "parquet":
            return [Part(file, identity, size)]
        sizes = row_group_sizes(source)
        parts: list[Part] = []
        every_row = sum(rows for rows, _ in sizes)
        start = first_row = rows = unpacked = 0
        for stop, (group_rows, group_bytes) in enumerate(sizes, start=1):
            rows, unpacked = rows + group_rows, unpacked + group_bytes
            full = unpacked >= self._brief.shard_bytes or rows >= _MOST_SHARD_ROWS
            if rows and (full or stop == len(sizes)):
                share = size * (first_row + rows) // every_row - size * first_row // every_row
                parts.append(Part(file, identity, share, range(start, stop), first_row))
                start, first_row, rows, unpacked = stop, first_row + rows, 0, 0
        return parts or [Part(file, identity, size)]

    def identify(self, file: File) -> tuple[Identity, int]:
        """With the size. A file system that tells of no changes gives a new stamp each time."""
        mark, versions, total = xxhash.xxh3_64(), [], 0
        for location in filter(None, (file.scores, file.labels)):
            info = self._info(location)
            told = sorted((k, str(v)) for k, v in info.items() if _VERSION_KEY.search(k))
            versions.append(told or uuid.uuid4())
            total += (size := int(info["size"]))
            mark.update(str(size).encode())
            with self._source(location).opened() as opened:
                for start in (0, max(size - _MARKED_BYTES, 0)):
                    opened.seek(start)
                    mark.update(opened.read(_MARKED_BYTES))
        url, path = file.scores.url, file.scores.path
        place = self._system(url)[0].unstrip_protocol(path), url.partition("::")[2]
        return Identity(short_hash(place), mark.hexdigest(), short_hash(versions)), total

    def _matches(self, pattern: str) -> list[Location]:
        """A pattern stands for its files, in order of name, unless a file has that very name."""
        if "://" not in pattern:
            directory = self._brief.directory
            literal = Path(directory, pattern).exists()
            names = [] if literal else sorted(glob.glob(pattern, root_dir=directory))  # noqa: PTH207
            return [Location(name, "", str(Path(directory, name))) for name in names or [pattern]]
        with _reaching(name := _shown(pattern)):
            system, path = self._system(pattern)
            found = system.glob(path) if glob.has_magic(path) and not system.exists(path) else []
        # As in a shell, a pattern passes over hidden files.
        shown = [p for p in found if _is_hidden(path) or not _is_hidden(p)]
        outer = "".join(pattern.partition("::")[1:])
        named = [(_shown(system.unstrip_protocol(p) + outer), p) for p in sorted(shown)]
        return [Location(name, pattern, path) for name, path in named or [(name, path)]]

    def _system(self, url: str) -> tuple[Any, str]:
        """The job's own, since one that an earlier job used would remember stale listings."""
        if url not in self._systems:
            options = {"skip_instance_cache": True, **self._brief.storage_options}
            self._systems[url] = fsspec.url_to_fs(url, **options)
        return self._systems[url]

    def _info(self, location: Location) -> Mapping[str, Any]:
        with _reaching(name := location.name):
            info: Mapping[str, Any] = self._system(location.url)[0].info(location.path)
        if info["type"] == "directory":
            raise InvalidInput(f"{name} is a directory; name its files, as in {name}/*.")
        if info["type"] != "file" or info["size"] is None:
            raise InvalidInput(f"{name} is not a file of a known size; save it to one first.")
        return info

    def _source(self, location: Location) -> Source:
        return Source(location.name, partial(self._open, location))

    def _open(self, location: Location) -> IO[bytes]:
        with _reaching(location.name):
            if not location.url:
                return Path(location.path).open("rb")
            opened: IO[bytes] = self._system(location.url)[0].open(location.path, **_CACHE)
            return opened


def short_hash(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(value).encode())


def _shown(text: str) -> str:
    return _SECRETS.sub("", text)


def _is_hidden(path: str) -> bool:
    return path.rpartition("/")[2].startswith(".")


@contextmanager
def _reaching(name: str) -> Iterator[None]:
    """Each file system has errors of its own, and some quote the whole URL."""
    try:
        yield
    except LossdError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or _shown(str(error))[:200]
        cause = "No such file or directory" if isinstance(error, FileNotFoundError) else cause
        raise InvalidInput(f"A worker cannot read {name}: {cause.rstrip('.')}.") from None
