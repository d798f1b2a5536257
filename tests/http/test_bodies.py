"""Both body types, as programs other than our SDK write them."""

import json
import re
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from torch.nn import functional as F

import lossd
from lossd.calls import in_streaming_order, make_call
from lossd.transports.http import _body
from tests.http.wire import BINARY, JSON, body_of, predictions, with_header
from tests.servers import Server

ACCEPT_BINARY = {"accept": "application/x-safetensors"}


def post(http, body, path="/v1/score", headers=BINARY, **query):
    return http.post(path, content=body, headers=headers, params=query)


def refusal(response, status=422):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert problem["status"] == status
    assert len(response.content) < 1000
    return problem


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("label_dtype", [torch.int64, torch.int32, torch.uint8])
def test_body_from_the_official_writer(http, dtype, label_dtype):
    logits, labels, _ = predictions(3001, 201)
    logits, labels = torch.tensor(logits).to(dtype), torch.tensor(labels)
    body = safetensors.torch.save(
        {"logits": logits, "labels": labels.to(label_dtype)}, {"format": "pt", "reduction": "sum"}
    )
    expected = F.cross_entropy(logits.double(), labels, reduction="sum", label_smoothing=0.1)
    assert post(http, body, label_smoothing=0.1).json()["loss"] == pytest.approx(expected.item())


def test_the_official_reader_reads_what_the_sdk_sends():
    logits, labels = torch.randn(2, 5, 3, 4).bfloat16(), torch.randint(5, (2, 3, 4))
    call = in_streaming_order(make_call(lossd.ScoreOptions, {"logits": logits, "labels": labels}))
    tensors = safetensors.torch.load(b"".join(_body({"": call})))
    assert torch.equal(tensors["logits"], logits.movedim(1, -1))
    assert torch.equal(tensors["labels"], labels)


def test_the_official_reader_reads_a_binary_reply(http):
    logits, _, _ = predictions(5000, 30)
    response = post(http, body_of(logits=logits), "/v1/log-softmax", BINARY | ACCEPT_BINARY)
    expected = torch.tensor(logits).double().log_softmax(1)
    found = safetensors.numpy.load(response.content)["log_probs"]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_spooled_bodies_give_the_right_loss_without_growing_the_server(tmp_path):
    logits, labels = torch.randn(40, 500, 50, 50), torch.randint(500, (40, 50, 50))  # 200 MB
    expected = pytest.approx(F.cross_entropy(logits, labels).item(), rel=1e-5)
    with Server(tmp_path) as server, httpx.Client(base_url=server.url, timeout=60) as http:
        before = psutil.Process(server.process.pid).memory_info().rss
        for label_dtype in (torch.int64, torch.int16):  # before the logits, and after them
            body = safetensors.torch.save({"logits": logits, "labels": labels.to(label_dtype)})
            assert post(http, [memoryview(body)]).json()["loss"] == expected
        status = Path(f"/proc/{server.process.pid}/status")
        if status.exists():
            peak = int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * 1024
            assert peak - before < 150e6
        assert "lossd_spooled_bytes 0.0" in http.get("/metrics").text
        assert {file.name.partition("-")[0] for file in server.data_dir.iterdir()} == {"lossd.db"}


