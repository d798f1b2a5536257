import uuid
from pathlib import Path

import httpx
import pytest
from hypothesis import HealthCheck, settings

import lossd
import lossd_service
from tests.servers import Server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server with default settings, shared by all tests."""
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="session")
def http(server):
    """Plain HTTP to the shared server."""
    with httpx.Client(base_url=server.url, timeout=60) as http:
        yield http


@pytest.fixture(scope="session")
def embedded():
    with lossd_service.embedded(device="cpu") as client:
        yield client


@pytest.fixture(scope="session", params=["embedded", "http", "grpc"])
def client(request):
    """The client, once through each door."""
    if request.param == "embedded":
        yield request.getfixturevalue("embedded")
        return
    server = request.getfixturevalue("server")
    with lossd.Client(server.url if request.param == "http" else server.grpc_url) as client:
        yield client


@pytest.fixture
def name():
    """A name that no other test uses."""
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def shared():
    """Reference cases and real predictions, which are kept beside the checkout."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("../shared is absent")
    return directory
