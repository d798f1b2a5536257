import socket

import httpx
import pytest
import trustme

from lossd_service import probe
from tests.servers import Server


def test_a_ready_server_passes_and_a_dead_one_fails(tmp_path, monkeypatch):
    pem = tmp_path / "server.pem"
    trustme.CA().issue_cert("lossd.test").private_key_and_cert_chain_pem.write_to_path(pem)
    settings = {"host": "0.0.0.0", "tls_cert": pem, "tls_key": pem, "allowed_hosts": "lossd.test"}
    with Server(tmp_path, **settings) as server:
        for name, value in {**settings, "port": httpx.URL(server.url).port}.items():
            monkeypatch.setenv(f"LOSSD_{name.upper()}", str(value))
        probe.main()
    with pytest.raises(SystemExit, match="not ready"):
        probe.main()


def test_plain_http_passes_with_no_regard_to_a_proxy(server, monkeypatch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{refusing.getsockname()[1]}")
        monkeypatch.delenv("NO_PROXY", raising=False)
        monkeypatch.delenv("no_proxy", raising=False)
        monkeypatch.setenv("LOSSD_PORT", str(httpx.URL(server.url).port))
        assert probe.main() is None
