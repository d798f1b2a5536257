import pytest

import lossd
from tests.grpc.calls import channel_to


@pytest.fixture(scope="module")
def channel(server):
    with channel_to(server) as channel:
        yield channel


@pytest.fixture(scope="module")
def remote(server):
    with lossd.Client(server.grpc_url, retries=0) as client:
        yield client
