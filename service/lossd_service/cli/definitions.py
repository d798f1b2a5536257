"""`lossd similarities add` and `lossd weights add`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from lossd_service.cli import terminal
from lossd_service.cli.shared import AsJson, DataDir, Url, as_data, connect, listed, print_json

if TYPE_CHECKING:
    from lossd import Entry
    from lossd_service.readers.files.defined import Defined
    from lossd_service.readers.files.entries import EntryFile


def _file(description: str) -> Any:
    return Option(metavar="FILE", help=description)


Name = Annotated[str, Argument(help="Storing under a name again makes its next version.")]
Classes = Annotated[
    str | None,
    Option(metavar="A,B,C|FILE|N", help="The classes in order, a file of them, or their number."),
]
ClassColumn = Annotated[str | None, Option(metavar="NAME", help="The file's column of classes.")]
Column = Annotated[str | None, Option(metavar="NAME", help="The file's column of values.")]


def add_similarities(
    name: Name,
    ordinal: Annotated[float | None, Option(metavar="R", help="R^|i-j|; needs --classes.")] = None,
    matrix: Annotated[str | None, _file("C x C, with a row for each true class.")] = None,
    embeddings: Annotated[str | None, _file("A vector for each class.")] = None,
    groups: Annotated[str | None, _file("A group for each class.")] = None,
    tree: Annotated[str | None, _file("Pairs of parent and child.")] = None,
    classes: Classes = None,
    lower_bound: Annotated[
        float | None, Option(metavar="L", help="Similarities up to this count as 0.")
    ] = None,
    similarity: Annotated[
        float | None, Option(metavar="S", help="Within a group.", show_default="0.5")
    ] = None,
    class_column: ClassColumn = None,
    column: Column = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Store a similarity, of exactly one kind."""
    kinds = {"matrix": matrix, "embeddings": embeddings, "groups": groups, "tree": tree}
    kind, path = _exactly_one({"ordinal": ordinal, **kinds})
    if similarity is not None and kind != "groups":
        raise BadParameter("--similarity is for --groups.")
    if lower_bound is not None and kind in ("ordinal", "groups"):
        raise BadParameter("--lower-bound is for --matrix, --embeddings and --tree.")
    if kind == "ordinal" and classes is None:
        raise BadParameter("--ordinal needs --classes: their names in order, or their number.")
    ids, names = _classes(classes)
    values = ordinal
    if kind != "ordinal":
        what = {"embeddings": "vectors", "tree": "edges"}.get(kind, kind)
        file = _open(path, what, class_column, column)
        found = {"groups": file.per_class, "tree": file.edges}.get(kind, file.rows)()
        values, names = _named(found, ids, names, kind)
    extra = {"lower_bound": lower_bound, "similarity": similarity}
    extra = {key: value for key, value in extra.items() if value is not None}
    with connect(url, data_dir, stores=True) as client:
        if kind == "ordinal":
            entry = client.similarities.ordinal(name, names, path)
        else:
            add = getattr(client.similarities, f"from_{kind}")
            entry = add(name, values, classes=names, **extra)
    _stored(entry, as_json)


def add_weights(
    name: Name,
    values: Annotated[
        str | None, Option(metavar="FILE|X,Y,Z", help="A weight for each class.")
    ] = None,
    counts: Annotated[
        str | None, Option(metavar="FILE|X,Y,Z", help="How often each class occurs.")
    ] = None,
    scheme: Annotated[
        str | None, Option(help="For counts: balanced or effective.", show_default="balanced")
    ] = None,
    beta: Annotated[float | None, Option(help="For effective.", show_default="0.999")] = None,
    classes: Classes = None,
    class_column: ClassColumn = None,
    column: Column = None,
    url: Url = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Store class weights, given or made from counts."""
    kind, given = _exactly_one({"values": values, "counts": counts})
    if kind == "values" and (scheme is not None or beta is not None):
        raise BadParameter("--scheme and --beta are for --counts.")
    ids, names = _classes(classes)
    try:
        amounts = [float(text) for text in listed(given)]
    except ValueError:
        found = _open(given, kind, class_column, column).per_class()
        amounts, names = _named(found, ids, names, kind)
    with connect(url, data_dir, stores=True) as client:
        if kind == "values":
            entry = client.weights.put(name, amounts, classes=names)
        else:
            how: Any = scheme or "balanced"
            entry = client.weights.from_counts(name, amounts, scheme=how, beta=beta, classes=names)
    _stored(entry, as_json)


def _exactly_one(options: Mapping[str, Any]) -> tuple[str, Any]:
    given = [(name, value) for name, value in options.items() if value is not None]
    if len(given) != 1:
        raise BadParameter(f"Give exactly one of {', '.join(f'--{name}' for name in options)}.")
    return given[0]


def _open(path: str, what: str, *columns: str | None) -> "EntryFile":
    from lossd.files import FileBytes
    from lossd_service.readers.files.entries import EntryFile
    from lossd_service.readers.files.source import Source
    from lossd_service.settings import Settings

    data = FileBytes(path)
    return EntryFile(Source.within(data.names[0], data, 0, data.size), what, Settings(), *columns)


def _classes(given: str | None) -> tuple[list[str] | None, Any]:
    """The classes' ids, where a file has them, and their names or their number."""
    if given is None or given.isdecimal():
        return None, given and int(given)
    if len(names := listed(given)) > 1 and not (len(given) < 256 and Path(given).is_file()):
        from lossd_service.readers.files.names import as_names

        return None, as_names(names)
    found = _open(given, "classes").class_list()
    return found.values, found.classes or len(found.values)


def _named(found: "Defined", ids: list[str] | None, names: Any, kind: str) -> tuple[Any, Any]:
    for line in found.read:
        terminal.say(f"Read {line}")
    found = found.with_leaves(ids, names) if kind == "tree" else found.in_order(names)
    return found.values, found.classes


def _stored(entry: "Entry", as_json: bool) -> None:
    if as_json:
        print_json(as_data(entry))
    else:
        terminal.show(f"Stored {entry.ref}: {entry.kind}, {entry.class_count:,} classes.")
