import os
import uuid
from pathlib import Path

import httpx
import pytest
from hypothesis import HealthCheck, settings

import lossd
import lossd_service
from tests.postgres import Postgres
from tests.servers import Server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

_OF_THE_STORE = ("tests/store/", "tests/operations/runs/", "tests/operations/test_registry.py")


def pytest_generate_tests(metafunc):
    """The store's tests get their `client` or `embedded` on PostgreSQL too."""
    wanted = metafunc.fixturenames
    both = metafunc.definition.nodeid.startswith(_OF_THE_STORE) and "server" not in wanted
    if "client" in wanted:
        doors = ["embedded", "http", "grpc", *["postgres"] * (both and "embedded" not in wanted)]
        metafunc.parametrize("client", doors, indirect=True)
    elif "embedded" in wanted and both:
        metafunc.parametrize("embedded", ["sqlite", "postgres"], indirect=True)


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
def postgres():
    """One PostgreSQL server, shared by the tests that do not stop it."""
    if Postgres.programs() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    with Postgres() as postgres:
        yield postgres


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """The settings of an empty store, once on each database."""
    if request.param == "sqlite":
        return {"data_dir": tmp_path / "store"}
    url = request.getfixturevalue("postgres").new_database()
    return {"data_dir": tmp_path / "store", "database_url": url}


@pytest.fixture(scope="session")
def on_sqlite():
    with lossd_service.embedded(device="cpu") as client:
        yield client


@pytest.fixture(scope="session")
def on_postgres(postgres):
    with lossd_service.embedded(device="cpu", database_url=postgres.new_database()) as client:
        yield client


@pytest.fixture(scope="session")
def embedded(request):
    return request.getfixturevalue(f"on_{getattr(request, 'param', 'sqlite')}")


@pytest.fixture(scope="session")
def client(request):
    """The client, once through each door."""
    if request.param in ("embedded", "postgres"):
        yield request.getfixturevalue("on_postgres" if request.param == "postgres" else "on_sqlite")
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
