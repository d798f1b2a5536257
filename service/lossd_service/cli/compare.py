"""`lossd compare`"""

from typing import Annotated

from typer import Argument, Option

from lossd_service.cli import terminal
from lossd_service.cli.gates import Require, enforce
from lossd_service.cli.shared import AsJson, DataDir, Url, as_data, connect, print_json


def compare(
    baseline: Annotated[str, Argument(help="The run to measure against.")],
    candidate: Annotated[str, Argument(help="The run to judge.")],
    require: Require = None,
    no_worse: Annotated[
        list[str] | None,
        Option(metavar="METRIC", help="Exit 1 if its whole interval is worse. Repeatable."),
    ] = None,
    margin: Annotated[
        float | None,
        Option(metavar="M", help="--no-worse must rule out being worse by more than this."),
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Of the bootstrap.")] = None,
    limit: Annotated[int | None, Option(metavar="N", help="Rows in each table of --json.")] = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Say how a candidate run differs from a baseline, and how sure that is.

    Differences are the candidate's value less the baseline's. --require is about the candidate.
    """
    from lossd.gates import Gates

    gates = Gates(require or (), no_worse or (), margin)
    with connect(url, data_dir) as client:
        comparison = client.runs.compare(baseline, candidate, seed=seed, limit=limit)
    if as_json:
        print_json(as_data(comparison))
    else:
        terminal.show(str(comparison))
    enforce(gates.failures(comparison))
