"""All that is fixed before the first row: summaries of one scheme merge."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lossd.models.base import Name
from lossd.models.evaluation import EvaluateOptions
from lossd.tensors import Array
from lossd_service.engine.classes import Classes, ignored_column
from lossd_service.engine.kernels.rows import Survey
from lossd_service.engine.report.kinship import Kinship
from lossd_service.engine.similarities import Similarity
from lossd_service.engine.sweeps import Sweep

_DEFAULT_K = 5


@dataclass(frozen=True, eq=False)
class Scheme:
    options: EvaluateOptions
    class_count: int
    classes: Classes | None = None
    similarity: Similarity | None = None
    similarity_ref: str | None = None
    kinship: Kinship = field(default_factory=Kinship)
    weights_ref: str | None = None
    shares: Array | None = None  # each class's weight in the loss's denominator
    keeps_log_odds: bool = True  # exact binary auroc needs 8 bytes a row in the summary
    sweep: Sweep | None = None

    @property
    def top_k(self) -> list[int]:
        if self.options.top_k is not None:
            return sorted(set(self.options.top_k))
        return [_DEFAULT_K] if self.class_count > _DEFAULT_K else []

    @property
    def ignored_class(self) -> int:
        return ignored_column(self.options.ignore_index, self.classes, self.class_count)

    @cached_property
    def survey(self) -> Survey:
        ordinal = self.kinship.kind == "ordinal"
        return Survey(self.options.bins, np.argsort(self.kinship.places) if ordinal else None)

    def names(self, columns: Array) -> list[Name]:
        indices = columns.tolist()
        return list(map(self.classes.names.__getitem__, indices) if self.classes else indices)
