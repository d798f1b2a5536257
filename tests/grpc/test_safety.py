"""The gRPC door under tight limits, behind tokens and TLS, and at its start and end."""

import signal
import subprocess
import sys
import threading
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

import lossd
from lossd.transports.grpc.contract import message_class
from tests.gate.test_pressure import assert_idle, eventually, figure
from tests.grpc.calls import ScorePart, channel_to, method, open_stream, refusal, streamed
from tests.http.wire import predictions
from tests.servers import Server

LOGITS, LABELS, LOSS = predictions(5000, 1000)
PARTS = streamed(labels=LABELS, logits=LOGITS)


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    """Room for one large upload, and for one more to wait."""
    limits = {"max_json_bytes": 100_000, "max_batch_requests": 3, "max_spool_bytes": "60MB"}
    directory = tmp_path_factory.mktemp("tight")
    with Server(directory, memory_bytes="120MiB", queue_length=1, stall_seconds=2, **limits) as one:
        yield one
        assert "Traceback" not in one.log


@pytest.fixture
def channel(tight):
    with channel_to(tight) as channel:
        yield channel
        assert_idle(tight)


def test_a_stalled_call_times_out(channel):
    with open_stream(channel, []) as (mute, _), open_stream(channel, PARTS[:9]) as (halfway, _):
        for call in (mute, halfway):
            code, failure, _ = refusal(list, call)
            assert (code, failure.code) == ("DEADLINE_EXCEEDED", "unavailable")


def test_a_client_that_never_reads_its_reply_is_dropped(tight, channel):
    parts = streamed(message_class("LogSoftmaxRequestPart"), logits=LOGITS)
    call = method(channel, "Scoring/LogSoftmaxStream")(iter(parts))
    next(call)
    assert figure(tight, "admitted_bytes") > 0
    assert_idle(tight)


@pytest.mark.parametrize("by_closing", [False, True])
def test_a_client_that_vanishes_frees_its_memory_and_its_spool(tight, by_closing):
    parts = streamed(logits=np.zeros((8500, 1000), np.float32), labels=np.zeros(8500, np.int16))
    with channel_to(tight) as channel, open_stream(channel, parts[:20]) as (call, _):
        eventually(lambda: figure(tight, "spooled_bytes") > 0)
        channel.close() if by_closing else call.cancel()
        assert_idle(tight)


def test_overload_queues_then_refuses_while_small_calls_go_on(tight, channel):
    with ExitStack() as stack:
        client = stack.enter_context(lossd.Client(tight.grpc_url))
        running, finish = stack.enter_context(open_stream(channel, PARTS[:9]))
        eventually(lambda: figure(tight, "running_requests", lane="large") == 1)
        waiting = method(channel, "Scoring/ScoreStream")(iter(PARTS))
        eventually(lambda: figure(tight, "queued_requests", lane="large") == 1)

        code, failure, trailers = refusal(list, method(channel, "Scoring/ScoreStream")(iter(PARTS)))
        assert (code, failure.code) == ("RESOURCE_EXHAUSTED", "unavailable")
        assert trailers["grpc-retry-pushback-ms"] == "1000"
        assert client.score(LOGITS[:9], LABELS[:9]).count == 9

        later = threading.Timer(0.3, finish, [PARTS[9:]])
        later.start()
        assert client.score(LOGITS, LABELS).loss == pytest.approx(LOSS)  # refused, then retried
        later.join()
        assert [part.head.loss for part in (*running, *waiting)] == pytest.approx([LOSS, LOSS])


def claim(**shapes):
    """The head of a stream of float32 tensors."""
    tensors, end = {}, 0
    for name, shape in shapes.items():
        tensors[name] = {"dtype": "DTYPE_F32", "shape": shape, "stream_offset": end}
        end += 4 * int(np.prod(shape))
    return [ScorePart(head=tensors), ScorePart(data=bytes(4))]


@pytest.mark.parametrize(
    ("parts", "limit"),
    [
        (claim(logits=[10**9, 1000], labels=[10**9]), "LOSSD_MAX_SPOOL_BYTES"),
        (claim(labels=[], logits=[10**11]), "LOSSD_MAX_CLASSES"),
        ([ScorePart(head_fragment=bytes(60_000))] * 2, "LOSSD_MAX_JSON_BYTES"),
    ],
)
def test_a_limit_is_enforced_before_the_rest_comes(channel, parts, limit):
    with open_stream(channel, parts) as (call, _):
        code, failure, trailers = refusal(list, call)
    assert (code, failure.code, limit in failure.detail) == (
        "RESOURCE_EXHAUSTED",
        "too_large",
        True,
    )
    assert "grpc-retry-pushback-ms" not in trailers


