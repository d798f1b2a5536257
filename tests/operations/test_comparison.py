"""Comparing stored runs. What comes back is checked through every door, and the rest embedded."""

import itertools
import json
import math

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as sk

from lossd import InvalidInput, NotFound, gates
from tests.comparing import assert_same_metrics, shuffled, two_models

NAMES = ["cat", "dog", "<b>eel</b>", "fox"]


@pytest.fixture
def make_run(name):
    """Makes a run of each set of predictions. `create` has the run's options."""
    numbers = itertools.count()

    def make_run(client, predictions, create=None, **arguments):
        run = client.runs.create(f"{name}-{next(numbers)}", **create or {})
        arguments = {"ids": predictions.ids, **arguments}
        run.add(predictions.logits, arguments.pop("labels", predictions.labels), **arguments)
        return run.name

    return make_run


@pytest.fixture
def compare(embedded, make_run):
    """Arguments for both runs, then `ours` for the baseline alone and `theirs` for the other."""

    def compare(baseline, candidate, ours=None, theirs=None, **both):
        return embedded.runs.compare(
            make_run(embedded, baseline, **both | (ours or {})),
            make_run(embedded, candidate, **both | (theirs or {})),
        )

    return compare


def assert_t_test(found, test):
    assert (found.low, found.high) == pytest.approx(test.confidence_interval(), rel=1e-7)
    assert found.p_value == pytest.approx(test.pvalue, rel=1e-6)


def ratio_error(*sides):
    """Of the second Σa / Σb less the first, by linearising each sample's part in it."""
    parts = [(a - a.sum() / b.sum() * b) / b.sum() for a, b in sides]
    return (parts[1] - parts[0]).std(ddof=1) * math.sqrt(len(parts[0]))


def assert_error(found, error, samples):
    reach = stats.t.ppf(0.975, samples - 1) * error
    assert (found.low, found.high) == pytest.approx(
        (found.difference - reach, found.difference + reach)
    )


def test_rows_are_paired_by_id(client, make_run):
    baseline, candidate = two_models()
    mixed = shuffled(candidate)
    runs = [make_run(client, model, classes=NAMES) for model in (baseline, mixed)]
    found = client.runs.compare(*runs)

    assert (found.baseline, found.candidate, found.pairing, found.count) == (*runs, "id", 400)
    assert found.notes == {}
    reports = [client.runs.get(run).report().metrics for run in runs]
    assert list(found.metrics) == list(reports[0])
    for name, metric in found.metrics.items():
        values = [report[name] for report in reports]
        assert [metric.baseline, metric.candidate] == pytest.approx(values), name
        assert metric.difference == pytest.approx(values[1] - values[0]), name

    loss, accuracy = found.metrics["cross_entropy"], found.metrics["accuracy"]
    assert_t_test(loss, stats.ttest_rel(candidate.cross_entropy, baseline.cross_entropy))
    broke, fixed = baseline.correct > candidate.correct, baseline.correct < candidate.correct
    exact = stats.binomtest(int(fixed.sum()), int(fixed.sum() + broke.sum()))
    assert accuracy.p_value == pytest.approx(exact.pvalue)
    assert (loss.method, accuracy.method) == ("paired_t", "mcnemar")
    assert {found.metrics[name].verdict for name in ("accuracy", "perplexity", "macro_f1")} == {
        "worse"
    }
    assert (found.metrics["mcc"].low, found.metrics["mcc"].verdict) == (None, None)

    assert (found.broken_count, found.fixed_count) == (broke.sum(), fixed.sum())
    rise = candidate.cross_entropy - baseline.cross_entropy
    assert found.broken.id == baseline.ids[broke][np.argsort(-rise[broke])].tolist()
    assert found.fixed.id == baseline.ids[fixed][np.argsort(rise[fixed])].tolist()
    first, at = found.broken[0], np.where(broke, rise, -np.inf).argmax()
    assert mixed.ids[first.row] == first.id
    assert first.label == first.baseline == NAMES[baseline.labels[at]]
    assert first.candidate == NAMES[candidate.predicted[at]]
    assert first.candidate_loss - first.baseline_loss == pytest.approx(rise[at])


