import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lossd_service
from lossd_service.operations.cache import Cache
from tests import oracle


def test_what_was_used_longest_ago_is_dropped():
    cache, loaded = Cache(30), []

    def use(key, nbytes=10):
        cache.get(key, lambda: loaded.append(key) or np.zeros(nbytes, np.uint8))

    for key in "abcadab":
        use(key)
    assert (loaded, cache.nbytes) == (list("abcdb"), 30)
    use("too big", 31)
    use("a")
    assert (loaded[5:], cache.nbytes) == (["too big"], 30)


def test_callers_that_miss_together_share_one_load():
    cache, together = Cache(100), threading.Barrier(8)

    def load():
        time.sleep(0.05)
        return np.ones(1)

    def use(_):
        together.wait()
        return cache.get("key", load)

    with ThreadPoolExecutor(8) as pool:
        first, *others = pool.map(use, range(8))
    assert all(other is first for other in others)
    assert cache.nbytes == 8


def test_a_failed_load_fails_only_its_own_caller():
    cache, waiting = Cache(100), []

    def fail():
        waiting.append(pool.submit(cache.get, "key", lambda: np.ones(1)))
        raise KeyError

    with ThreadPoolExecutor(1) as pool, pytest.raises(KeyError):
        cache.get("key", fail)
    assert waiting[0].result() == 1


@pytest.mark.parametrize("capacity", [0, 200_000])
def test_entries_in_use_stay_within_the_bound(capacity):
    logits, labels = np.random.default_rng(0).normal(size=(5, 100)), range(5)
    with lossd_service.embedded(device="cpu", cache_bytes=capacity) as client:
        cache = client._transport.catalogue.cache
        for step in [*range(5), *range(5)]:
            client.similarities.ordinal(f"s{step}", 100, step / 5)  # 80 kB as a table
            found = client.score(logits, labels, similarity=f"s{step}")
            matrix = oracle.ordinal(100, step / 5)
            oracle.assert_matches(found, oracle.score(logits, labels, matrix=matrix))
            assert capacity * 0.4 <= cache.nbytes <= capacity
