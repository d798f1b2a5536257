import json

import pytest

import lossd_service
from lossd import Client
from tests.comparing import two_models


@pytest.fixture(params=["in process", "on a server"])
def compare(request, lossd, tmp_path, name):
    """`lossd compare` of a good run and a worse one."""
    if request.param == "in process":
        client, where = lossd_service.embedded(tmp_path / "lossd-data", device="cpu"), ()
    else:
        url = request.getfixturevalue("server").url
        client, where = Client(url), ("--url", url)
    with client:
        for suffix, model in zip("ab", two_models(), strict=True):
            client.runs.create(name + suffix).add(model.logits, model.labels, ids=model.ids)
    return lambda pair, *options: lossd("compare", *(name + s for s in pair), *options, *where)


def test_compare(compare):
    done = compare("ab")
    assert (done.status, done.err) == (0, "")
    assert "400 rows paired by id" in done.out
    assert compare("ba", "--no-worse", "cross_entropy", "--require", "accuracy>0.5").status == 0
    assert compare("ab", "--no-worse", "accuracy", "--margin", "0.3").status == 0

    done = compare(
        "ab", "--json", "--limit", "1", "--no-worse", "brier", "--require", "accuracy>=1"
    )
    assert done.status == 1
    assert len(json.loads(done.out)["broken"]["id"]) == 1
    assert "brier is worse" in done.err
    assert "but must be >= 1" in done.err

    for pair, *options in (("ab", "--no-worse", "acuracy"), ("ab", "--margin", "1"), ("ax",)):
        assert compare(pair, *options).status == 2


def test_score_with_gates(lossd, examples):
    file = examples / "predictions.csv"
    assert lossd("score", file, "--require", "accuracy>=0.1", "--require", "loss<9").status == 0

    done = lossd("score", file, "--json", "--require", "accuracy>=0.999")
    assert done.status == 1
    assert f"accuracy is {json.loads(done.out)['metrics']['accuracy']:.6g}" in done.err

    assert lossd("score", file, "--require", "acuracy>=0.1").status == 2
    done = lossd("score", "absent.csv", "--require", "accuracy")
    assert done.status == 2
    assert "not a condition" in done.err
