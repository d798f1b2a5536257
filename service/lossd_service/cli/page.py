"""`--html`. The dashboard's code loads only when it is asked for."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lossd import Client, Report


def check_destination(page: Path) -> None:
    """Before the work. The suffix keeps `--html *.csv` from overwriting the first of the files."""
    from lossd import InvalidInput

    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise InvalidInput(f"--html takes the name of an .html file to write, not {str(page)!r}.")
    if not page.parent.is_dir():
        raise InvalidInput(f"Cannot write {page}: there is no folder {page.parent}.")


def options_for(run: str | None) -> Mapping[str, int]:
    """A run's options are its own."""
    from lossd_service.dashboard.standalone import FULL_REPORT

    return FULL_REPORT if run is None else {}


def of_run(client: "Client", name: str, report: "Report") -> "Report":
    """The run's report once more, with all that the page can use."""
    from lossd_service.dashboard.standalone import FULL_REPORT

    run = client.runs.get(name)
    by = {part.slice_name or "": None for part in report.slices.values()}
    full = run.report(list(by), confusions=FULL_REPORT["confusions"])
    if not run.options.keep_rows:
        return full
    return full.model_copy(update={"worst": run.worst(limit=FULL_REPORT["worst"])})


def write(page: Path, report: "Report", subject: str | Sequence[str]) -> None:
    """`subject` is a run, or files."""
    from lossd import InvalidInput
    from lossd_service.dashboard.standalone import report_page

    first, *others = [subject] if isinstance(subject, str) else subject
    title = Path(first).name + (f" and {len(others):,} more" if others else "")
    try:
        page.write_text(report_page(report, title), encoding="utf-8")
    except OSError as error:
        raise InvalidInput(f"Cannot write {page}: {error.strerror}.") from error
