"""A file as the whole body of a request, as curl sends it."""

import gzip
import io
import json

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from lossd.calls import make_call
from lossd.models.files import FileOptions
from lossd_service.readers.files.shard import open_shard
from lossd_service.readers.files.upload import sources_in
from lossd_service.settings import Settings

FORM = "application/x-www-form-urlencoded"  # curl's default


def bodies(data):
    csv = data.frame().to_csv().encode()
    data.frame().to_parquet(parquet := io.BytesIO())
    return {
        "csv": csv,
        "gzip": gzip.compress(csv),
        "chunked": iter([csv[:1000], csv[1000:]]),
        "parquet": parquet.getvalue(),
        "json": json.dumps({"logits": data.logits.tolist(), "labels": data.y.tolist()}),
        "safetensors": safetensors.numpy.save({"logits": data.logits, "labels": data.y}),
    }


@pytest.mark.parametrize("media_type", [FORM, "application/octet-stream"])
@pytest.mark.parametrize("kind", ["csv", "gzip", "chunked", "parquet", "json", "safetensors"])
def test_any_file_may_be_posted(http, data, kind, media_type):
    headers = {"content-type": media_type}
    report = http.post("/v1/evaluate", content=bodies(data)[kind], headers=headers).json()
    assert report["loss"] == pytest.approx(data.loss)


def test_options_go_in_the_query(http, data):
    body = data.frame(kind_of_thing=data.words, fold=data.y % 2).to_csv()
    query = {"label_column": "kind_of_thing", "slice_columns": "fold", "top_k": 2, "ordinal": 0.5}
    report = http.post("/v1/evaluate", content=body, params=query).json()
    assert report["slices"].keys() == {"0", "1"}
    assert report["metrics"].keys() >= {"top2_accuracy", "qwk"}


def test_a_filename_is_only_a_name(http, data, tmp_path):
    data.frame().to_csv(path := tmp_path / "on the server.csv")
    response = http.post("/v1/evaluate", content=b"", params={"filename": str(path)})
    assert (response.status_code, response.json()["detail"]) == (422, f"{path} is empty.")


def test_a_file_that_lost_its_line_breaks_to_curl(http, data):
    body = data.frame()[:3].to_csv().replace("\n", "")
    response = http.post("/v1/evaluate", content=body, headers={"content-type": FORM})
    assert "--data-binary" in response.json()["detail"]


def reserved_for(*files):
    """The memory that a request asks for, beyond a stream's, to open these files in turn."""
    data, asked = np.frombuffer(b"".join(files), np.uint8), []
    call = make_call(FileOptions, {"file": data, "file_sizes": [*map(len, files)]})
    for source, _ in sources_in(call, asked.append):
        open_shard(source, None, call.options, Settings())
    return sum(asked)


def test_parquet_asks_for_the_memory_that_its_columns_take():
    def parquet(rows, columns):
        values = np.random.default_rng(0).random((rows, columns))
        return pd.DataFrame(values).add_prefix("p").to_parquet()

    narrow, wide = parquet(150_000, 2), parquet(150_000, 8)
    assert reserved_for(parquet(10, 8)) < 10_000
    assert reserved_for(wide) == 4 * reserved_for(narrow) == 8 * (3 << 20)
    assert reserved_for(narrow, narrow, wide, narrow, wide) == (2 + 8) * (3 << 20)
