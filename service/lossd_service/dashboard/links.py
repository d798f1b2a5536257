"""The pages' addresses."""

from urllib.parse import quote, urlencode

from lossd.models.registry import Collection


def address(path: str, /, **query: object) -> str:
    """None leaves a parameter out, and a list repeats it."""
    given = {name: value for name, value in query.items() if value is not None}
    return quote(path, "/@") + (f"?{urlencode(given, doseq=True)}" if given else "")


def run(run: str, **query: object) -> str:
    return address(f"/runs/{run}", **query)


def rows(run: str, /, **query: object) -> str:
    return address(f"/runs/{run}/rows", **query)


def tagged(key: str, value: str) -> str:
    """The runs that have a tag, in the words of the list's filter."""
    term = f"{key}={value}"
    return address("/", q='"{}"'.format(term.replace('"', '""')) if {*term} & {*' "'} else term)


def entry(collection: Collection, reference: str, **query: object) -> str:
    return address(f"/registry/{collection}/{reference}", **query)
