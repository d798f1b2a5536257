"""The door, to a client that knows only the contract."""

import math

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from hypothesis import given, settings
from hypothesis import strategies as st

from lossd.transports.grpc.contract import message_class
from tests.grpc.calls import ScorePart, method, refusal, streamed
from tests.http.wire import predictions

Request = message_class("ScoreRequest")
LOGITS, LABELS, LOSS = predictions(50, 7)
TYPED = {
    "logits": {"shape": LOGITS.shape, "values": LOGITS.ravel().tolist()},
    "labels": {"integers": LABELS.tolist()},
}
RAW = {"shape": LOGITS.shape, "dtype": "DTYPE_F32", "data": LOGITS.tobytes()}
HEAD, DATA = streamed(labels=LABELS, logits=LOGITS)


def score_stream(channel, parts):
    return list(method(channel, "Scoring/ScoreStream")(iter(parts)))


def test_elements_may_be_written_out_or_come_as_bytes(channel):
    score, names = method(channel, "Scoring/Score"), list("abcdefg")
    named = {"labels": {"text": [names[label] for label in LABELS]}, "classes": {"text": names}}
    for change in ({}, {"logits": RAW}, named):
        assert score(Request(**TYPED | change)).loss == pytest.approx(LOSS)


def test_a_zero_that_is_set_differs_from_one_that_is_left_out(channel, name):
    score, put = method(channel, "Scoring/Score"), method(channel, "Registry/PutSimilarity")
    assert score(Request(**TYPED, ignore_index=0)).count == np.count_nonzero(LABELS) < 50
    request = message_class("PutSimilarityRequest")(name=name, classes={"count": 3}, ordinal={})
    assert refusal(put, request)[1].detail == "r is required."
    request.ordinal.r = 0
    assert put(request).definition.ordinal.HasField("r")


def test_infinite_and_undefined_losses(channel):
    score, probs = method(channel, "Scoring/Score"), {"shape": [1, 2], "values": [1, 0]}
    result = score(Request(probs=probs, labels={"integers": [1]}))
    assert (result.loss, result.HasField("finite_loss")) == (math.inf, False)


@pytest.mark.parametrize("size", [7, 400, 1 << 20])
@pytest.mark.parametrize("order", [("labels", "logits"), ("logits", "labels")])
def test_a_stream_may_be_cut_anywhere_and_in_any_order(channel, size, order):
    arrays = {name: {"labels": LABELS, "logits": LOGITS}[name] for name in order}
    parts = streamed(size=size, options={"reduction": "REDUCTION_NONE"}, **arrays)
    head, data = score_stream(channel, [parts[0], ScorePart(data=b""), *parts[1:]])
    assert (head.head.losses.shape, head.head.losses.HasField("stream_offset")) == ([50], True)
    assert np.frombuffer(data.data).mean() == pytest.approx(LOSS) == head.head.loss


def test_a_head_may_come_in_fragments_and_hold_some_tensors_itself(channel):
    head, data = streamed(options={"labels": TYPED["labels"]}, logits=LOGITS)
    whole = head.head.SerializeToString()
    fragments = [ScorePart(head_fragment=whole[at : at + 9]) for at in range(0, len(whole), 9)]
    [reply] = score_stream(channel, [*fragments, ScorePart(head={}), data])
    assert reply.head.loss == pytest.approx(LOSS)