def test_rows_that_do_not_match_are_reported_and_left_out(client, make_run):
    baseline, candidate = (m.having(ids=np.char.add("r", m.ids.astype(str))) for m in two_models())
    labels = candidate.labels.copy()
    labels[10:12] = (labels[10:12] + 1) % 4
    changed = candidate.having(labels=labels)
    found = client.runs.compare(
        make_run(client, baseline[:397]), make_run(client, changed[1:][::-1])
    )

    counts = found.only_in_baseline, found.only_in_candidate, found.different_labels, found.count
    assert counts == (1, 3, 2, 394)
    ids, was = baseline.ids, baseline.labels
    assert list(map(tuple, found.unmatched)) == [
        *((ids[at], was[at], labels[at]) for at in (11, 10)),
        (ids[0], was[0], None),
        *((ids[at], None, was[at]) for at in (399, 398, 397)),
    ]
    assert "2 with different labels" in found.notes["pairing"]
    kept = np.r_[1:10, 12:397]
    clean = client.runs.compare(make_run(client, baseline[kept]), make_run(client, candidate[kept]))
    assert_same_metrics(found, clean)


def test_infinite_losses(client, make_run):
    finite, _ = two_models(50)
    logits = finite.logits.copy()
    logits[3, finite.labels[3]] = -np.inf
    good, bad = make_run(client, finite), make_run(client, finite.having(logits=logits))

    found = client.runs.compare(good, bad)
    loss = found.metrics["cross_entropy"]
    assert (loss.difference, loss.low, loss.p_value, loss.verdict) == (
        math.inf,
        None,
        None,
        "worse",
    )
    assert f"Infinite in {bad}," in found.notes["cross_entropy"]
    assert found.metrics["accuracy"].low is not None
    worst = found.worse_classes[0]
    assert (worst.name, worst.difference, worst.significant) == (finite.labels[3], math.inf, True)
    assert json.loads(found.model_dump_json())["metrics"]["perplexity"]["difference"] == "Infinity"

    assert client.runs.compare(bad, good).metrics["cross_entropy"].verdict == "better"
    both = client.runs.compare(bad, bad)
    assert both.metrics["cross_entropy"].difference is None
    assert "Infinite in" in gates.failures(both, no_worse="cross_entropy")[0]


def test_options_and_refusals(client, make_run, name):
    runs = [make_run(client, model) for model in two_models(100)]
    found = client.runs.compare(*map(client.runs.get, runs), bootstrap=False, limit=2)
    assert found.metrics["ece"].low is None
    assert (len(found.broken), len(found.worse_classes)) == (2, 2)
    assert "surest 2 of" in found.notes["worse_classes"]
    with pytest.raises(NotFound, match="absent"):
        client.runs.compare(runs[0], "absent")
    with pytest.raises(InvalidInput, match="no rows"):
        client.runs.compare(runs[0], client.runs.create(name).name)
    with pytest.raises(InvalidInput, match="not a valid name"):
        client.runs.compare(runs[0], "a/b")


