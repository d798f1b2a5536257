"""What people call their columns, and which spellings of a name are the same name."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from lossd.models.base import Name
from lossd.models.scoring import ScoreKind

LABELS = frozenset(
    """label labels target targets y y_true ytrue y_test y_val true truth true_label true_labels
    true_class ground_truth groundtruth gt gold gold_label actual obs observed class label_id
    label_ids outcome reference references""".split()  # noqa: SIM905
)
WEIGHTS = frozenset({"sample_weight", "sample_weights"})

_KINDS: dict[ScoreKind, str] = {
    "log_probs": r"log_?(p|probs?|probas?|probability|probabilities|softmax)",
    "logits": r"logits?",
    "probs": r"probs?|probas?|probability|probabilities",
}
_SCORES = r"p|scores?|preds?|predictions?|outputs?|class|softmax|y_?(hat|pred|prob|score)"
_ROW_NUMBERS = re.compile(r"|(.*_)?(ids?|idx|index)|rownames|row|unnamed_\d+|index_level_\d+")
_PREDICTIONS = re.compile(r"(y_)?(pred|preds|predicted|predictions?|hat)(_class|_labels?)?")
_INPUTS = re.compile(r"(.*_)?(x|feat|features?|emb|embeddings?|vectors?|pixels?|ids|mask|dim)")
_SUMMARIES = re.compile(r"max|min|mean|sum|total|std|top_?\d*|true|class|label|pred|entropy")
_WHOLE = re.compile(r"[+-]?[0-9]{1,18}(\.0*)?")


def tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()


def fold(name: str) -> str:
    """The same for names that differ in letter case, or in spaces for underscores."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


def key(name: str) -> str:
    """A column's name as the customary ones are written: `True Label` is `true_label`."""
    return re.sub(r"[\W_]+", "_", fold(name)).strip("_")


def whole(text: str) -> int | None:
    """The integer that is written as `2` or `2.0`."""
    return int(text.partition(".")[0]) if _WHOLE.fullmatch(text) else None


def as_names(texts: Sequence[str]) -> list[Name]:
    """Integers if all are, since labels then are those values and never indices."""
    integers = [int(text) for text in texts if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text)]
    return list(integers if len(integers) == len(texts) else texts)


class Spellings:
    """Finds a name as it is written or, where only one fits, in another spelling."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = set(names)
        self._folded: dict[str, str | None] = {}
        for name in self._exact:
            folded = _canonical(name)
            self._folded[folded] = None if folded in self._folded else name

    def find(self, name: str) -> str | None:
        return name if name in self._exact else self._folded.get(_canonical(name))


def _canonical(name: str) -> str:
    return fold(name) if (number := whole(name)) is None else str(number)


def stated_kind(names: Collection[str]) -> ScoreKind | None:
    """What all these names say that they hold, if they do."""
    keys = [key(name) for name in names]
    for kind, words in _KINDS.items():
        pattern = re.compile(rf"(^|_)({words})(_|\d|$)")
        if all(map(pattern.search, keys)):
            return kind
    return None


def means_scores(name: str) -> bool:
    return bool(stated_kind([name]) or re.fullmatch(rf"(.*_)?({_SCORES})", key(name)))


def means_row_numbers(name: str) -> bool:
    return bool(_ROW_NUMBERS.fullmatch(key(name)))


def means_predictions(name: str) -> bool:
    return bool(_PREDICTIONS.fullmatch(key(name)))


def means_inputs(name: str) -> bool:
    return bool(_INPUTS.fullmatch(key(name)))


def means_summary(name: str) -> bool:
    """As in `prob_max`, which is no class."""
    return bool(_SUMMARIES.fullmatch(key(name)))


def means_ids(name: str) -> bool:
    """Unlike a row number, an id is the same in every file that has the row."""
    return bool(re.fullmatch(r"(.*_)?(ids?|uid|guid)|(file_?)?name|file|path|image", key(name)))
