"""What can be known of the GPU path without a GPU.

Meta tensors have a device but no values, so any step that would wait for the device fails on them.
"""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import lossd_service
from lossd import InvalidInput, Unavailable
from lossd.api.registry import SIMILARITIES
from lossd.calls import make_call
from lossd.tensors import BFLOAT16, DeviceTensor
from lossd_service.engine.backend import choose_kernel
from lossd_service.engine.definitions import build_similarity
from lossd_service.engine.kernels.definition import TorchKernel
from lossd_service.engine.kernels.rows import Question
from lossd_service.engine.similarities import Reordered, Tabulated
from tests import oracle

META = torch.device("meta")


class OneDevice(TorchDispatchMode):
    """Fails on any operation that mixes devices, and notes the dtypes that are copied across."""

    def __init__(self):
        super().__init__()
        self.copied = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        assert len({tensor.device for tensor in tensors if tensor.ndim}) <= 1, operation
        result = operation(*args, **(kwargs or {}))
        if operation is torch.ops.aten._to_copy.default and result.device != args[0].device:
            self.copied.append(result.dtype)
        return result


def similarity_on_device(kind):
    arguments, _ = oracle.random_similarity(np.random.default_rng(0), kind, list("abcde"))
    call = make_call(SIMILARITIES.put.options, {"kind": kind.removeprefix("from_"), **arguments})
    array = next((tensor.whole() for tensor in call.tensors.values()), None)
    return build_similarity(call.options, array, META)


def test_the_watch_sees_a_stray_tensor():
    with pytest.raises(AssertionError), OneDevice():
        torch.ones(3, device=META)[torch.tensor([0])]


@pytest.mark.parametrize("kind", oracle.SIMILARITY_KINDS)
@pytest.mark.parametrize("linear", [False, True])
def test_similarities_stay_on_the_device(kind, linear):
    scores, labels = np.zeros((4, 5), np.float32), np.zeros(4, np.int64)
    with OneDevice():
        plain = similarity_on_device(kind)
        for similarity in (plain, Tabulated(plain), Reordered(plain, np.arange(5))):
            question = Question(linear=linear, similarity=similarity)
            fields = TorchKernel(META).launch(scores, labels, question, None)
            assert similarity.matrix().device == fields["log_mass"].device == META


@pytest.mark.parametrize(
    ("dtype", "on_the_bus"),
    [(BFLOAT16, torch.bfloat16), (np.float16, torch.float16), (np.float32, torch.float32)],
)
@pytest.mark.parametrize("spread", [None, np.ones(5), np.ones((4, 5))])
def test_scores_cross_in_their_own_dtype_and_nothing_waits(dtype, on_the_bus, spread):
    scores, labels = np.zeros((4, 5), dtype), np.zeros(4, np.int64)
    with OneDevice() as watch:
        question = Question(linear=False, epsilon=1e-8)
        fields = TorchKernel(META).launch(scores, labels, question, spread)
    assert on_the_bus in watch.copied
    assert {(field.device, len(field)) for field in fields.values()} == {(META, 4)}


def test_scores_on_the_device_never_visit_the_host():
    on_device = torch.empty(2, 5, 3, dtype=torch.bfloat16, device=META, requires_grad=True)
    with OneDevice() as watch:
        tensor = DeviceTensor(on_device).move_last(1)
        block = tensor.reserve(5, 25)().reshape(4, 5)
        fields = TorchKernel(META).launch(block, np.zeros(4, np.int64), Question(False), None)
    assert (tensor.shape, tensor.dtype, block.device) == ((2, 3, 5), BFLOAT16, META)
    assert watch.copied == [torch.int64]  # the labels
    assert not fields["log_sum"].requires_grad


@pytest.fixture
def gpus(monkeypatch):
    def pretend(count):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.version, "cuda", "13.0")

    return pretend


@pytest.mark.parametrize(
    ("count", "asked", "chosen"),
    [
        (0, "auto", "cpu"),
        (2, "cpu", "cpu"),
        (2, "auto", "cuda:0"),
        (2, "cuda", "cuda:0"),
        (2, "cuda:1", "cuda:1"),
    ],
)
def test_choosing_a_device(gpus, count, asked, chosen):
    gpus(count)
    assert str(choose_kernel(asked).device) == chosen


@pytest.mark.parametrize(("count", "asked"), [(0, "cuda"), (2, "cuda:2")])
def test_a_missing_gpu_is_an_error_at_start(gpus, count, asked):
    gpus(count)
    with pytest.raises(Unavailable, match=f"{asked} is not available: torch finds {count}"):
        lossd_service.embedded(device=asked)


def test_a_torch_without_cuda_is_named_as_the_cause(gpus, monkeypatch):
    gpus(0)
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(Unavailable, match="built without CUDA"):
        choose_kernel("cuda")


@pytest.mark.parametrize("asked", ["gpu", "cuda:", "cuda:-1", "mps", ""])
def test_an_unknown_device(asked):
    with pytest.raises(InvalidInput, match="auto, cpu, cuda or cuda:N"):
        choose_kernel(asked)
