"""`lossd serve`: one process, from its first check to its last request."""

import gc
import logging
import socket
from contextlib import closing

import uvicorn

from lossd.errors import Unavailable
from lossd_service.http.app import create_app
from lossd_service.http.protocol import DirectBodyProtocol
from lossd_service.operations import Operations
from lossd_service.settings import Settings

log = logging.getLogger("lossd")

_KEEP_ALIVE_SECONDS = 75  # longer than clients' and proxies' own, so that they close first


def serve(settings: Settings) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    with _listen(settings) as listener, closing(Operations(settings)) as operations:
        operations.backend.warm_up()
        config = uvicorn.Config(
            create_app(operations),
            http=DirectBodyProtocol,
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=30,
        )
        gc.freeze()  # or each full collection would walk all of torch, and stall every request
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        address = f"http://{host}:{listener.getsockname()[1]}"
        log.info(
            "Serving %s on %s, data in %s", address, operations.backend.device, settings.data_dir
        )
        uvicorn.Server(config).run([listener])


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise Unavailable(
            f"Cannot listen on {settings.host} port {settings.port}: {error.strerror}. "
            "Choose another with --port or --host."
        ) from error
