"""Real Dask clusters on loopback, for tests and benchmarks."""

from contextlib import contextmanager

import distributed


@contextmanager
def local_cluster(workers):
    """A client of single-threaded worker processes, which are started again if they die."""
    with (
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            env={"LOSSD_DEVICE": "cpu"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client
