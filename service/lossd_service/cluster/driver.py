"""A job as the caller's process sees it. It handles names, sizes and one report, never rows."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import distributed

from lossd import Client
from lossd.arguments import with_weights_in_order
from lossd.calls import make_call
from lossd.errors import InvalidInput, brief
from lossd.files import Paths
from lossd.models.files import FileOptions, FileReport
from lossd.models.registry import DEFINITIONS, EntrySummary, checked_name
from lossd.models.report import Report
from lossd.tensors import HostTensor
from lossd.transports.link import Link
from lossd_service.cluster import ledger
from lossd_service.cluster.messages import Brief, Carried, File, Part, Patterns, Settled, Wanted
from lossd_service.cluster.session import Session, open_session

SHARD_BYTES = 256 << 20
_MERGED_AT_ONCE = 8


def evaluate_files(
    paths: Paths,
    dask: Any,
    labels: Paths | None = None,
    *,
    client: Client | None = None,
    run: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    shard_bytes: int = SHARD_BYTES,
    progress: Callable[[int, int], object] | None = None,
    **options: Any,
) -> FileReport:
    """`Client.evaluate_file` on the workers of `dask`, a `distributed.Client`.

    `paths` and `labels` are paths, fsspec URLs or patterns, which only the workers open. `client`
    has the similarity and the weights. With `run`, the rows are added to that run on its server,
    and the report is the run's. Parquet files are cut into shards of about `shard_bytes` unpacked.
    `progress` is told the bytes done, and those of the whole job.
    """
    call = make_call(FileOptions, with_weights_in_order(options))
    call = replace(call, tensors={k: HostTensor(v.whole()) for k, v in call.tensors.items()})
    patterns = Patterns(_listed(paths), [] if labels is None else _listed(labels))
    link = client.link if client and run is not None else None
    if run is not None and checked_name(run) and link is None:
        raise InvalidInput("Workers send a run's rows to a server, so name one with --url.")
    if shard_bytes < 1:
        raise InvalidInput(f"shard_bytes must be 1 or more, but is {shard_bytes}.")
    token, trust = (link.token, _authorities(link)) if link else (None, None)
    job = Brief(call, str(Path.cwd()), storage_options or {}, shard_bytes, run, link, token, trust)
    with open_session(dask, job) as session:
        files = session.result(session.submit("find", "the list of files", patterns))
        settled = _settle(session, files, client)
        surveys = [session.submit("survey", file.scores.name, file) for file in files]
        parts = [part for survey in surveys for part in session.result(survey)]
        del surveys
        advance = _Tally(progress, parts)
        if client is None or run is None:
            report, read = _report(session, parts, advance), settled.read
        else:
            if settled.doubts_logits:  # the run must get nothing until the whole job is judged
                _report(session, parts, lambda part: None)
            target = client.runs.get(run)
            outcome = ledger.add_parts(session, target, parts, settled.reading_hash, advance)
            report, read = target.report(by=settled.slices), [*settled.read, outcome]
    return FileReport.model_construct(**dict(report), read=read)


def _authorities(link: Link) -> bytes | None:
    secure = link.url.lower().startswith(("https://", "grpcs://"))
    return Path(link.ca_file).read_bytes() if secure and link.ca_file else None


def _listed(paths: Paths) -> list[str]:
    listed = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not listed:
        raise InvalidInput("The list of files is empty.")
    for path in listed:
        if not isinstance(path, str | os.PathLike):
            raise InvalidInput(f"Expected a file's path or URL, not {brief(path)}.")
    return [os.fspath(path) for path in listed]


def _settle(session: Session, files: list[File], client: Client | None) -> Settled:
    """A run or a file may name entries too, so it is the worker that says which it needs."""
    subject = files[0].scores.name
    while isinstance(answer := session.result(session.submit("settle", subject, files)), Wanted):
        session.send(_fetch(client, answer))
    session.send(answer)
    settled: Settled = answer
    return settled


def _fetch(client: Client | None, wanted: Wanted) -> Carried:
    if client is None:
        raise InvalidInput(f"Pass client=, the lossd Client that has {wanted.reference!r}.")
    registry = client.weights if wanted.collection == "weights" else client.similarities
    entry = registry.get(wanted.reference)
    model = DEFINITIONS[wanted.collection].variant(entry.definition)
    fields = {name: value for name, value in entry.definition.items() if name not in model.arrays}
    return Carried(
        wanted,
        EntrySummary(**{name: getattr(entry, name) for name in EntrySummary.model_fields}),
        model.parse({**fields, "classes": entry.classes or entry.class_count}),
        client.similarities.array(entry.ref) if model.arrays else None,
    )


def _report(session: Session, parts: Sequence[Part], advance: Callable[[Part], None]) -> Report:
    """Neighbours merge on the workers, in a tree, so rows keep their order and their numbers."""
    level = [
        session.submit("score", part.name, part, priority=-at) for at, part in enumerate(parts)
    ]
    part_of = {future.key: part for future, part in zip(level, parts, strict=True)}
    scored = distributed.as_completed(level, loop=session.dask.loop)
    while len(level) > _MERGED_AT_ONCE:
        groups = [level[at : at + _MERGED_AT_ONCE] for at in range(0, len(level), _MERGED_AT_ONCE)]
        level = [session.submit("merge", "a merge", *group, priority=1) for group in groups]
        del groups  # a summary stays on its worker for as long as a future refers to it
    last = session.submit("report", "the report", *level, priority=1)
    del level
    for future in scored:
        if future.status in ("error", "cancelled"):
            session.result(future)
        advance(part_of[future.key])
    report: Report = session.result(last)
    return report


class _Tally:
    def __init__(self, progress: Callable[[int, int], object] | None, parts: list[Part]) -> None:
        self._progress = progress
        self._total = sum(part.nbytes for part in parts)
        self._done = 0

    def __call__(self, part: Part) -> None:
        self._done += part.nbytes
        if self._progress:
            self._progress(self._done, self._total)
