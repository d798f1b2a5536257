import pytest
import torch

from lossd import Client
from lossd_service.engine import scores
from lossd_service.engine.kernels.definition import TorchKernel
from lossd_service.operations import Operations
from lossd_service.settings import Settings


@pytest.fixture(scope="session", params=["fused", "torch"])
def either_kernel(request):
    """An embedded client, once on each kernel."""
    kernel = TorchKernel(torch.device("cpu")) if request.param == "torch" else None
    with Client(transport=Operations(Settings(device="cpu"), temporary=True, kernel=kernel)) as c:
        yield c


@pytest.fixture
def block_rows(monkeypatch):
    """Sets the most rows in a block."""
    return lambda rows: monkeypatch.setattr(scores, "_BLOCK_ROWS", rows)


@pytest.fixture
def context(embedded):
    return embedded._transport.context()
