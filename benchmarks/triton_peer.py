"""NVIDIA Triton serving `F.cross_entropy`, and its own client. Runs in Triton's environment.

python -m benchmarks.triton_peer serve|call HTTP_PORT GRPC_PORT
"""

import functools
import sys


def serve(http_port: int, grpc_port: int) -> None:
    import numpy as np
    import torch
    from pytriton.model_config import ModelConfig, Tensor
    from pytriton.triton import Triton, TritonConfig

    def infer(requests):
        def loss(request):
            logits, labels = (torch.from_numpy(request[name]) for name in ("logits", "labels"))
            return torch.nn.functional.cross_entropy(logits, labels).reshape(1).numpy()

        return [{"loss": loss(request)} for request in requests]

    config = TritonConfig(
        http_address="127.0.0.1",
        http_port=http_port,
        grpc_address="127.0.0.1",
        grpc_port=grpc_port,
        allow_metrics=False,
    )
    with Triton(config=config) as triton:
        triton.bind(
            model_name="loss",
            infer_func=infer,
            inputs=[
                Tensor(name="logits", dtype=np.float32, shape=(-1, -1)),
                Tensor(name="labels", dtype=np.int64, shape=(-1,)),
            ],
            outputs=[Tensor(name="loss", dtype=np.float32, shape=(1,))],
            config=ModelConfig(batching=False),
        )
        triton.run()
        print("ready", flush=True)
        sys.stdin.read()


def call(http_port: int, grpc_port: int) -> None:
    """For each line `DOOR FILE`, scores that npz file with binary tensors, and prints the loss."""
    import numpy as np
    from tritonclient import grpc, http

    doors = {
        "http": (http, http.InferenceServerClient(f"127.0.0.1:{http_port}")),
        "grpc": (grpc, grpc.InferenceServerClient(f"127.0.0.1:{grpc_port}")),
    }
    load = functools.cache(lambda path: dict(np.load(path)))
    for line in sys.stdin:
        door, path = line.strip().split(" ", 1)
        library, client = doors[door]
        inputs = []
        for (name, array), dtype in zip(load(path).items(), ("FP32", "INT64"), strict=True):
            inputs.append(library.InferInput(name, list(array.shape), dtype))
            inputs[-1].set_data_from_numpy(array)
        print(client.infer("loss", inputs).as_numpy("loss")[0], flush=True)


if __name__ == "__main__":
    {"serve": serve, "call": call}[sys.argv[1]](*map(int, sys.argv[2:]))
