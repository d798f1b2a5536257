"""`lossd runs`. Rows are added by `lossd score FILE --run NAME`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option, Typer

from lossd_service.cli import terminal
from lossd_service.cli.shared import AsJson, DataDir, Url, as_data, connect, listed, print_json

if TYPE_CHECKING:
    from lossd import RunInfo

runs = Typer(no_args_is_help=True, help="Create, list, report on, export and delete runs.")

Name = Annotated[str, Argument(metavar="NAME", help="The run.")]


def _option(metavar: str, description: str, *flags: str) -> Any:
    return Option(*flags, metavar=metavar, help=description)


@runs.command()
def create(
    context: Context,
    name: Name,
    tags: Annotated[list[str] | None, _option("KEY=VALUE", "Repeatable.", "--tag")] = None,
    step: Annotated[int | None, _option("N", "The training step.")] = None,
    similarity: Annotated[str | None, _option("REF", "A stored similarity.")] = None,
    weights: Annotated[str | None, _option("REF", "Stored class weights.")] = None,
    classes: Annotated[str | None, _option("A,B,C", "The scores' classes, in order.")] = None,
    loss: Annotated[str | None, _option("NAME", "cross_entropy, nll or simloss.")] = None,
    top_k: Annotated[list[int] | None, _option("K", "A top-k accuracy. Repeatable.")] = None,
    bins: Annotated[int | None, _option("N", "Bins of confidence, for ece.")] = None,
    ignore_index: Annotated[
        int | None, _option("N", "The label of rows that do not count.")
    ] = None,
    label_smoothing: Annotated[float | None, _option("X", "As in torch.")] = None,
    epsilon: Annotated[float | None, _option("X", "Added inside the logarithm.")] = None,
    shift: Annotated[bool | None, Option("--shift", help="Score t against label t + 1.")] = None,
    keep_rows: Annotated[bool, Option(" /--no-keep-rows", help="Keep only the summary.")] = True,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Create a run, unless there is one with this name and these options."""
    from lossd import RunOptions

    options = {k: v for k, v in context.params.items() if k in RunOptions.model_fields and v != ()}
    options |= {"tags": _pairs("--tag", tags), "classes": classes and listed(classes)}
    with connect(url, data_dir, stores=True) as client:
        _show(client.runs.create(name, **options).info(), as_json)


@runs.command("list")
def list_runs(
    tags: Annotated[list[str] | None, _option("KEY=VALUE", "Only with this tag.", "--tag")] = None,
    since: Annotated[str | None, _option("TIME", "Created from, as 2027-01-31T09:00Z.")] = None,
    until: Annotated[str | None, _option("TIME", "Created before.")] = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Runs with their headline figures, in order of name."""
    from lossd.display import number

    with connect(url, data_dir) as client:
        found = client.runs.list(tags=_pairs("--tag", tags), since=since, until=until)
    if as_json:
        print_json([as_data(run) for run in found])
    elif found:
        header = "name", "step", "rows", "loss", "accuracy", "created (UTC)", "tags"
        rows = [
            (
                run.name,
                "" if run.step is None else run.step,
                *map(number, (run.count, run.loss, run.metrics.get("accuracy"))),
                f"{run.created_at:%Y-%m-%d %H:%M}",
                _spelled(run.tags),
            )
            for run in found
        ]
        terminal.show(terminal.table(header, rows))
    elif tags or since or until:
        terminal.say("No run matches.")
    else:
        terminal.say("There are no runs yet; try `lossd score FILE --run NAME`.")


@runs.command()
def show(name: Name, url: Url = None, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """A run's options, and how much it holds."""
    with connect(url, data_dir) as client:
        _show(client.runs.get(name).info(), as_json)


@runs.command()
def report(
    name: Name,
    by: Annotated[list[str] | None, _option("SLICE", "Also on each value. Repeatable.")] = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """The report on a run's rows so far."""
    with connect(url, data_dir) as client:
        found = client.runs.get(name).report(by)
    if as_json:
        print_json(as_data(found))
    else:
        terminal.show(str(found))


@runs.command()
def worst(
    name: Name,
    label: Annotated[str | None, _option("CLASS", "Only rows with this label.")] = None,
    prediction: Annotated[str | None, _option("CLASS", "Only rows predicted as this.")] = None,
    where: Annotated[list[str] | None, _option("SLICE=VALUE", "Only these. Repeatable.")] = None,
    mistakes: Annotated[bool, Option("--mistakes", help="Only wrong predictions.")] = False,
    limit: Annotated[int, _option("N", "The most rows.")] = 20,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """The rows with the highest losses."""
    from lossd.display import number

    among: dict[str, Any] = {
        "label": label,
        "prediction": prediction,
        "where": _pairs("--where", where),
    }
    with connect(url, data_dir) as client:
        rows = client.runs.get(name).worst(**among, mistakes=mistakes, limit=limit)
    if as_json:
        print_json(as_data(rows))
        return
    cells = [
        (
            r.row,
            "" if r.id is None else r.id,
            r.label,
            r.prediction,
            *map(number, (r.confidence, r.loss)),
        )
        for r in rows
    ]
    terminal.show(terminal.table(("row", "id", "label", "prediction", "confidence", "loss"), cells))


@runs.command()
def export(
    name: Name,
    file: Annotated[Path, Argument(metavar="FILE", help="Ends in .parquet or .csv.")],
    url: Url = None,
    data_dir: DataDir = None,
) -> None:
    """Write a run's rows to a file."""
    with connect(url, data_dir) as client:
        count = client.runs.get(name).export(file)
    terminal.show(f"Wrote {count:,} rows to {file}.")


@runs.command()
def delete(name: Name, url: Url = None, data_dir: DataDir = None) -> None:
    """Delete a run with its rows."""
    with connect(url, data_dir) as client:
        client.runs.delete(name)
    terminal.show(f"Deleted {name}.")


def _pairs(flag: str, texts: list[str] | None) -> dict[str, str]:
    from lossd.errors import InvalidInput, brief

    pairs: dict[str, str] = {}
    for text in texts or ():
        key, equals, value = text.partition("=")
        if not equals or key in pairs:
            raise InvalidInput(f"{flag} takes KEY=VALUE, each key once; found {brief(text)}.")
        pairs[key] = value
    return pairs


def _spelled(tags: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in tags.items())


def _show(run: "RunInfo", as_json: bool) -> None:
    from lossd.errors import listing

    if as_json:
        print_json(as_data(run))
        return
    options = run.options.model_dump(exclude_defaults=True, exclude={"tags", "classes"})
    facts = {
        "rows": f"{run.count:,} in {run.batches:,} batches, and {run.repeats:,} repeats",
        "classes": listing(run.classes) if run.classes else run.class_count,
        "slices": listing(run.slices) or None,
        "tags": _spelled(run.tags) or None,
        **options,
        "created (UTC)": f"{run.created_at:%Y-%m-%d %H:%M:%S}",
        "updated (UTC)": f"{run.updated_at:%Y-%m-%d %H:%M:%S}",
    }
    terminal.show(terminal.table((run.name, ""), [f for f in facts.items() if f[1] is not None]))