@pytest.mark.parametrize("piece", [7, 70_001])
def test_chunked_uploads(http, piece):
    logits, labels, loss = predictions(piece // 5 + 2, 10)
    text = json.dumps({"logits": logits.tolist(), "labels": labels.tolist()}).encode()
    for body, headers in ((body_of(labels=labels, logits=logits), BINARY), (text, JSON)):
        pieces = (body[at : at + piece] for at in range(0, len(body), piece))
        assert post(http, pieces, headers=headers).json()["loss"] == pytest.approx(loss)


def test_a_batch_in_any_tensor_order_fails_item_by_item(http):
    (a, ya, loss_a), (b, yb, loss_b) = predictions(9000, 50, 1), predictions(70, 3, 2)
    arrays = {"0.logits": a, "0.labels": ya, "1.logits": a, "1.labels": ya + 1}
    arrays |= {"2.logits": b, "2.labels": yb.astype(np.int8), "3.logit": b}
    for body in (
        safetensors.numpy.save(arrays, {"2.reduction": "sum"}),
        body_of({"2.reduction": "sum"}, **dict(sorted(arrays.items()))),
        body_of({"2.reduction": "sum"}, **dict(reversed(arrays.items()))),
    ):
        first, second, third, fourth = post(http, body, "/v1/score/batch").json()["results"]
        assert first["score"]["loss"] == pytest.approx(loss_a)
        assert second["error"]["row"] == int((ya == 49).argmax())
        assert third["score"]["loss"] == pytest.approx(loss_b * 70)
        assert "Did you mean 'logits'" in fourth["error"]["detail"]


GOOD = body_of(labels=[0], logits=[[1.0, 2.0]])


def tensor(dtype="F32", shape=(1,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "ends too early"),
        (b'{"logits": [[1, 2]]}', "claim a header"),
        (b"\x05\0\0\0\0\0\0\0{oops", "not JSON"),
        (with_header([]), "not a JSON object"),
        (with_header({"__metadata__": {"shift": True}}), "names to strings"),
        (with_header({"logits": {"dtype": "F32"}}), "needs a dtype"),
        (with_header({"logits": tensor(shape=[-1])}), "needs a dtype"),
        (with_header({"logits": tensor("C64")}), "dtype 'C64'"),
        (with_header({"logits": tensor(shape=[3])}, b"1234"), "takes 12"),
        (with_header({"logits": tensor(offsets=[4, 8])}, b"12345678"), "starts at 4"),
        (with_header({"logits": tensor(shape=[0, 2**62, 2**62], offsets=[0, 0])}), "impossible"),
        (with_header({"logits": tensor(shape=[2**40], offsets=[0, 2**42])}), "its header says"),
        (GOOD[:-1], "its header says"),
        (GOOD + b"x", "its header says"),
        (body_of(logits=[[1.0, 2.0]]), "labels is required"),
        (body_of({"reducton": "sum"}, labels=[0], logits=[[1.0, 2.0]]), "'reduction'"),
        (body_of({"classes": "[a"}, labels=[0], logits=[[1.0, 2.0]]), "valid list, such as"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_safetensors(http, body, cause):
    assert cause in refusal(post(http, body))["detail"]


@pytest.mark.parametrize("body", [GOOD[:-1], GOOD + b"x"])
def test_a_chunked_body_of_the_wrong_length_is_refused(http, body):
    refusal(post(http, iter([body])))


def test_a_body_of_the_wrong_length_stores_nothing(http, name):
    body = body_of({"kind": "matrix"}, matrix=np.eye(3)) + b"x"
    refusal(http.put(f"/v1/similarities/{name}", content=iter([body]), headers=BINARY))
    refusal(http.get(f"/v1/similarities/{name}"), 404)


PADDING = " " * 5000  # large bodies take the fast parser


@pytest.mark.parametrize("padding", ["", PADDING], ids=["small", "large"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not valid JSON"),
        ("[1]", "object of arguments"),
        ('{"logits": [[1, 2], [3]], "labels": [0, 0]}', "row 1"),
        ('{"logits": [[1, 2, 3], [4], [5, 6]], "labels": [0, 0, 0]}', "row 1"),
        ('{"logits": [[1, 2], [3], [4, 5, 6]], "labels": [0, 0, 0]}', "row 1"),
        ('{"logits": [[1, 2], [3, [4]]], "labels": [0, 0]}', "row 1"),
        ('{"logits": [[1, 2], [3, [4, 5]], [6, []]], "labels": [0, 0, 0]}', "row 1"),
        ('{"logits": [[1, 2], "ab"], "labels": [0, 0]}', "row 1"),
        ('{"logits": [[1, 2], [3, "x"]], "labels": [0, 0]}', "row 1"),
        ('{"logits": [[1, 2], [3, null]], "labels": [0, 0]}', "row 1"),
        ('{"logits": [[1, 2], [3, 1e999]], "labels": [0, 0]}', "row 1"),
        ('{"logits": [[1, 2], [3, 4]], "labels": [0, null]}', "row 1"),
        ('{"logits": [[1, 2], [3, 4]], "labels": [0, 18446744073709551516]}', "row 1"),
        ('{"logits": [[1, 2]], "labels": [0], "reducton": "sum"}', "Did you mean 'reduction'"),
        ('{"logits": [[1, 2]], "labels": [0], "epsilon": NaN}', "epsilon"),
        ('{"logits": [[1, 2]], "labels": ["\\ud800"]}', "not valid JSON"),
        ('{"logits": {"a": 1}, "labels": [0]}', "must be an array"),
        ('{"labels": [0], "logits": ' + "[" * 900 + "]" * 900 + "}", "not valid JSON"),
    ],
    ids=lambda value: value[:60],
)
def test_malformed_json(http, text, cause, padding):
    assert cause in refusal(post(http, text + padding, headers=JSON))["detail"]


@pytest.mark.parametrize("padding", ["", PADDING], ids=["small", "large"])
@pytest.mark.parametrize("mask", ["-Infinity", '"-Infinity"'])
def test_infinity_is_read_in_both_spellings_and_written_as_valid_json(http, mask, padding):
    text = f'\ufeff{{"logits": [[0, {mask}], [0, {mask}]], "labels": [0, 1]}}{padding}'
    response = post(http, text, headers=JSON, reduction="none")
    score = json.loads(response.text, parse_constant=pytest.fail)
    assert (score["loss"], score["losses"]) == ("Infinity", [0.0, "Infinity"])


def test_large_json_with_brackets_in_names_and_more_axes(http):
    logits, labels, loss = predictions(600, 3)
    names = ["[CLS]", "]", "[["]
    request = {
        "logits": logits.reshape(20, 30, 3).tolist(),
        "labels": np.array(names)[labels].reshape(20, 30).tolist(),
        "classes": names,
    }
    assert http.post("/v1/score", json=request).json()["loss"] == pytest.approx(loss, rel=1e-12)
    [outcome] = http.post("/v1/score/batch", json={"requests": [request]}).json()["results"]
    assert outcome["score"]["loss"] == pytest.approx(loss, rel=1e-12)


def test_an_error_gives_the_row_and_never_the_tensor(http):
    logits, labels, _ = predictions(2000, 50)
    logits[1234, 7] = np.inf
    text = json.dumps({"logits": logits.tolist(), "labels": labels.tolist()})
    problem = refusal(post(http, text, headers=JSON))
    assert (problem["code"], problem["row"]) == ("invalid_input", 1234)


def test_a_repeated_name_in_the_query_is_a_list(http):
    body = json.dumps({"logits": [[3, 2, 1, 0]] * 4, "labels": [*"abcd"]})
    report = post(http, body, "/v1/evaluate", JSON, top_k=[2, 3], classes=[*"abcd"]).json()
    assert [report["metrics"][f"top{k}_accuracy"] for k in (2, 3)] == [0.5, 0.75]


def test_requests_that_miss_the_api(http):
    assert "Content-Type" in refusal(http.post("/v1/score", data={"a": "b"}), 415)["detail"]
    refusal(post(http, GOOD, headers=BINARY | {"content-encoding": "gzip"}), 415)
    assert "'reduction'" in refusal(post(http, GOOD, reducton="sum"))["detail"]
    assert "reduction" in refusal(post(http, GOOD, reduction=["sum", "none"]))["detail"]
    assert refusal(http.get("/v1/nothing"), 404)["code"] == "not_found"
    wrong_method = http.post("/v1/weights/w")
    refusal(wrong_method, 405)
    assert "takes DELETE, GET, HEAD, PUT" in wrong_method.text
    assert {"GET", "PUT", "DELETE"} <= set(wrong_method.headers["allow"].split(", "))


@pytest.mark.parametrize("name", ["-Infinity", "to -Infinity"])
def test_masked_json_leaves_a_class_of_that_name_alone(http, name):
    request = {"logits": [[0, -np.inf]], "labels": ["other"], "classes": ["a", name]}
    response = post(http, json.dumps(request) + PADDING, headers=JSON)
    assert repr(name) in refusal(response)["detail"]
