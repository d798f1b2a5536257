"""One job's pass, from its scores to its summary."""

from collections.abc import Iterator

from lossd.tensors import Array
from lossd_service.engine.backend import Backend
from lossd_service.engine.report import temperature
from lossd_service.engine.report.extras import Extras
from lossd_service.engine.report.histograms import Histograms
from lossd_service.engine.report.recorder import Recorder
from lossd_service.engine.report.records import Records, present
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.summary import Grown, Summary
from lossd_service.engine.report.tagging import Tags
from lossd_service.engine.scan import Doubt, Job, Scanned, scan


class Reading:
    """Workers summarise the blocks, which are merged in order, so that results repeat exactly."""

    def __init__(self, backend: Backend, job: Job, scheme: Scheme, first_row: int = 0) -> None:
        self._backend = backend
        self._job = job
        self._scheme = scheme
        self._first_row = first_row
        self._recorder = Recorder(backend, job, first_row)
        self._tags = Tags(job.call, job.layout)
        self._bins_scores = scheme.options.auroc and scheme.class_count != 2
        self._summary: Summary | None = None

    @property
    def summary(self) -> Summary:
        """Complete once `blocks` is through."""
        return self._summary or Summary(self._scheme)

    def blocks(self, doubt: Doubt, grown: Grown) -> Iterator[Array]:
        """Each block's losses."""
        bulky = self._scheme.options.temperature or self._bins_scores
        parts = scan(self._backend, self._job, self._digest, self._scheme.survey, doubt, bulky)
        for part, sample, losses in parts:
            if self._summary is None:
                self._summary = part
            else:
                self._summary.merge(part)
            if sample is not None:
                self._summary.close_samples(sample)
            grown(self._summary)
            yield losses
        if self._summary is not None:
            self._summary.close_samples()
            if ids := self._tags.ids:
                for sums in self._summary.all_sums():
                    sums.worst.name(lambda rows: ids.values(rows - self._first_row))

    def _digest(self, block: Scanned) -> tuple[Summary, int | None, Array]:
        """The block's summary, its last sample, and its losses."""
        records = self._recorder.records(block)
        slices = self._tags.slices(records.row - self._first_row)
        histograms, extras = self._histograms(block, records), self._extras(block, records)
        summary = Summary(self._scheme, records, slices, histograms, extras)
        clustered = records.sample is not None and len(records)
        return summary, int(present(records.sample)[-1]) if clustered else None, block.losses

    def _extras(self, block: Scanned, records: Records) -> Extras:
        counted, soft = block.targets.counted, block.targets.soft
        kept = slice(None) if counted is None else counted
        tempered = None
        if self._scheme.options.temperature:
            logs = self._recorder.log_scores(block)[kept]
            tempered = temperature.row_terms(
                logs, records.label, soft if soft is None else soft[kept]
            )
        return Extras([losses[kept] for losses, _ in block.swept], tempered)

    def _histograms(self, block: Scanned, records: Records) -> Histograms | None:
        if not self._bins_scores:
            return None
        log_probs = self._recorder.log_scores(block)
        log_probs -= block.rows.peak[:, None]
        log_probs -= block.rows.log_sum[:, None]
        counted = block.targets.counted
        return Histograms.of(log_probs if counted is None else log_probs[counted], records)
