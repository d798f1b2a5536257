"""`lossd serve`"""

from pathlib import Path
from typing import Annotated

from typer import Context, Option


def serve(
    context: Context,
    host: Annotated[str | None, Option(help="The address.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(help="The HTTP port.", show_default="8400")] = None,
    grpc_port: Annotated[int | None, Option(help="The gRPC port.", show_default="8401")] = None,
    data_dir: Annotated[
        Path | None, Option(help="Where the store is kept.", show_default="lossd-data")
    ] = None,
    device: Annotated[
        str | None, Option(help="auto, cpu or cuda[:N].", show_default="auto")
    ] = None,
    tls_cert: Annotated[Path | None, Option(help="A PEM certificate, for TLS.")] = None,
    tls_key: Annotated[Path | None, Option(help="Its private key.")] = None,
    log_format: Annotated[str | None, Option(help="text or json.", show_default="text")] = None,
) -> None:
    """Run the service. Each option is also a LOSSD_* variable, such as LOSSD_DATA_DIR."""
    from lossd_service.settings import Settings

    settings = Settings.parse(context.params)  # a mistake shows before torch has loaded

    from lossd_service import server

    server.serve(settings)
