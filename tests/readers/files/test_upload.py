"""A file as the whole body of a request, as curl sends it."""

import gzip
import io
import json

import pytest
import safetensors.numpy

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
