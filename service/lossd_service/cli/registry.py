"""`lossd similarities` and `lossd weights`: list, show and delete. `definitions` adds."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Typer

from lossd_service.cli import definitions, terminal
from lossd_service.cli.shared import AsJson, DataDir, Url, as_data, connect, print_json

if TYPE_CHECKING:
    from lossd import Entry

Reference = Annotated[str, Argument(metavar="REF", help="A name, or name@version.")]

_MOST_WEIGHTS = 50


def _commands(collection: Literal["similarities", "weights"], description: str) -> Typer:
    commands = Typer(no_args_is_help=True, help=description)
    commands.command("add")(getattr(definitions, f"add_{collection}"))

    @commands.command("list")
    def list_entries(url: Url = None, data_dir: DataDir = None, as_json: AsJson = False) -> None:
        """The latest version of every name."""
        with connect(url, data_dir) as client:
            entries = getattr(client, collection).list()
        rows = [(e.ref, e.kind, e.class_count, f"{e.created_at:%Y-%m-%d %H:%M}") for e in entries]
        if as_json:
            print_json([as_data(entry) for entry in entries])
        elif entries:
            terminal.show(terminal.table(("name", "kind", "classes", "stored (UTC)"), rows))
        else:
            terminal.say(f"There are no {collection} yet; see `lossd {collection} add --help`.")

    @commands.command()
    def show(
        reference: Reference, url: Url = None, data_dir: DataDir = None, as_json: AsJson = False
    ) -> None:
        """One entry, with all that defines it."""
        with connect(url, data_dir) as client:
            entry = getattr(client, collection).get(reference)
        if as_json:
            print_json(as_data(entry))
        else:
            terminal.show(_described(entry))

    @commands.command()
    def delete(reference: Reference, url: Url = None, data_dir: DataDir = None) -> None:
        """Delete name@version, or every version of a name."""
        with connect(url, data_dir) as client:
            getattr(client, collection).delete(reference)
        terminal.show(f"Deleted {reference}.")

    return commands


def _described(entry: "Entry") -> str:
    from lossd.errors import listing

    facts = {
        "classes": f"{entry.class_count:,}"
        + (f": {listing(entry.classes)}" if entry.classes else ""),
        **{k: listing(v) if isinstance(v, list) else v for k, v in entry.definition.items()},
        "versions": listing(entry.versions),
        "content hash": entry.content_hash,
    }
    text = terminal.table((entry.ref, ""), list(facts.items()))
    if entry.values is None:
        return text
    names = entry.classes or range(entry.class_count)
    weights = ["none" if value is None else f"{value:.6g}" for value in entry.values]
    rows = list(zip(names, weights, strict=True))[:_MOST_WEIGHTS]
    more = "\nand more; --json has all" if entry.class_count > _MOST_WEIGHTS else ""
    return f"{text}\n\n{terminal.table(('class', 'weight'), rows)}{more}"


similarities = _commands("similarities", "Store, list, show and delete similarities of classes.")
weights = _commands("weights", "Store, list, show and delete class weights.")


@similarities.command()
def matrix(reference: Reference, url: Url = None, data_dir: DataDir = None) -> None:
    """S[true class, other class] as JSON, which `add --matrix` reads."""
    with connect(url, data_dir) as client:
        entry = client.similarities.get(reference)
        values = client.similarities.matrix(entry.ref)
    print_json({"classes": entry.classes, "matrix": values.tolist()})
