"""Scoring files where they lie, on the workers of a Dask cluster."""

from importlib.util import find_spec

from lossd.errors import InvalidInput

if find_spec("distributed") is None:
    raise InvalidInput(
        "Scoring on a cluster needs the dask extra. Install it with `pip install '.[dask]'`, here "
        "and on the scheduler and the workers."
    )

from lossd_service.cluster.driver import evaluate_files

__all__ = ["evaluate_files"]
