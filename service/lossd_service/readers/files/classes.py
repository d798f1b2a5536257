"""The names and the order of the score columns' classes."""

from collections.abc import Sequence
from typing import NamedTuple

from lossd.errors import InvalidInput, brief, listing
from lossd.models.base import Name
from lossd_service.readers.files import names
from lossd_service.readers.files.labels import LabelValues, are_indices
from lossd_service.readers.files.score_columns import Scores

_ZERO_OR_ONE = {"0", "1", "false", "true", "-100"}


class Named(NamedTuple):
    columns: list[str]  # in the order of the classes
    classes: list[Name] | None  # None leaves them to a similarity, or to be counted from 0


def name_classes(
    scores: Scores, labels: LabelValues, given: Sequence[Name] | None, of_entry: Sequence[Name]
) -> Named:
    """For several columns. `given` are the user's classes, `of_entry` those of a similarity."""
    columns, own = list(scores.classes), scores.classes
    numbers = {name: n for name in columns if (n := names.whole(own[name])) is not None}
    numbered = len(set(numbers.values())) == len(columns)
    if numbered:  # some programs put 10 before 2
        columns.sort(key=numbers.__getitem__)

    known = {str(name): name for name in given or of_entry}
    spellings = names.Spellings(known)
    found = {name: match for name in columns if (match := spellings.find(own[name])) is not None}
    if len(set(found.values())) == len(columns) == len(known):
        by_class = {match: name for name, match in found.items()}
        columns = [by_class[name] for name in known] if given else columns
        return Named(columns, [known[found[name]] for name in columns])
    if given:
        if found and not numbered:
            raise InvalidInput(
                f"The classes are given as {listing(given)}, but the columns name "
                f"{listing([own[name] for name in columns])}."
            )
        return Named(columns, list(given))
    if numbered:
        values = [numbers[name] for name in columns]
        by_position = values == list(range(len(values))) or not are_indices(labels.first)
        return Named(columns, None if by_position else list(values))
    # The header names the classes, spelled as the labels are, unless only an entry's names fit.
    occurring = names.Spellings(labels.first)
    spelled = [occurring.find(own[name]) for name in columns]
    if not all(own.values()) or (known and not found and not any(spelled)):
        return Named(columns, None)
    header = [label or own[name] for name, label in zip(columns, spelled, strict=True)]
    return Named(columns, list(header if len(set(header)) == len(header) else own.values()))


def binary_classes(
    scores: Scores, labels: LabelValues, given: Sequence[Name] | None, of_entry: Sequence[Name]
) -> Named:
    """For one column, which is the second class's score."""
    [(column, own)] = scores.classes.items()
    classes = list(given or of_entry)
    if not classes and {value.lower() for value in labels.first} <= _ZERO_OR_ONE:
        classes = [0, 1] if own == "0" else []
    elif not classes:
        classes += sorted(labels.all)
        if len(classes) != 2 or names.Spellings(labels.all).find(own) is None:
            raise InvalidInput(
                f"{brief(column)} is one score, so the task is binary, but the labels are "
                f"{listing(classes)}. Say which it is for, with --classes NEGATIVE,POSITIVE."
            )
    if classes and names.Spellings([str(classes[0])]).find(own) is not None:
        classes.reverse()
    return Named([column], classes or None)