def test_the_limits_of_unary_calls(tight, channel, name):
    batch = method(channel, "Scoring/ScoreBatch")
    assert "LOSSD_MAX_BATCH_REQUESTS" in refusal(batch, b"\x0a\x00" * 2_000_000)[1].detail
    with pytest.raises(grpc.RpcError) as caught:
        batch(bytes(5 << 20))
    assert caught.value.code().name == "RESOURCE_EXHAUSTED"
    with pytest.raises(grpc.RpcError) as caught:
        batch(b"\x0a\x00" * 1000, compression=grpc.Compression.Gzip)
    assert caught.value.code().name == "UNIMPLEMENTED"
    with lossd.Client(tight.grpc_url) as client:
        client.similarities.ordinal(name, 2100, 0.5)
        request = message_class("EntryRequest")(name=name)
        assert (
            "GetMatrixStream" in refusal(method(channel, "Registry/GetMatrix"), request)[1].detail
        )
        assert client.similarities.matrix(name).shape == (2100, 2100)
        assert client.log_softmax(LOGITS[:50]).shape == (50, 1000)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    directory, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    pem = directory / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    tokens = {"token": "full-s3cret", "read_token": "read-s3cret"}
    with Server(directory, tls_cert=pem, tls_key=pem, log_level="debug", **tokens) as server:
        server.ca_file = str(directory / "ca.pem")
        yield server
        assert "s3cret" not in server.log


def test_tokens_over_tls(guarded, name):
    def client(token):
        return lossd.Client(guarded.grpc_url, token=token, ca_file=guarded.ca_file, retries=0)

    with client("full-s3cret") as owner, client("read-s3cret") as reader:
        owner.weights.put(name, np.ones(1000))
        assert reader.score(LOGITS, LABELS, weights=name).loss == pytest.approx(LOSS)
        for write in (
            lambda: reader.weights.put(name, [1, 2]),
            lambda: reader.weights.delete(name),
        ):
            with pytest.raises(lossd.Unauthorized, match="only read"):
                write()
    for token in (None, "wrong-s3cret"):
        with client(token) as stranger:
            for rows in (2, 5000):
                with pytest.raises(lossd.Unauthorized, match="TOKEN"):
                    stranger.score(LOGITS[:rows], LABELS[:rows])


def test_only_health_is_open(guarded):
    trust = grpc.ssl_channel_credentials((guarded.directory / "ca.pem").read_bytes())
    with grpc.secure_channel(guarded.grpc_url.removeprefix("grpcs://"), trust) as channel:
        assert (
            health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
        )
        reflect = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
        asked = [reflection_pb2.ServerReflectionRequest(list_services="")]
        assert refusal(list, reflect(iter(asked)))[0] == "UNAUTHENTICATED"
        [reply] = reflect(iter(asked), metadata=[("authorization", "Bearer read-s3cret")])
        assert "lossd.v1.Scoring" in [each.name for each in reply.list_services_response.service]


def test_an_unknown_authority_is_not_trusted(guarded, tmp_path):
    with (
        lossd.Client(guarded.grpc_url) as client,
        pytest.raises(lossd.Unavailable, match="CA_FILE"),
    ):
        client.weights.list()
    with pytest.raises(lossd.InvalidInput, match="Cannot read certificates"):
        lossd.Client(guarded.grpc_url, ca_file=str(tmp_path / "absent"))


def test_a_port_in_use_is_one_clear_line(server, tmp_path):
    port = server.grpc_url.rpartition(":")[2]
    command = [sys.executable, "-m", "lossd_service", "serve", "--port", "0", "--grpc-port", port]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    [line] = run.stderr.splitlines()
    assert (run.returncode, port in line, "--grpc-port" in line) == (3, True, True)


def test_sigterm_finishes_what_it_can_and_keeps_its_deadline(tmp_path):
    with (
        Server(tmp_path, drain_seconds=2) as server,
        channel_to(server) as channel,
        open_stream(channel, PARTS[:9]) as (finishing, finish),
        open_stream(channel, PARTS[:9]) as (stuck, _),
    ):
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        eventually(lambda: figure(server, "running_requests", lane="large") == 2)
        server.process.send_signal(signal.SIGTERM)
        assert [reply.status for reply in watch] == [health_pb2.HealthCheckResponse.NOT_SERVING]
        finish(PARTS[9:])
        assert [part.head.loss for part in finishing] == pytest.approx([LOSS])
        assert stuck.code().name == "UNAVAILABLE"
        assert server.process.wait(20) == 0
        assert "Traceback" not in server.log
