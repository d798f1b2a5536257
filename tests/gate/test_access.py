import stat
import subprocess
import sys

import httpx
import pytest
import trustme

import lossd
from lossd_service.errors import Forbidden
from lossd_service.gate.access import Access
from lossd_service.settings import Settings
from tests.http.wire import predictions
from tests.servers import Server

FULL, READ_ONLY = "full-s3cret", "read-s3cret"


@pytest.fixture(scope="module")
def ca_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tls")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1", "localhost")
    certificate.cert_chain_pems[0].write_to_path(directory / "cert.pem")
    certificate.private_key_pem.write_to_path(directory / "key.pem")
    return directory / "ca.pem"


@pytest.fixture(scope="module")
def guarded(ca_file):
    folder = ca_file.parent
    tls = {"tls_cert": folder / "cert.pem", "tls_key": folder / "key.pem"}
    with Server(folder, token=FULL, read_token=READ_ONLY, log_level="debug", **tls) as server:
        yield server


@pytest.fixture
def url(guarded, ca_file, monkeypatch):
    monkeypatch.setenv("LOSSD_CA_FILE", str(ca_file))
    return guarded.url


def test_large_uploads_and_downloads_over_tls(url):
    logits, labels, loss = predictions(5000, 1000)
    with lossd.Client(url, token=FULL, retries=0) as client:
        for _ in range(2):
            assert client.score(logits, labels).loss == pytest.approx(loss)
            with pytest.raises(lossd.InvalidInput, match="row 0"):
                client.score(logits, labels + 1000)
        log_probs = client.log_softmax(logits)
        assert client.score(log_probs, labels, loss="nll").loss == pytest.approx(loss)


def test_an_unknown_authority_is_not_trusted(url, monkeypatch):
    monkeypatch.delenv("LOSSD_CA_FILE")
    with lossd.Client(url, token=FULL, retries=0) as client, pytest.raises(lossd.Unavailable):
        client.weights.list()


@pytest.mark.parametrize("token", [None, "wrong", FULL[:-1], FULL + "x"])
def test_a_missing_or_wrong_token_is_refused(url, token):
    with lossd.Client(url, token=token) as client, pytest.raises(lossd.Unauthorized, match="TOKEN"):
        client.score(*predictions(3000, 1000)[:2])


def test_the_read_only_token_scores_and_reads_but_changes_nothing(url, name, monkeypatch):
    monkeypatch.setenv("LOSSD_TOKEN", FULL)
    with lossd.Client(url) as owner, lossd.Client(url, token=READ_ONLY) as reader:
        owner.weights.put(name, [1, 2])
        assert reader.score([[0, -1]], [1], weights=name).weight_sum == 2
        with pytest.raises(lossd.Unauthorized, match="only read"):
            reader.weights.put(name, [3, 4])
        with pytest.raises(lossd.Unauthorized, match="only read"):
            reader.weights.delete(name)
        assert reader.weights.get(name).values == [1, 2]


def test_only_the_probes_are_open_and_no_token_reaches_the_log(guarded):
    with httpx.Client(base_url=guarded.url, verify=False) as http:
        for path in ("/healthz", "/readyz"):
            assert http.get(path).status_code == 200
        for path in ("/metrics", "/openapi.json", "/v1/weights", "/healthz/", "/nowhere"):
            response = http.get(path, params={"token": FULL})
            assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
        assert http.get(f"/{FULL}", headers={"authorization": f"bearer {FULL}"}).status_code == 404
        http.get("/healthz")
    assert "status=404" in guarded.log
    assert "s3cret" not in guarded.log


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:8400"}, 200),
        ({"host": "[::1]:8400"}, 200),
        ({"host": "LOCALHOST"}, 200),
        ({"host": "localhost:8400", "origin": "http://localhost:8400"}, 200),
        ({"host": "foreign.example"}, 403),
        ({"host": "127.0.0.1.foreign.example"}, 403),
        ({"host": "foreign.example@localhost"}, 403),
        ({"host": "localhost/.foreign.example"}, 403),
        ({"host": "[::1"}, 403),
        ({"origin": "http://foreign.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "localhost:8400", "origin": "http://localhost:3000"}, 403),
    ],
)
def test_host_and_origin(http, headers, status):
    assert http.get("/v1/weights", headers=headers).status_code == status


def test_beyond_loopback_a_private_token_is_made_and_kept(tmp_path, caplog):
    caplog.set_level("INFO")
    settings = Settings(host="0.0.0.0", data_dir=tmp_path)
    access, file = Access(settings), tmp_path / "token"
    token = file.read_text().strip()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert str(file) in caplog.text
    assert token not in caplog.text
    with pytest.raises(lossd.Unauthorized):
        access.check_token(None, writes=False)
    Access(settings).check_token(f"Bearer {token}", writes=True)
    access.check_site("lossd:8400", None)


def test_a_read_only_token_alone_does_not_leave_writing_open(tmp_path):
    access = Access(Settings(read_token=READ_ONLY, data_dir=tmp_path))
    with pytest.raises(lossd.Unauthorized):
        access.check_token(None, writes=True)


def test_allowed_hosts(tmp_path, monkeypatch):
    monkeypatch.setenv("LOSSD_ALLOWED_HOSTS", "Loss.example, other.example")
    access = Access(Settings(host="0.0.0.0", data_dir=tmp_path))
    access.check_site("loss.example:443", None)
    access.check_site("127.0.0.1:8400", "https://loss.example")  # behind a proxy
    with pytest.raises(Forbidden):
        access.check_site("third.example", None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--tls-cert", "cert.pem"], "LOSSD_TLS_KEY"),
        (["--tls-cert", "cert.pem", "--tls-key", "key.pem"], "Cannot use the certificate"),
        (["--port", "70000"], "LOSSD_PORT"),
    ],
)
def test_bad_settings_stop_the_start_with_one_line(tmp_path, options, cause):
    command = [sys.executable, "-m", "lossd_service", "serve", *options]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    [line] = result.stderr.splitlines()
    assert cause in line
