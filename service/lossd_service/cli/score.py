"""`lossd score`"""

import glob
from functools import partial
from os.path import lexists
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from lossd_service.cli import cluster, page, terminal
from lossd_service.cli.gates import Require, enforce
from lossd_service.cli.shared import AsJson, DataDir, Url, as_data, connect, listed, print_json

_LISTS = "label_columns", "score_columns", "classes", "similarities", "sweep_r", "sweep_lower_bound"


def _text(metavar: str, description: str, *flags: str) -> Any:
    return Option(*flags, metavar=metavar, help=description)


def score(
    context: Context,
    files: Annotated[
        list[str],
        Argument(metavar="FILE...", help="npy, npz, safetensors, CSV, TSV, JSON(L) or Parquet."),
    ],
    labels: Annotated[
        list[str] | None, _text("FILE", "The labels, if they lie apart: one for each FILE.")
    ] = None,
    label_column: Annotated[str | None, _text("NAME", "The column of true classes.")] = None,
    label_columns: Annotated[
        str | None, _text("A,B,C", "One-hot outcomes, in the order of --score-columns.")
    ] = None,
    score_columns: Annotated[
        str | None, _text("A,B,C", "The scores. Also 'logit_*', or first..last.")
    ] = None,
    classes: Annotated[str | None, _text("A,B,C", "The scores' classes, in order.")] = None,
    input: Annotated[str | None, _text("KIND", "logits, log_probs or probs.")] = None,
    id_column: Annotated[str | None, _text("NAME", "Names the rows in the report.")] = None,
    slice_columns: Annotated[
        list[str] | None, _text("NAME", "Report on each value of a column. Repeatable.", "--slice")
    ] = None,
    weight_column: Annotated[str | None, _text("NAME", "Each row's weight.")] = None,
    similarity: Annotated[str | None, _text("REF", "A stored similarity.")] = None,
    ordinal: Annotated[
        float | None, _text("R", "The similarity R^|i-j|, in the order of the scores.")
    ] = None,
    similarities: Annotated[str | None, _text("A,B,C", "A SimLoss for each of these.")] = None,
    sweep_r: Annotated[str | None, _text("X,Y,Z", "A SimLoss for each r.")] = None,
    sweep_lower_bound: Annotated[str | None, _text("X,Y,Z", "The same for lower bounds.")] = None,
    weights: Annotated[str | None, _text("REF", "Stored class weights.")] = None,
    loss: Annotated[str | None, _text("NAME", "cross_entropy, nll or simloss.")] = None,
    top_k: Annotated[list[int] | None, _text("K", "A top-k accuracy. Repeatable.")] = None,
    bins: Annotated[int | None, _text("N", "Bins of confidence, for ece.")] = None,
    auroc: Annotated[bool | None, Option("--auroc", help="Also above two classes.")] = None,
    temperature: Annotated[
        bool | None, Option("--temperature", help="Also fit the best temperature.")
    ] = None,
    ignore_index: Annotated[int | None, _text("N", "The label of rows that do not count.")] = None,
    label_smoothing: Annotated[float | None, _text("X", "As in torch.")] = None,
    epsilon: Annotated[float | None, _text("X", "Added inside the logarithm.")] = None,
    class_axis: Annotated[int | None, _text("N", "For arrays of more than two axes.")] = None,
    shift: Annotated[bool | None, Option("--shift", help="Score t against label t + 1.")] = None,
    check_input: Annotated[
        bool | None, Option(" /--no-check-input", help="Accept scores that belie their kind.")
    ] = None,
    run: Annotated[
        str | None, _text("NAME", "Add the files to this run, and report on all of it.")
    ] = None,
    dask: Annotated[
        str | None, _text("ADDRESS", "Score on this Dask cluster, whose workers open the files.")
    ] = None,
    html: Annotated[
        Path | None, _text("PAGE", "Also write the report as a page that stands alone.")
    ] = None,
    require: Require = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Report on files of predictions, as one job.

    Columns and the kind of scores are found from the first file. The report says what was read
    as what; where there are two readings, an error names the option that settles it.
    """
    from lossd.files import FileBytes
    from lossd.gates import Gates
    from lossd.models.files import FileOptions

    given = {k: v for k, v in context.params.items() if v is not None and v != ()}
    options = {k: listed(v) if k in _LISTS else v for k, v in given.items()}
    options = {name: value for name, value in options.items() if name in FileOptions.model_fields}
    FileOptions.parse(options)  # a mistake shows before torch has loaded
    gates = Gates(require or ())
    title = run or files
    if html is not None:
        page.check_destination(html)
        options |= page.options_for(run)
    if dask is None:
        files, labels = _expanded(files), _expanded(labels or [])
        total = FileBytes(files + labels).size
    with connect(url, data_dir, stores=run is not None and dask is None) as client:
        if dask is not None:
            report = cluster.score(dask, files, labels or None, client, run, options)
        else:
            evaluate = client.evaluate_file if run is None else partial(client.runs.add_files, run)
            with terminal.progress("Uploading" if url else "Reading", total) as advance:
                report = evaluate(files, labels or None, progress=advance, **options)
        if html is not None:
            page.write(html, report if run is None else page.of_run(client, run, report), title)
    if as_json:
        print_json(as_data(report))
    else:
        terminal.show(str(report))
    enforce(gates.failures(report))


def _expanded(names: list[str]) -> list[str]:
    """A pattern that no shell has expanded stands for its files, in order of name."""
    # Path.exists would raise for a file in a directory that may not be read.
    found = ([] if lexists(name) else sorted(glob.glob(name)) for name in names)  # noqa: PTH207
    return [path for name, paths in zip(names, found, strict=True) for path in paths or [name]]
