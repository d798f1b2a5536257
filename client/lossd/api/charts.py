"""The operations that feed charts."""

from lossd.api import Operation
from lossd.models.charts import Series, SeriesOptions, Tile, TileOptions

GET_TILE = Operation(
    "get_tile",
    "GET",
    "/v1/similarities/{name}/tile",
    TileOptions,
    Tile,
    "A part of a similarity of any size, with similar classes side by side.",
)
GET_SERIES = Operation(
    "get_series",
    "GET",
    "/v1/series",
    SeriesOptions,
    Series,
    "Runs' metrics as flat rows, for Grafana and other dashboards.",
)