def test_ids_and_slices_may_be_written_out(channel):
    ids, folds = [f"row{row}" for row in range(50)], [row % 2 for row in range(50)]
    slices = [{"key": "fold", "value": {"values": {"integers": folds}}}]
    request = message_class("EvaluateRequest")(
        **TYPED, ids={"values": {"text": ids}}, slices=slices
    )
    evaluate = method(channel, "Evaluation/Evaluate")
    report = evaluate(request)
    assert report.worst.id.text == [ids[row] for row in report.worst.row]
    assert [(each.key, each.value.count) for each in report.slices] == [("0", 25), ("1", 25)]
    request.slices.add(key="fold", value={"values": {"integers": folds}})
    assert "twice" in refusal(evaluate, request)[1].detail


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"logits": RAW | {"dtype": "DTYPE_F64"}}, "logits has 1,400 bytes"),
        ({"logits": RAW | {"dtype": 0}}, "needs a dtype"),
        ({"logits": RAW | {"dtype": 99}}, "needs a dtype"),
        ({"logits": RAW | {"values": [1]}}, "both data and values"),
        ({"logits": RAW | {"shape": [-50, -7]}}, "impossible shape"),
        ({"logits": {"shape": [0, 2**62]}}, "impossible shape"),
        ({"logits": {"shape": [1] * 17, "values": [1]}}, "impossible shape"),
        ({"logits": {"shape": [2, 3], "values": [1]}}, "1 elements"),
        ({"logits": {"dtype": "DTYPE_F32", "stream_offset": 0}}, "Stream methods"),
        ({"logits": {"text": ["a"]}}, "not a number"),
        ({"labels": None}, "labels is required"),
        ({"classes": {"text": ["a"], "integers": [1]}}, "only one of"),
        ({"classes": {"mixed": [{}]}}, "classes"),
        ({"reduction": 9}, "reduction"),
        ({"epsilon": math.nan}, "epsilon"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(channel, change, cause):
    code, failure, trailers = refusal(method(channel, "Scoring/Score"), Request(**TYPED | change))
    assert (code, failure.code) == ("INVALID_ARGUMENT", "invalid_input")
    assert cause in failure.detail
    assert "grpc-retry-pushback-ms" not in trailers


def test_an_option_that_the_server_does_not_know_is_not_ignored(channel):
    score, field_99 = method(channel, "Scoring/Score"), b"\x98\x06\x01"
    assert "number 99" in refusal(score, Request(**TYPED).SerializeToString() + field_99)[1].detail
    assert "not a lossd.v1.ScoreRequest" in refusal(score, b"\xff\xff")[1].detail


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ([], "without a request"),
        ([DATA], "no head"),
        ([ScorePart(head_fragment=Request(**TYPED).SerializeToString())], "no head"),
        ([HEAD, HEAD, DATA], "Only data"),
        ([HEAD, ScorePart(), DATA], "one of head"),
        ([HEAD, ScorePart(data=DATA.data[:-1])], "ends too early"),
        ([HEAD, DATA, ScorePart(data=b"x")], "goes on"),
        ([ScorePart(head=TYPED), DATA], "goes on"),
        ([ScorePart(head={"logits": HEAD.head.logits}), DATA], "logits has the stream_offset 400"),
    ],
)
def test_a_broken_stream_is_refused_with_its_cause(channel, parts, cause):
    code, failure, _ = refusal(score_stream, channel, parts)
    assert (code, cause in failure.detail) == ("INVALID_ARGUMENT", True)


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_head_is_never_the_servers_fault(channel, damage):
    options = {"classes": {"text": list("abcdefg")}, "weights": {"given": {"values": [1] * 7}}}
    head = bytearray(streamed(options=options, labels=LABELS, logits=LOGITS)[0].SerializeToString())
    for position, byte in damage:
        head[position % len(head)] = byte
    call = method(channel, "Scoring/ScoreStream")(iter([bytes(head), DATA]))
    try:
        code = list(call) and call.code()
    except grpc.RpcError as error:
        code = error.code()
    assert code.name in ("OK", "INVALID_ARGUMENT", "NOT_FOUND", "RESOURCE_EXHAUSTED")


def test_each_request_of_a_batch_fails_alone(channel):
    requests = [TYPED | {"logits": RAW | {"dtype": 0}}, TYPED, {}]
    batch = message_class("ScoreBatchRequest")(requests=requests)
    first, second, third = method(channel, "Scoring/ScoreBatch")(batch).results
    assert first.error.code == third.error.code == "invalid_input"
    assert second.score.loss == pytest.approx(LOSS)


def test_an_error_has_its_code_its_row_and_the_request_id(channel, server):
    score, labels = method(channel, "Scoring/Score"), {"integers": [0] * 49 + [7]}
    request = Request(**TYPED | {"labels": labels})
    _, failure, trailers = refusal(score, request, metadata=[("x-request-id", "job-3")])
    assert (failure.row, trailers["x-request-id"]) == (49, "job-3")
    assert "id=job-3 door=grpc operation=score status=INVALID_ARGUMENT" in server.log
    code, failure, _ = refusal(score, Request(**TYPED, similarity="absent"))
    assert (code, failure.code, failure.HasField("row")) == ("NOT_FOUND", "not_found", False)


def test_a_page_from_another_site_is_refused(channel):
    score, metadata = method(channel, "Scoring/Score"), [("origin", "https://foreign.example")]
    assert refusal(score, Request(**TYPED), metadata=metadata)[0] == "PERMISSION_DENIED"


def test_health(channel):
    check = health_pb2_grpc.HealthStub(channel).Check
    for service in ("", "lossd.v1.Scoring"):
        reply = check(health_pb2.HealthCheckRequest(service=service))
        assert reply.status == reply.SERVING
    assert refusal(check, health_pb2.HealthCheckRequest(service="other"))[0] == "NOT_FOUND"