def test_the_bootstrap_is_seeded_and_agrees_with_resampling_rows(embedded, make_run, name):
    embedded.similarities.ordinal(name, classes=4, r=0.3)
    models = two_models(500, skills=(2.5, 1.5))
    runs = [make_run(embedded, model, {"similarity": name}) for model in models]
    found = embedded.runs.compare(*runs).metrics

    def figures(model):
        cells = np.bincount(model.labels * 4 + model.predicted, minlength=16).reshape(4, 4)
        f1 = np.mean(2 * cells.diagonal() / (cells.sum(0) + cells.sum(1)))
        confidence = special.softmax(model.logits, 1).max(1)
        ece = np.abs(np.bincount((confidence * 15).astype(int), model.correct - confidence)).sum()
        squares = np.subtract.outer(range(4), range(4)) ** 2
        by_chance = (squares * np.outer(cells.sum(1), cells.sum(0))).sum() / 500
        return np.array([f1, ece / 500, 1 - (squares * cells).sum() / by_chance])

    draws = np.random.default_rng(0).integers(500, size=(1000, 500))
    spread = np.std([figures(models[1][at]) - figures(models[0][at]) for at in draws], axis=0)
    differences = figures(models[1]) - figures(models[0])
    for metric, difference, error in zip(
        ("macro_f1", "ece", "qwk"), differences, spread, strict=True
    ):
        assert found[metric].difference == pytest.approx(difference)
        assert found[metric].high - found[metric].low == pytest.approx(3.92 * error, rel=0.15)
        assert found[metric].method == "bootstrap"
    assert embedded.runs.compare(*runs).metrics == found
    assert embedded.runs.compare(*runs, seed=1).metrics["qwk"].low != found["qwk"].low


def test_a_run_is_no_different_from_itself_or_from_its_rounding(compare):
    model, _ = two_models(3000)
    for metric in compare(model, shuffled(model)).metrics.values():
        assert metric.difference == pytest.approx(0, abs=1e-12)
        assert metric.verdict in ("unclear", None)
        assert metric.p_value in (None, pytest.approx(1))
    nudged = model.having(logits=model.logits - 1e-7 * np.eye(4)[model.labels])
    assert compare(model, nudged).metrics["cross_entropy"].verdict == "unclear"


def test_a_few_agreeing_rows_do_not_prove_equal_accuracy(compare):
    model, _ = two_models(20)
    for weights in (None, np.linspace(1, 2, 20)):
        accuracy = compare(model, model, sample_weights=weights).metrics["accuracy"]
        assert accuracy.low < -0.1 < 0.1 < accuracy.high


def test_one_row_gives_differences_without_intervals(compare):
    found = compare(*two_models(1))
    assert found.metrics["cross_entropy"].difference is not None
    assert found.metrics["cross_entropy"].low is found.metrics["macro_f1"].low is None
    assert "no measure of spread" in found.notes["cross_entropy"]
    assert "Undefined in" in found.notes["mcc"]


def test_an_integer_id_is_the_same_as_its_text(compare):
    baseline, candidate = two_models()
    found = compare(baseline, shuffled(candidate.having(ids=candidate.ids.astype(str))))
    assert found.count == 400
    assert found.metrics["accuracy"] == compare(baseline, candidate).metrics["accuracy"]


def test_without_ids_rows_pair_by_order_if_the_labels_agree(compare):
    baseline, candidate = two_models()
    for lacking in ({"ids": None}, {"ours": {"ids": None}}):
        found = compare(baseline, candidate, **lacking)
        assert (found.pairing, found.count) == ("order", 400)
        test = stats.ttest_rel(candidate.cross_entropy, baseline.cross_entropy)
        assert_t_test(found.metrics["cross_entropy"], test)
    assert found.broken.id == candidate.ids[found.broken.row].tolist()


