"""Which columns hold the scores."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from lossd.errors import InvalidInput, brief, listing
from lossd.models.scoring import ScoreKind
from lossd_service.readers.files import cells, names
from lossd_service.readers.files.labels import LabelValues
from lossd_service.readers.files.table import BARE, Column, Table

_PREFIX_ENDS = re.compile(r"[\W_]+|(?<=[^\W\d])(?=\d+$)|(?<=^prob)(?=[^\W_])", re.IGNORECASE)
_SUFFIX = re.compile(r"(.+?)([\W_]+(?:log_?)?[^\W_]+)")
_ROUNDING = 0.05
_EXACT = 1e-3


@dataclass(frozen=True, slots=True)
class Scores:
    """One possible reading: each column, with the class that its name gives, if any."""

    classes: Mapping[str, str]
    usual: bool = True  # the names say that these are scores
    matched: int = 0  # how many are numbered, or named as a known class


def chosen(table: Table, wanted: Sequence[str], taken: Collection[str]) -> list[str]:
    """The columns that a user names, one by one, by a pattern, or as first..last."""
    header, found = list(table.columns), []
    for name in wanted:
        first, dots, last = name.partition("..")
        if table.has(name) or not (dots or "*" in name):
            found.append(table.find(name))
            continue
        if dots:
            many = header[header.index(table.find(first)) : header.index(table.find(last)) + 1]
        else:
            pattern = names.fold(name).replace("[", "[[]")
            many = [column for column in header if fnmatchcase(names.fold(column), pattern)]
        if not (many := [table.find(column) for column in many if column not in taken]):
            raise InvalidInput(f"{table.name} has no column {brief(name)}. {table.contents}")
        found += many
    if len(set(found)) < len(found) or not set(taken).isdisjoint(found):
        raise InvalidInput(f"A column is used twice among {listing([*taken, *found], 20)}.")
    return found


def classes_named_by(columns: Sequence[str], known: Collection[str]) -> Scores:
    """For columns that are settled: their names, less an affix that they share."""
    spellings = names.Spellings(known)
    whole = [
        Scores(group, matched=_matches(group, spellings))
        for affix, group in _groups(columns).items()
        if len(group) == len(columns)
        and (_matches(group, spellings) or not affix or _is_usual(affix, last_word=True))
    ]
    return max(whole, key=lambda scores: (scores.matched, -len("".join(scores.classes.values()))))


class Search:
    """Finds the one reading of a table, or says which there are."""

    def __init__(
        self, table: Table, taken: Collection[str], labels: LabelValues, known: Collection[str]
    ) -> None:
        self._table = table
        self._columns = {name: c for name, c in table.columns.items() if name not in taken}
        self._labels = labels
        self._known = names.Spellings({*known, *labels.first})

    def find(self, kind: ScoreKind | None) -> Scores:
        found = [*self._lists(), *self._families()]
        found = [scores for scores in found if scores.usual] or self._others() or found
        if len(found) > 1 and kind:
            found = [s for s in found if names.stated_kind(s.classes) == kind] or found
        if len(found) == 1:
            return found[0]
        if not found:
            raise InvalidInput(
                f"{self._table.name}: cannot tell which columns hold the scores. "
                f"{self._table.contents} Name them with --score-columns."
            )
        readings = "; or ".join(listing(scores.classes, 4) for scores in found[:5])
        raise InvalidInput(
            f"{self._table.name}: the scores could be {readings}. Choose with --score-columns."
        )

    def _lists(self) -> Iterator[Scores]:
        for name, column in self._columns.items():
            if column.is_list and (name == BARE or names.stated_kind([name])):
                yield Scores({name: ""})
            elif column.is_list and not names.means_inputs(name) and _holds_fractions(column):
                yield Scores({name: ""}, usual=names.means_scores(name))

    def _families(self) -> list[Scores]:
        """Columns named after classes, with one affix or none."""
        single = [name for name, column in self._columns.items() if not column.is_list]
        found = [
            family
            for affix, group in _groups(single if self._table.named else []).items()
            if len(group) > 1 and (family := self._family(affix, group))
        ]
        # pred_* is no reading where pred_logit_* and pred_prob_* are, nor prob_sea_* within prob_*.
        found.sort(key=lambda s: (s.usual, s.matched, len(s.classes) * (1 if s.matched else -1)))
        kept: list[Scores] = []
        for scores in reversed(found):
            if all(scores.classes.keys().isdisjoint(other.classes) for other in kept):
                kept.append(scores)
        return kept

    def _family(self, affix: str, group: Mapping[str, str]) -> Scores | None:
        usual = _is_usual(affix, last_word=True)
        sure = {name for name, rest in group.items() if _is_class(rest, self._known)}
        worded = any(names.whole(group[name]) is None for name in sure)
        if not usual and (not sure or (names.means_inputs(affix) and not worded)):
            return None
        numeric = [name for name in group if self._columns[name].numbers is not None]
        if not any(name in sure or usual for name in numeric):
            return None
        doubtful = {name for name in numeric if name not in sure and _may_be_class(group[name])}
        members = (
            self._settled(group, sure, doubtful, usual) if doubtful and (usual or worded) else sure
        )
        fractional = any(self._columns[name].is_fractional for name in members)
        if len(members) < 2 or not (fractional or _is_usual(affix) or not affix):
            return None
        classes = {name: rest for name, rest in group.items() if name in members}
        return Scores(classes, _is_usual(affix) or worded or not affix, len(sure))

    def _settled(
        self, group: Mapping[str, str], sure: set[str], doubtful: set[str], usual: bool
    ) -> set[str]:
        """Is a column that no label names a rare class, or something else, such as an age?"""
        fractional = {name for name in doubtful if self._columns[name].is_fractional}
        choices = [(doubtful, _ROUNDING), (fractional, _ROUNDING)]
        choices += [(_amid(group, sure) & fractional, _EXACT), (set(), _EXACT)]
        errors = [(self._error(sure | more), more, most) for more, most in choices]
        if fitting := [(round(error, 9), more) for error, more, most in errors if error <= most]:
            return sure | min(fitting, key=lambda fit: fit[0])[1]
        if usual:
            return sure | doubtful
        if not any(self._columns[name].is_fractional for name in sure):
            return sure | doubtful if self._error(sure | doubtful) <= _ROUNDING else set()
        if fractional:
            occurring = names.Spellings(self._labels.all)
            sure = sure | {name for name in doubtful if _is_class(group[name], occurring)}
        if unsure := fractional - sure - _amid(group, sure):
            raise InvalidInput(
                f"{self._table.name}: {listing([n for n in group if n in sure])} are named after "
                f"classes, and {listing([n for n in group if n in unsure])} may be classes too. "
                "Name the scores with --score-columns, as a list or as first..last."
            )
        return sure | fractional

    def _others(self) -> list[Scores]:
        """Where names do not help: a bare matrix, a binary score, or rows that sum to 1."""
        single = {name: c for name, c in self._columns.items() if not c.is_list}
        fractional = [name for name, column in single.items() if column.is_fractional]
        if not self._table.named:
            stray = [name for name, c in single.items() if name not in fractional and _counts(c)]
            return [] if stray else [Scores(dict.fromkeys(single, ""))]
        if len(fractional) > 1 and self._error(fractional) <= _ROUNDING:
            return [classes_named_by(fractional, ())]
        if len(self._labels.first - {"-100"}) > 2:
            return []
        # A score that is never below a half is more likely the confidence in a prediction.
        binary = [name for name in fractional if names.means_scores(name)]
        lows = {name: np.nanmin(np.asarray(single[name].numbers)) for name in binary}
        return [classes_named_by([name], self._labels.first) for name in binary if lows[name] < 0.5]

    def _error(self, columns: Collection[str]) -> float:
        """How far most rows are from being probabilities, or their logarithms."""
        values = [self._columns[name].numbers for name in columns]
        rows = np.array([column for column in values if column is not None])
        if len(rows) < 2 or not rows.size:
            return np.inf
        errors = np.fmin(np.abs(rows.sum(axis=0) - 1), np.abs(np.exp(rows).sum(axis=0) - 1))
        return float(np.quantile(np.nan_to_num(errors, nan=1, posinf=1), 0.9, method="lower"))


def _groups(columns: Sequence[str]) -> dict[str, dict[str, str]]:
    """For each affix, its columns and what is left of their names."""
    groups = {"": {name: name for name in columns}}
    for name in columns:
        for end in _PREFIX_ENDS.finditer(name[:200]):
            prefix, rest = name[: end.end()], name[end.end() :]
            if prefix[-2:] in ("_-", " -") and rest.isdigit():
                prefix, rest = prefix[:-1], f"-{rest}"
            if rest := rest.rstrip(")]") if prefix.endswith(("(", "[")) else rest:
                groups.setdefault(names.fold(prefix), {})[name] = rest
        if (split := _SUFFIX.fullmatch(name[:200])) and names.means_scores(split[2]):
            groups.setdefault(f"*{names.fold(split[2])}", {})[name] = split[1]
    return groups


def _is_usual(affix: str, last_word: bool = False) -> bool:
    return names.means_scores(names.key(affix).rpartition("_")[2] if last_word else affix)


def _is_class(name: str, known: names.Spellings) -> bool:
    return names.whole(name) is not None or known.find(name) is not None


def _matches(group: Mapping[str, str], known: names.Spellings) -> int:
    return sum(_is_class(rest, known) for rest in group.values())


def _may_be_class(name: str) -> bool:
    tests = names.means_summary, names.means_row_numbers, names.means_predictions
    return names.key(name) not in names.LABELS and not any(test(name) for test in tests)


def _amid(group: Mapping[str, str], sure: set[str]) -> set[str]:
    """The columns between the first and the last that are sure."""
    places = [at for at, name in enumerate(group) if name in sure]
    return set(list(group)[places[0] : places[-1]]) if places else set()


def _counts(column: Column) -> bool:
    """Whether it holds text, or integers past 1, as an index and labels do."""
    return column.numbers is None or bool((column.numbers > 1).any())


def _holds_fractions(column: Column) -> bool:
    try:
        values = cells.numbers(column.sample[:8], column.decimal)
    except cells.Fault:
        return names.means_scores(column.name)  # so that the fault is reported with its line
    return values.dtype.kind == "f" and bool((values != values.round()).any())
