"""Coverage-guided fuzzing of the body readers, through to the operations. Needs atheris.

python -m tests.stress.fuzz -max_total_time=600 -rss_limit_mb=2048 -timeout=10
"""

import contextlib
import io
import json
import math
import sys
import tempfile
from pathlib import Path

import atheris

# numba cannot compile instrumented code.
COMPILED = [
    ".".join(path.with_suffix("").parts[1:])
    for path in Path("service").rglob("*.py")
    if "numba" in path.read_text() or "@loop" in path.read_text()
]

with atheris.instrument_imports(include=["lossd", "lossd_service"], exclude=COMPILED):
    from lossd import LossdError, wire
    from lossd_service.operations import HANDLERS, Operations
    from lossd_service.readers.json import JsonBody
    from lossd_service.readers.safetensors import TensorBody
    from lossd_service.readers.spool import Spool
    from lossd_service.settings import Settings

OPERATIONS = [operation for operation in HANDLERS if operation.has_body and operation.examples]
TEXTS = ["1", "0", "-1", "0.5", "true", "none", "nll", "near", "matrix", '["a","b"]', "[1,0]", "[]"]
SMALL = [0, 0, 1, 1, 2, 2, 2, 3, 17]


def plausible_body(data, operation):
    """Blind mutation seldom gets past a header whose offsets must add up, so this one does."""
    forms = list(operation.options.forms().values()) or [operation.options]
    model = data.PickValueInList(forms)
    header, end = {}, 0
    for _ in range(data.ConsumeIntInRange(0, 5)):
        prefix = f"{data.ConsumeIntInRange(0, 1)}." if operation.batch else ""
        name = prefix + data.PickValueInList([*model.arrays, "other"])
        dtype = data.PickValueInList(list(wire.DTYPES))
        shape = [data.PickValueInList(SMALL) for _ in range(data.ConsumeIntInRange(0, 3))]
        if data.ConsumeIntInRange(0, 40) == 1:
            shape.append(2 ** data.ConsumeIntInRange(0, 64))
        if name not in header:
            start, end = end, end + math.prod(shape) * wire.DTYPES[dtype].itemsize
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    header["__metadata__"] = {
        data.PickValueInList(list(model.model_fields)): data.PickValueInList(TEXTS)
        for _ in range(data.ConsumeIntInRange(0, 3))
    } | ({"kind": model.model_fields["kind"].default} if len(forms) > 1 else {})
    text, size = json.dumps(header).encode(), min(end, 1 << 16)
    return len(text).to_bytes(8, "little") + text + data.ConsumeBytes(size).ljust(size, b"\0")


def mutated(data, body):
    body = bytearray(body)
    for _ in range(max(0, data.ConsumeIntInRange(-4, 3))):
        at = data.ConsumeIntInRange(0, len(body))
        body[at : at + data.ConsumeIntInRange(0, 8)] = data.ConsumeBytes(
            data.ConsumeIntInRange(0, 8)
        )
    return bytes(body)


def exercise(operations, raw):
    data = atheris.FuzzedDataProvider(raw)
    operation, form = data.PickValueInList(OPERATIONS), data.ConsumeIntInRange(0, 9)
    declares_length = data.ConsumeBool()
    if form == 0:
        reader, body = TensorBody, data.ConsumeBytes(len(raw))
    elif form <= 2:
        example = json.dumps(data.PickValueInList(list(operation.examples.values()))).encode()
        reader, body = JsonBody, mutated(data, example) + b" " * 4096 * (form - 1)
    else:
        reader, body = TensorBody, mutated(data, plausible_body(data, operation))
    length = len(body) if declares_length else None
    spool = Spool(operations.quota)
    with contextlib.suppress(LossdError), contextlib.closing(spool):
        reading = reader(io.BytesIO(body), length, spool, operations.settings)
        if operation.batch:
            request = reading.calls(operation.options, {})
        else:
            address = dict.fromkeys(operation.address, "near")
            request = reading.call(operation.options, {}).at(**address)
        result = operations.call(operation, request, spool)
        assert '"NaN"' not in result.model_dump_json()


def main():
    with tempfile.TemporaryDirectory() as directory:
        operations = Operations(Settings(data_dir=directory, device="cpu", max_classes=10_000))
        operations.backend.warm_up()
        atheris.Setup(sys.argv, lambda raw: exercise(operations, raw))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