@pytest.mark.parametrize(
    ("change", "arguments", "why"),
    [
        (shuffled, {"ids": None}, "labels do not agree row for row"),
        (lambda m: m[:300], {"ids": None}, "number of rows"),
        (lambda m: m.having(ids=m.ids + 1), {}, "no id in common"),
        (lambda m: shuffled(m).having(ids=m.ids), {}, "do not name the same rows"),
        (lambda m: m, {"ours": {"create": {"keep_rows": False}, "ids": None}}, "keeps no rows"),
    ],
)
def test_otherwise_runs_are_compared_unpaired(compare, change, arguments, why):
    baseline, candidate = two_models(classes=2)
    candidate = change(candidate)
    sides = {
        key: {"slices": {"odd": model.ids % 2}} | arguments.get(key, {})
        for key, model in (("ours", baseline), ("theirs", candidate.having(ids=candidate.ids // 7)))
    }
    found = compare(baseline, candidate, **arguments | sides)

    assert (found.paired, found.count, found.broken_count) == (False, 0, 0)
    assert why in found.notes["pairing"]
    assert "unpaired" in str(found)
    for name, values in (("cross_entropy", "cross_entropy"), ("accuracy", "correct")):
        welch = stats.ttest_ind(
            getattr(candidate, values), getattr(baseline, values), equal_var=False
        )
        assert_t_test(found.metrics[name], welch)
        assert found.metrics[name].method == "welch_t"
    f1 = sk.f1_score(candidate.labels, candidate.predicted, average="macro")
    assert found.metrics["macro_f1"].candidate == pytest.approx(f1)
    assert (found.metrics["macro_f1"].low is None) == (why == "keeps no rows")
    [odd] = [r for r in found.worse_slices if (r.name, r.metric) == ("odd=1", "cross_entropy")]
    parts = candidate[candidate.ids // 7 % 2 == 1], baseline[baseline.ids % 2 == 1]
    assert_t_test(odd, stats.ttest_ind(*(part.cross_entropy for part in parts), equal_var=False))


def test_sample_weights(compare):
    baseline, candidate = two_models()
    weights, others = np.random.default_rng(0).exponential(size=(2, 400))
    for theirs in (weights, others):
        found = compare(
            baseline, candidate, {"sample_weights": weights}, {"sample_weights": theirs}
        )
        accuracy = found.metrics["accuracy"]
        assert accuracy.candidate == pytest.approx(np.average(candidate.correct, weights=theirs))
        assert accuracy.method == "paired_t"
        sides = (baseline.correct * weights, weights), (candidate.correct * theirs, theirs)
        assert_error(accuracy, ratio_error(*sides), 400)
        f1 = sk.f1_score(
            candidate.labels, candidate.predicted, average="macro", sample_weight=theirs
        )
        assert found.metrics["macro_f1"].candidate == pytest.approx(f1)


def test_the_tokens_of_a_sample_are_one_cluster_however_they_are_padded(compare):
    baseline, candidate = two_models(80, tokens=(6,))
    counted = np.arange(6) < np.random.default_rng(0).integers(1, 7, size=(80, 1))
    labels = np.where(counted, baseline.labels, -100)
    padded = candidate.having(
        logits=np.pad(candidate.logits, ((0, 0), (3, 0), (0, 0))),
        labels=np.pad(labels, ((0, 0), (3, 0)), constant_values=-100),
    )
    found = compare(baseline.having(labels=labels), shuffled(padded))

    assert (found.count, found.notes) == (counted.sum(), {})
    for name, values in (("cross_entropy", "cross_entropy"), ("accuracy", "correct")):
        sums = [
            ((getattr(m, values) * counted).sum(1), counted.sum(1)) for m in (baseline, candidate)
        ]
        assert_error(found.metrics[name], ratio_error(*sums), 80)
        assert found.metrics[name].method == "paired_t"
    assert set(found.broken.id) <= set(baseline.ids.tolist())


def test_tokens_with_ids_of_their_own_are_clustered_too(compare):
    baseline, candidate = two_models(40, tokens=(6,))
    ids = np.arange(240).reshape(40, 6)
    found = compare(baseline.having(ids=ids), shuffled(candidate.having(ids=ids)))
    test = stats.ttest_rel(candidate.cross_entropy.mean(1), baseline.cross_entropy.mean(1))
    assert_t_test(found.metrics["cross_entropy"], test)
    assert set(found.broken.id) == set(ids[baseline.correct > candidate.correct].tolist())


def test_the_classes_and_slices_that_got_worse(compare):
    baseline, candidate = two_models(2000, skills=(2, 2))
    site = np.array(["north", "south", "west"])[np.arange(2000) % 3]
    hurt = (baseline.labels == 1) & (site == "south")
    candidate = candidate.having(logits=candidate.logits - 4 * np.outer(hurt, np.eye(4)[1]))
    found = compare(baseline, candidate[::-1], {"slices": {"site": site}}, classes=NAMES)

    for table, name, rows in (
        (found.worse_classes, "dog", baseline.labels == 1),
        (found.worse_slices, "site=south", site == "south"),
    ):
        sure = {(r.name, r.metric): r for r in table if r.significant}
        assert sure.keys() == {(name, "accuracy"), (name, "cross_entropy")}
        assert table.name[:2] == [name, name]
        losses = candidate[rows].cross_entropy, baseline[rows].cross_entropy
        assert_t_test(sure[name, "cross_entropy"], stats.ttest_rel(*losses))
        accuracy = sure[name, "accuracy"]
        assert (accuracy.samples, accuracy.candidate) == (
            rows.sum(),
            candidate[rows].correct.mean(),
        )
        assert all((r.difference < 0) == (r.metric == "accuracy") for r in table)


def test_classes_are_matched_by_name(compare):
    baseline, candidate = two_models()
    expected = compare(baseline, candidate, classes=NAMES)
    labels, order = np.array(NAMES)[baseline.labels], [2, 0, 3, 1]
    moved = candidate.having(logits=candidate.logits[:, order])
    theirs = {"classes": [NAMES[at] for at in order], "labels": labels}
    found = compare(baseline, moved, theirs=theirs, classes=NAMES)
    assert_same_metrics(found, expected)
    assert found.worse_classes.name == expected.worse_classes.name
    assert found.broken.candidate == expected.broken.candidate

    wider = candidate.having(logits=np.c_[np.full(400, -np.inf), candidate.logits])
    found = compare(
        baseline, wider, theirs={"classes": ["gnu", *NAMES], "labels": labels}, classes=NAMES
    )
    assert_same_metrics(found, expected)
    assert "'gnu'" in found.notes["classes"]

    with pytest.raises(InvalidInput, match="no class in common"):
        compare(baseline, candidate, {"classes": NAMES}, {"classes": list("abcd")})
    with pytest.raises(InvalidInput, match="only one of them names"):
        compare(baseline, wider, {"classes": NAMES})


def test_metrics_of_different_matrices_are_not_compared(embedded, compare, name):
    for suffix, r in (("a", 0.3), ("twin", 0.3), ("b", 0.6)):
        embedded.similarities.ordinal(name + suffix, classes=4, r=r)
    embedded.similarities.ordinal(name + "named", classes=NAMES, r=0.3)
    embedded.similarities.ordinal(name + "mixed", classes=NAMES[1:] + NAMES[:1], r=0.3)
    for suffix, groups, alike in (("g", "xxyy", 0.5), ("h", "qqpp", 0.9), ("i", "xyxy", 0.5)):
        embedded.similarities.from_groups(name + suffix, list(groups), similarity=alike)
    models = two_models()

    def uncompared(ours, theirs):
        sides = [{"create": {"similarity": key and name + key}} for key in (ours, theirs)]
        found = compare(*models, *sides, classes=NAMES)
        names = {name for name, note in found.notes.items() if note.startswith("Not compared")}
        assert all(found.metrics[n].difference is None for n in names & found.metrics.keys())
        assert bool(gates.failures(found, no_worse="simloss", margin=99)) == ("simloss" in names)
        return names

    of_matrix = {"simloss", "mistake_similarity"}
    of_order = {"mae", "mse", "within_one", "amae", "qwk", "rps"}
    assert uncompared("a", "twin") == set()
    assert uncompared("a", "b") == uncompared("g", "h") == of_matrix
    assert uncompared("named", "mixed") == uncompared("a", None) == of_matrix | of_order
    assert uncompared("g", "i") == of_matrix | {"superclass_accuracy", "failed_superclass_accuracy"}


def test_a_matrix_without_names_is_another_one_under_other_columns(embedded, compare, name):
    embedded.similarities.ordinal(name, classes=4, r=0.3)
    baseline, candidate = two_models()
    order = [1, 0, 2, 3]
    moved = candidate.having(
        logits=candidate.logits[:, order], labels=np.array(order)[candidate.labels]
    )
    theirs = {"classes": [NAMES[at] for at in order]}
    found = compare(baseline, moved, {"classes": NAMES}, theirs, create={"similarity": name})
    assert found.count == 400
    assert found.metrics["simloss"].difference is found.metrics["mae"].difference is None


def test_a_mean_over_mistakes_has_each_runs_own_mistakes(embedded, compare, name):
    embedded.similarities.from_groups(name, list("xxyy"))
    models = two_models()
    found = compare(*models, create={"similarity": name}).metrics["failed_superclass_accuracy"]
    sides = [((1 - m.correct) * (m.labels // 2 == m.predicted // 2), 1 - m.correct) for m in models]
    assert found.candidate == pytest.approx(sides[1][0].sum() / sides[1][1].sum())
    either = sides[0][1] + sides[1][1] > 0
    assert_error(found, ratio_error(*((a[either], b[either]) for a, b in sides)), either.sum())


def test_other_bins_or_another_epsilon_make_another_metric(compare):
    found = compare(*two_models(), {"create": {"bins": 10, "epsilon": 1e-3, "top_k": [2]}})
    assert {name for name, d in found.metrics.items() if d.difference is None} == {
        *("ece", "mce", "cross_entropy", "perplexity", "normalized_cross_entropy")
    }
    assert "only" in found.notes["top2_accuracy"]
    assert set(found.worse_classes.metric) == {"accuracy"}


def test_auroc_covers_the_pairs_alone(compare):
    baseline, candidate = two_models(classes=2)
    found = compare(baseline[:300], shuffled(candidate))
    expected = sk.roc_auc_score(candidate.labels[:300], candidate.logits[:300] @ [-1, 1])
    assert found.metrics["auroc"].candidate == pytest.approx(expected)


def test_large_runs_in_many_batches_and_another_order(embedded, name):
    baseline, candidate = two_models(450_000, classes=3)
    runs = [embedded.runs.create(name + side) for side in "ab"]
    for run, model in zip(runs, (baseline, shuffled(candidate)), strict=True):
        for part in np.array_split(np.arange(450_000), 5):
            # Only some batches have weights, and they change nothing.
            weights = None if part[0] else np.ones(len(part))
            run.add(
                model.logits[part], model.labels[part], ids=model.ids[part], sample_weights=weights
            )
    found = embedded.runs.compare(*runs, bootstrap=False)
    assert found.count == 450_000
    assert found.broken_count == (baseline.correct > candidate.correct).sum()
    test = stats.ttest_rel(candidate.cross_entropy, baseline.cross_entropy)
    assert_t_test(found.metrics["cross_entropy"], test)


def test_it_prints_as_tables_and_users_text_stays_text(compare):
    found = compare(*two_models(), classes=NAMES, slices={"part": ["\x1b[2J"] * 400})
    text, html = str(found), found._repr_html_()
    assert "400 rows paired by id" in text
    accuracy = found.metrics["accuracy"]
    assert f"{accuracy.low:+.4f} to {accuracy.high:+.4f}" in text
    assert "\x1b" not in text
    assert "&lt;b&gt;eel" in html
    assert "<b>" not in html
    assert found.to_pandas().loc["accuracy", "p_value"] == accuracy.p_value
    assert found.to_dict()["metrics"]["accuracy"]["verdict"] == "worse"


def test_weights_whose_squares_underflow_give_no_interval(embedded, name):
    runs = [embedded.runs.create(f"{name}-{side}") for side in "ab"]
    for run, model in zip(runs, two_models(50), strict=True):
        run.add(model.logits, model.labels, ids=model.ids, sample_weights=np.full(50, 1e-200))
    found = embedded.runs.compare(*runs)
    for metric in ("accuracy", "cross_entropy"):
        assert found.metrics[metric].difference
        assert (found.metrics[metric].low, found.metrics[metric].verdict) == (None, None)
