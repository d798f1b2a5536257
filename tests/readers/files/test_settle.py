"""Finding the columns, the classes and the kind of scores."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from lossd import InvalidInput


@pytest.mark.parametrize("kind", ["logits", "log_probs", "probs"])
@pytest.mark.parametrize(
    "pattern", ["{name}", "score_{name}", ".pred_{name}", "P({name})", "{name} score", "m7_{name}"]
)
def test_columns_named_after_classes(read, data, pattern, kind):
    guess = np.array(data.names)[data.logits.argmax(1)]
    frame = data.frame(pattern, kind, id=range(200), obs=data.words, pred=guess, fold=data.y % 3)
    report = read(frame)
    assert data.fits(report)
    assert [row.label for row in report.per_class] == data.names
    assert "passed over: 'id', 'pred', 'fold'" in report.read


@pytest.mark.parametrize("pattern", ["{at}", "p{at}", "c{at}", "logit_{at}", "score[{at}]"])
def test_numbered_columns_go_by_their_numbers(read, data, pattern):
    frame = data.frame(pattern, "logits", target=data.y, x1=0.5, x2=1.5)
    assert data.fits(read(frame[frame.columns[::-1]]))


def test_labels_are_names_before_they_are_indices(read, refusal, data):
    assert data.fits(read(data.frame("class_{nth}", label=data.y + 1)))
    from_zero = data.frame("class_{nth}", label=data.y)
    assert "0 is not one of the classes (1, 2, 3, 4)" in refusal(from_zero)
    assert data.fits(read(from_zero, classes=[0, 1, 2, 3]))


@pytest.mark.parametrize("pattern", ["{name}", "prob_{name}"])
def test_indices_beside_named_columns(read, data, pattern):
    assert data.fits(read(data.frame(pattern, label=data.y)))


def test_an_entry_is_matched_by_name_in_any_letter_case(embedded, read, data, name):
    embedded.similarities.ordinal(name, data.names[::-1], 0.5)
    expected = embedded.evaluate(data.logits, data.y, classes=data.names, similarity=name)
    for pattern, labels in [("prob_{name}", data.y), ("{name}", data.words)]:
        frame = data.frame(pattern, label=labels).rename(columns=str.upper)
        assert read(frame, similarity=name).loss == pytest.approx(expected.loss)


@pytest.mark.parametrize("kind", ["logits", "probs"])
def test_classes_that_the_first_rows_lack(read, make_data, kind):
    data = make_data(5000)
    assert data.fits(read(data.frame(kind=kind).sort_values("label")))


def test_a_stray_number_is_never_taken_for_a_class(read, refusal, data):
    strays = {"confidence": data.probs.max(1), "rate": 0.001, "age": 30}
    assert read(data.frame().assign(**strays)).class_count == 4
    assert read(data.frame("prob_{name}").assign(prob_max=0.5, prob_other=0.3)).class_count == 4
    logits = data.frame(kind="logits").assign(**strays)
    assert "'confidence', 'rate' may be classes too" in refusal(logits)
    for columns in ["rose..truck", "rose,violet,bus,truck", data.names[::-1]]:
        assert data.fits(read(logits, score_columns=columns))


def test_a_class_that_never_occurs_is_kept(read, data):
    for frame in (data.frame(), data.frame("logit_{name}", "logits")):
        assert read(frame[data.y != 3]).class_count == 4


def test_two_readings_are_listed(read, refusal, data):
    both = data.frame("pred_logit_{name}", "logits").join(
        data.frame("pred_prob_{name}").iloc[:, 1:]
    )
    message = refusal(both)
    assert all(part in message for part in ("pred_logit_rose", "pred_prob_rose", "--score-columns"))
    assert data.fits(read(both, score_columns="pred_prob_*"))
    assert data.fits(read(both, input="logits"))
    labelled_twice = data.frame(label=data.words, target=data.words[::-1])
    assert "'label', 'target'. Choose with --label-column" in refusal(labelled_twice)
    assert data.fits(read(labelled_twice, label_column="Label"))
    assert "several columns named 'bus'" in refusal(data.frame().rename(columns={"rose": "bus"}))


def test_columns_are_names_and_never_positions(refusal, data):
    assert "no column '0'. Its columns are 'label', 'rose'" in refusal(
        data.frame(), label_column="0"
    )


@pytest.mark.parametrize(
    ("labels", "column", "options"),
    [
        ([0, 1], "score", {}),
        ([False, True], "prob", {}),
        (["spam", "ham"], "prob_ham", {}),
        (["ham", "spam"], "spam", {"score_columns": "spam"}),
        ([-1, 1], "risk", {"score_columns": "risk", "classes": [-1, 1]}),
        ([1, 0], "prob_0", {}),
    ],
)
def test_one_binary_score(read, data, labels, column, options):
    positive, p = data.y == 0, data.probs[:, 0]
    report = read(pd.DataFrame({"y": np.array(labels)[positive * 1], column: p}), **options)
    assert report.loss == pytest.approx(log_loss(positive, p))
    assert report.metrics["auroc"] == pytest.approx(roc_auc_score(positive, p))


def test_a_binary_score_must_say_whose_it_is(refusal):
    assert "--classes NEGATIVE,POSITIVE" in refusal("label,score\nham,0.2\nspam,0.7\n")
    assert "--score-columns" in refusal("label,pred,prob\n0,0,0.9\n1,1,0.7\n")


def test_one_hot_columns(read, refusal, data):
    frame = data.frame("p{at}", **{f"is{at}": (data.y == at) * 1 for at in range(4)})
    options = {"score_columns": "p3,p0,p1,p2", "label_columns": "is3,is0,is1,is2"}
    assert data.fits(read(frame, **options))
    frame.loc[7, ["is0", "is1"]] = 1
    assert "line 9: exactly one of" in refusal(frame, **options)


def test_ids_slices_and_weights(embedded, read, data, small_pieces):
    ids, fold = [f"{row:04}" for row in range(200)], np.where(data.y == 0, np.nan, data.y)
    frame = data.frame(label=data.words, id=ids, fold=fold, sample_weight=data.y + 0.5)
    found = read(frame, id_column="id", slice_columns=["fold"])
    expected = embedded.evaluate(
        data.logits, data.y, ids=ids, slices={"fold": fold}, sample_weights=data.y + 0.5
    )
    assert [row.id for row in found.worst] == [row.id for row in expected.worst]
    assert found.metrics == pytest.approx(expected.metrics)
    losses = {value: part.loss for value, part in expected.slices.items()}
    assert {value: part.loss for value, part in found.slices.items()} == pytest.approx(losses)


def test_a_few_broken_probabilities_do_not_make_logits(refusal, data):
    frame = data.frame()
    frame.loc[[0, 5, 9], "bus"] = [3.5, -2, 1]
    assert "line 2: the probabilities sum to" in refusal(frame)


def test_what_is_no_kind_is_refused(read, refusal, data):
    frame = data.frame()
    assert "column may be missing" in refusal(frame[data.y != 3].drop(columns="truck"))
    assert "divide percentages" in refusal(frame.assign(**frame[data.names] * 100))
    assert "--input probs" in refusal(data.frame("logit_{name}"))
    assert "--input probs" in refusal(data.frame("logit_{name}")[:10])
    assert read(frame, input="logits", check_input=False).loss > data.loss


@pytest.mark.parametrize(
    ("first", "then", "cause"),
    [("probs", "logits", "probabilit"), ("logits", "probs", "look like probabilities")],
)
def test_a_later_row_may_not_contradict_the_first(refusal, make_data, first, then, cause):
    message = refusal(
        pd.concat([make_data(10_500).frame(kind=first), make_data(50).frame(kind=then)])
    )
    assert "line 10502" in message
    assert cause in message


def test_ignored_rows_are_not_judged(read, data):
    padding = pd.DataFrame({"label": [-100] * 300, "p0": 9.0, "p1": 0, "p2": 0, "p3": 0})
    assert data.fits(read(pd.concat([padding, data.frame("p{at}", label=data.y)])))


def test_several_files_are_one_job(client, data):
    frame = data.frame(kind="logits")
    frame[:0].to_csv("0.csv")
    frame[:120].to_csv("1.csv")
    frame[120:199][frame.columns[::-1]].to_parquet("2.parquet")
    frame[199:].rename(columns=str.title).to_csv("3.csv", sep=";", decimal=",")
    assert data.fits(client.evaluate_file(["0.csv", "1.csv", "2.parquet", "3.csv"]))
    for other, cause in [
        (frame.drop(columns="bus"), "4.csv has no column 'bus'"),
        (frame.assign(tulip=0.5), "4.csv has 'tulip', which the first file lacks"),
        (data.frame(), "4.csv, line 2: from here on"),
    ]:
        other.to_csv("4.csv")
        with pytest.raises(InvalidInput, match=cause):
            client.evaluate_file(["1.csv", "4.csv"])


def test_an_ordinal_similarity_is_not_stored(client, data, name):
    data.frame().to_csv("a.csv")
    client.similarities.ordinal(name, data.names, 0.3)
    before = client.similarities.list()
    found = client.evaluate_file("a.csv", ordinal=0.3, weights=[1, 2, 3, 4])
    expected = client.evaluate(data.logits, data.y, similarity=name, weights=[1, 2, 3, 4])
    assert (found.loss, found.metrics) == (
        pytest.approx(expected.loss),
        pytest.approx(expected.metrics),
    )
    assert (found.similarity, client.similarities.list()) == ("ordinal(r=0.3)", before)
