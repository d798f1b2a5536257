import gzip
import json
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import lossd_service
from lossd import InvalidInput, TooLarge
from lossd.models.files import FileOptions
from lossd_service.readers.files.formats import open_table
from lossd_service.readers.files.parquet import ParquetTable
from lossd_service.readers.files.settle import settle
from lossd_service.readers.files.shard import Shard
from lossd_service.readers.files.source import Source
from lossd_service.readers.files.stream import batches
from lossd_service.settings import Settings


def lists(data):
    return pd.DataFrame({"text": "a, b", "label": data.y, "logits": data.logits.tolist()})


def dumped(path, document):
    Path(path).write_text(json.dumps(document, indent=1))


def records(data):
    scores = (dict(zip(data.names, row, strict=True)) for row in data.probs.tolist())
    return [{"label": word, "probs": row} for word, row in zip(data.words, scores, strict=True)]


JSON = {"double_precision": 15}
WRITERS = {
    "a.csv": lambda p, d: d.frame().to_csv(p),
    "a.tsv": lambda p, d: d.frame().to_csv(p, sep="\t"),
    "a.csv.gz": lambda p, d: d.frame().to_csv(p),
    "lists.csv": lambda p, d: lists(d).to_csv(p),
    "a.parquet": lambda p, d: d.frame().to_parquet(p, row_group_size=70),
    "categories.parquet": lambda p, d: d.frame().astype({"label": "category"}).to_parquet(p),
    "lists.parquet": lambda p, d: lists(d).to_parquet(p),
    "structs.parquet": lambda p, d: pq.write_table(pa.Table.from_pylist(records(d)), p),
    "a.jsonl": lambda p, d: lists(d).to_json(p, orient="records", lines=True, **JSON),
    "a.jsonl.gz": lambda p, d: d.frame().to_json(p, orient="records", lines=True, **JSON),
    "lines.json": lambda p, d: lists(d).to_json(p, orient="records", lines=True, **JSON),
    "records.json": lambda p, d: dumped(p, records(d)),
    "columns.json": lambda p, d: d.frame().to_json(p, **JSON),
    "split.json": lambda p, d: d.frame().to_json(p, orient="split", **JSON),
    "table.json": lambda p, d: d.frame().to_json(p, orient="table", **JSON),
    "body.json": lambda p, d: dumped(
        p, {"probs": d.probs.tolist(), "labels": d.words.tolist(), "classes": d.names}
    ),
    "a.npz": lambda p, d: np.savez(p, logits=d.logits, labels=d.y, preds=d.logits.argmax(1)),
    "named.npz": lambda p, d: np.savez_compressed(p, scores=d.probs, y=d.words, classes=d.names),
    "odd.npz": lambda p, d: np.savez(p, logits=np.asfortranarray(d.logits, ">f8"), y=d.y[:, None]),
    "one-hot.npz": lambda p, d: np.savez(p, y_pred=d.probs, y_true=np.eye(4)[d.y]),
    "a.safetensors": lambda p, d: safetensors.numpy.save_file({"logits": d.logits, "y": d.y}, p),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_loss(embedded, data, small_pieces, name):
    WRITERS[name](name, data)
    assert data.fits(embedded.evaluate_file(name))
    assert data.fits(embedded.evaluate_file(Path(name).rename("no extension")))


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_short_is_refused(embedded, data, name):
    WRITERS[name](name, data)
    whole = Path(name).read_bytes()
    cut = whole[: len(whole) * 2 // 3]
    Path(name).write_bytes(cut[: cut.rindex(b"\n") + 4] if name.endswith("sv") else cut)
    with pytest.raises(InvalidInput, match=name):
        embedded.evaluate_file(name)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("labels", ["y.npy", "y.txt", "y.csv", "y.json"])
def test_labels_may_lie_apart(client, data, small_pieces, order, labels):
    np.save("x.npy", np.array(data.logits, order=order))
    np.save("y.npy", data.y)
    np.savetxt("y.txt", data.y)
    pd.DataFrame({"species": data.y}).to_csv("y.csv")
    dumped("y.json", data.y.tolist())
    assert data.fits(client.evaluate_file("x.npy", labels))


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_a_bare_matrix_of_text(embedded, data, delimiter):
    np.savetxt("x.txt", data.log_probs, delimiter=delimiter)
    Path("y.txt").write_text("\n".join(data.words))
    assert data.fits(embedded.evaluate_file("x.txt", "y.txt", classes=data.names))


@pytest.mark.parametrize(("rows", "cause"), [(199, "row 199 .* no label"), (201, "has no scores")])
def test_labels_apart_must_be_as_many(embedded, data, small_pieces, rows, cause):
    np.save("x.npy", data.logits)
    np.save("y.npy", np.resize(data.y, rows))
    with pytest.raises(InvalidInput, match=cause):
        embedded.evaluate_file("x.npy", "y.npy")


def test_labels_apart_must_have_the_same_ids(read, refusal, data):
    truth = pd.DataFrame({"id": range(200), "label": data.words, "fold": data.y % 2})
    scores = data.frame(id=range(200))
    truth.to_parquet("y.parquet")
    report = read(scores, labels="y.parquet", slice_columns="fold")
    assert data.fits(report)
    assert report.slices["1"].count == (data.y % 2).sum()
    truth[::-1].to_parquet("y.parquet")
    assert "line 2 has 'id' '0', but y.parquet, row 0" in refusal(scores, labels="y.parquet")


def test_sequences_in_bfloat16(embedded, small_pieces):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(30, 5, 7, generator=generator).bfloat16()
    labels = torch.randint(7, (30, 5), generator=generator)
    labels[:, 4] = -100
    safetensors.torch.save_file({"logits": logits, "labels": labels}, "a.st", {"shift": "true"})
    loss = torch.nn.functional.cross_entropy(logits[:, :-1].double().mT, labels[:, 1:])
    assert embedded.evaluate_file("a.st").loss == pytest.approx(loss.item(), rel=1e-6)
    logits[21, 2, 0] = torch.nan
    safetensors.torch.save_file({"logits": logits, "labels": labels}, "a.st")
    with pytest.raises(InvalidInput, match=r"row 21 .*, at \[2\]: .*NaN"):
        embedded.evaluate_file("a.st")


def test_shift_never_reaches_across_rows(refusal, data):
    assert "whole sequence" in refusal(data.frame(), shift=True)


def test_a_request_saved_as_a_file_keeps_its_options(embedded, data):
    body = {
        "logits": data.logits.tolist(),
        "labels": data.y.tolist(),
        "weights": [1, 2, 3, 4],
        "sample_weights": (data.y + 1).tolist(),
        "ignore_index": 2,
        "ids": [f"r{row}" for row in range(200)],
        "slices": {"half": [row // 100 for row in range(200)]},
    }
    dumped("a.json", body)
    found, expected = embedded.evaluate_file("a.json"), embedded.evaluate(**body)
    assert found.model_dump(exclude={"read"}) == expected.model_dump()


class Trap:
    def __reduce__(self):
        return Path("loaded").touch, ()


PICKLES = {
    "a.pt": (lambda p: torch.save({"logits": Trap()}, p), "torch.load"),
    "a.pkl": (lambda p: Path(p).write_bytes(pickle.dumps(Trap())), "read_pickle"),
    "a.npy": (lambda p: np.save(p, np.array([Trap()])), "allow_pickle"),
    "a.npz": (lambda p: np.savez(p, logits=np.array([Trap()])), "allow_pickle"),
}


@pytest.mark.parametrize("name", PICKLES)
@pytest.mark.parametrize("renamed", [False, True])
def test_a_pickle_is_never_loaded(embedded, name, renamed):
    write, converter = PICKLES[name]
    write(name)
    with pytest.raises(InvalidInput, match=f"holds a pickle.*{converter}"):
        embedded.evaluate_file(Path(name).rename("a.csv") if renamed else name)
    assert not Path("loaded").exists()


def test_the_line_that_converts_a_pickle_does(embedded, data):
    torch.save({"logits": torch.tensor(data.logits), "labels": torch.tensor(data.y)}, "a.pt")
    with pytest.raises(InvalidInput) as raised:
        embedded.evaluate_file("a.pt")
    exec(str(raised.value).partition("Python: ")[2], {})
    assert data.fits(embedded.evaluate_file("out.safetensors"))


def test_compressed_files_are_bounded(data):
    Path("long.csv.gz").write_bytes(gzip.compress(b"label,p\n" + b"1" * 9_000_000))
    Path("big.csv.gz").write_bytes(gzip.compress(b"label,p\n" + b"1,0.25\n" * 200_000))
    Path("big.json.gz").write_bytes(gzip.compress(b"[" + b" " * 200_000))
    np.savez_compressed("big.npz", logits=np.zeros((100_000, 2)), y=np.zeros(100_000))
    pd.DataFrame({"label": 0, "p": np.zeros(200_000)}).to_parquet("big.parquet")
    limits = {"max_row_bytes": 10**5, "max_unpacked_bytes": 10**6, "max_json_bytes": 10**5}
    with lossd_service.embedded(device="cpu", **limits) as client:
        for path in sorted(Path().iterdir()):
            with pytest.raises(TooLarge, match=path.name):
                client.evaluate_file(path)


def test_one_long_text_is_not_unpacked_for_every_row(embedded):
    text = pa.DictionaryArray.from_arrays([0] * 1000, ["x" * 900_000])
    table = pa.table({"label": [0] * 1000, "p": [0.25] * 1000, "text": text})
    pq.write_table(table, "a.parquet", store_schema=False)
    with pytest.raises(TooLarge, match="900,000,000 bytes"):
        embedded.evaluate_file("a.parquet")


def test_a_reading_applies_to_row_groups_elsewhere(data):
    data.frame().to_parquet("a.parquet", row_group_size=70)
    source, options = Source("a.parquet", partial(Path("a.parquet").open, "rb")), FileOptions()
    reading = settle(Shard(open_table(source, Settings())), options, options)
    part = Shard(ParquetTable(source, Settings(), range(1, 2)))
    [batch] = batches(part, pickle.loads(pickle.dumps(reading)))
    np.testing.assert_array_equal(batch.scores, data.probs[70:140])
    assert batch.place(3).startswith("a.parquet, row 73")
