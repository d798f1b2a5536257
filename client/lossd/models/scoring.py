"""Scoring: what can be asked, and what comes back."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, get_args

from pydantic import Field, model_validator

from lossd.errors import LossdError
from lossd.models.base import ClassNames, Failure, Listed, Names, Number, Numbers, Options, Result
from lossd.models.registry import LowerBound, Reference

ScoreKind: TypeAlias = Literal["logits", "log_probs", "probs"]
SCORE_KINDS: tuple[ScoreKind, ...] = get_args(ScoreKind)
Loss: TypeAlias = Literal["cross_entropy", "nll", "simloss"]

Int64: TypeAlias = Annotated[int, Field(gt=-(2**63), lt=2**63)]

MOST_SIMLOSSES = 32
_AT_MOST = Field(max_length=MOST_SIMLOSSES)
# A plain [] would be deep-copied in every call.
_EMPTY: Any = Field(default_factory=list, json_schema_extra={"default": []})


class ScoreOptions(Options):
    """Predictions, their labels, and how to score them."""

    arrays: ClassVar[Mapping[str, str]] = {
        "logits": "Unnormalised scores. Give exactly one of logits, log_probs and probs.",
        "log_probs": "Natural logarithms of probabilities.",
        "probs": "Probabilities.",
        "labels": "One class index or name per row, or one-hot or soft rows of the scores' shape.",
        "sample_weights": "One weight per row, or per sample (the leading axis).",
        "weights": "One weight per class, or the name of stored class weights.",
    }

    loss: Loss | None = None
    """By default simloss when a similarity is named, else cross_entropy."""
    reduction: Literal["mean", "sum", "none"] = "mean"
    """The mean divides by the rows' weights. With none, `losses` holds every row's loss."""
    similarity: Reference | None = None
    """A stored similarity, as name or name@version."""
    similarities: Annotated[list[Reference], _AT_MOST, Listed] = _EMPTY
    """More stored similarities. Each gives a SimLoss in `simlosses`, and leaves `loss` alone."""
    sweep_r: Annotated[list[Annotated[float, Field(ge=0, le=1)]], _AT_MOST, Listed] = _EMPTY
    """The same for each of these values, in place of the r of an ordinal `similarity`."""
    sweep_lower_bound: Annotated[list[LowerBound], _AT_MOST, Listed] = _EMPTY
    """The same for each of these values, in place of the lower_bound of `similarity`."""
    weights: Reference | None = None
    """Stored class weights, as name or name@version."""
    classes: ClassNames | None = None
    """The names of the score columns, in order."""
    class_axis: Int64 | None = None
    """The axis of the classes, where the shapes leave it open."""
    ignore_index: Int64 = -100
    """Rows with this label count nowhere, and their scores are not checked."""
    shift: bool = False
    """Score position t against label t + 1, as a causal language model's loss does."""
    label_smoothing: float = Field(0.0, ge=0, le=1)
    """The share of each label that is spread evenly over the classes (cross_entropy only)."""
    epsilon: float = Field(0.0, ge=0, le=1)
    """Added inside the logarithm."""
    check_input: bool = True
    """Refuse scores that contradict their name, such as probabilities sent as logits."""
    label_names: Names | None = None
    """For binary bodies, which cannot hold text: `labels` are positions in this list."""
    column_names: Names | None = None
    """A table's own header. It stands in for `classes` if it turns out to name the classes."""
    label_columns: Names | None = None
    """The header of a table of one-hot or soft labels, matched to the classes in the same way."""

    @property
    def chosen_loss(self) -> Loss:
        return self.loss or ("simloss" if self.similarity else "cross_entropy")

    @property
    def simloss_count(self) -> int:
        """How many `simlosses` are asked for."""
        return len(self.similarities) + len(self.sweep_r) + len(self.sweep_lower_bound)

    @property
    def hard_label_loss(self) -> Loss | None:
        """A loss among those asked for that takes neither soft labels nor smoothing."""
        if self.chosen_loss != "cross_entropy":
            return self.chosen_loss
        return "simloss" if self.simloss_count else None

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.loss == "simloss" and not self.similarity:
            raise ValueError("simloss needs a similarity; store one and pass similarity=<its name>")
        if self.label_smoothing and (loss := self.hard_label_loss):
            raise ValueError(f"label_smoothing is for cross_entropy, not for {loss}")
        if (count := self.simloss_count) > MOST_SIMLOSSES:
            raise ValueError(f"one call gives at most {MOST_SIMLOSSES} simlosses, not {count}")
        return self


class SweptLoss(Result):
    """The SimLoss under one of several similarities, as `score` gives it for that one alone."""

    similarity: str
    """The entry, as name@version."""
    r: float | None = None
    """In a sweep, the value that replaced the entry's own."""
    lower_bound: float | None = None
    """In a sweep, the value that replaced the entry's own."""
    loss: Number | None
    """The sum under reduction=sum, else the mean."""
    infinite_rows: int
    finite_loss: Number | None

    @property
    def change(self) -> str:
        """What a sweep replaced, as in "r=0.3"; empty for an entry as it is stored."""
        swept = {"r": self.r, "lower_bound": self.lower_bound}
        return "".join(f"{name}={value}" for name, value in swept.items() if value is not None)


class Score(Result):
    """The loss of a batch."""

    loss: Number | None
    """The sum under reduction=sum, else the mean. A mean over no weight is null."""
    losses: Numbers | None = None
    """Under reduction=none, each row's loss, shaped like the labels. Ignored rows give 0."""
    count: int
    """The rows that were not ignored."""
    weight_sum: float
    """The mean's denominator."""
    infinite_rows: int
    """The rows whose loss is infinite."""
    finite_loss: Number | None
    """The mean over the other rows."""
    similarity: str | None = None
    """The similarity, as name@version."""
    weights: str | None = None
    """The stored class weights, as name@version."""
    device: str
    """Where the scores were read: cpu or cuda:N."""
    simlosses: list[SweptLoss] = Field(default_factory=list)
    """One for each of `similarities`, then for each value of a sweep."""


class Outcome(Result):
    """One item of a batch: exactly one of the two fields is set."""

    score: Score | None = None
    error: Failure | None = None


class BatchResult(Result):
    """An outcome for each request of a batch, in order."""

    results: list[Outcome]

    @classmethod
    def of(cls, results: Iterable[Score | LossdError]) -> Self:
        return cls(
            results=[
                Outcome(score=item) if isinstance(item, Score) else Outcome(error=Failure.of(item))
                for item in results
            ]
        )

    def unpacked(self) -> list[Score | LossdError]:
        return [item.error.error() if item.error else _present(item.score) for item in self.results]


def _present(score: Score | None) -> Score | LossdError:
    return score or LossdError("The server sent neither a score nor an error.")


class LogSoftmaxOptions(Options):
    """Logits to normalise."""

    arrays: ClassVar[Mapping[str, str]] = {"logits": "Unnormalised scores."}

    class_axis: Int64 = -1
    """The axis of the classes."""
    check_input: bool = True
    """Refuse logits of which every row is a probability vector."""


class LogSoftmax(Result):
    """Normalised logits."""

    log_probs: Numbers
    """Of the logits' shape: float32 for float32 and narrower input, else float64."""
