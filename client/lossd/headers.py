"""The names that a data frame gives its columns. Position alone would be wrong without a sign."""

from collections.abc import Mapping
from typing import Any

from lossd.convert import is_a
from lossd.errors import InvalidInput, brief
from lossd.models.scoring import SCORE_KINDS


def headers(arguments: Mapping[str, Any], *, one_row: bool) -> dict[str, list[str]]:
    """The options in which the headers of the scores and of the labels travel."""
    scores: Any = next((arguments[k] for k in SCORE_KINDS if arguments.get(k) is not None), None)
    labels = arguments["labels"]
    if is_a(scores, "pandas", "Series") and scores.dtype.kind != "O":  # else each cell is a row
        names = list(scores.index) if one_row else [scores.name]
        of_scores = names if all(isinstance(name, str) for name in names) else []
    else:
        of_scores = _header(scores)
    if len(of_scores) > 1 and arguments.get("check_input") is not False:
        _refuse_labels_among(scores, labels)
    found = {"column_names": of_scores, "label_columns": _header(labels)}
    return {option: header for option, header in found.items() if header}


def _header(value: Any) -> list[str]:
    """A frame's column names, unless they are only the positions that its library made up."""
    if is_a(value, "pyarrow", "Table") or is_a(value, "pyarrow", "RecordBatch"):
        return list(value.column_names)
    if is_a(value, "pandas", "DataFrame"):
        made_up: list[Any] = [*range(value.shape[1])]
    elif is_a(value, "polars", "DataFrame"):
        made_up = [f"column_{position}" for position in range(value.shape[1])]
    else:
        return []
    return [] if list(value.columns) == made_up else list(map(str, value.columns))


def _refuse_labels_among(scores: Any, labels: Any) -> None:
    """As in `score(frame, frame.label)`, where they would count as one more class's logits."""
    if not (is_a(scores, "pandas", "DataFrame") and is_a(labels, "pandas", "Series")):
        return
    if labels.name in scores.columns and labels.equals(scores[labels.name]):
        raise InvalidInput(
            f"The column {brief(labels.name)} of the scores holds the labels. "
            "Pass only the score columns, or set check_input=False if it is one."
        )
