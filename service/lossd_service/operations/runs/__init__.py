"""The operations on runs."""

from lossd.api import runs as api
from lossd_service.operations.context import handles
from lossd_service.operations.runs import exports, files, intake, lifecycle, records, views, worst

HANDLERS = (
    handles(api.LIST_RUNS, lifecycle.list_runs)
    | handles(api.CREATE_RUN, lifecycle.create_run)
    | handles(api.GET_RUN, lifecycle.get_run)
    | handles(api.DELETE_RUN, lifecycle.delete_run)
    | handles(api.LIST_BATCHES, lifecycle.list_batches)
    | handles(api.ADD_BATCH, intake.add_batch)
    | handles(api.ADD_RECORDS, records.add_records)
    | handles(api.ADD_FILES, files.add_files)
    | handles(api.GET_REPORT, views.get_report)
    | handles(api.GET_WORST, worst.get_worst)
    | handles(api.EXPORT_ROWS, exports.export_rows)
)
