import pytest


@pytest.fixture
def run(client, name):
    return client.runs.create(name)
