"""How to reach a server."""

import ipaddress
import os
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from lossd.errors import InvalidInput


@dataclass(slots=True)
class Link:
    url: str
    token: str | None = field(repr=False)
    timeout: float  # the longest silence from the server, in seconds
    retries: int
    ca_file: str | None  # certificates to trust in place of the usual authorities

    def __post_init__(self) -> None:
        self.url = self.url.strip().rstrip("/")
        try:
            parts = urlsplit(self.url)
            usable = parts.hostname and parts.port != 0 and self.url.isprintable()
        except ValueError:
            usable = False
        # The URL is not quoted back, in case it holds a secret.
        if not usable or "@" in parts.netloc or parts.query or parts.fragment:
            raise InvalidInput(
                "The server's URL must look like http://127.0.0.1:8400, with no password or query."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles end up in checkpoints, so the environment's token stays in the environment."""
        fields = asdict(self)
        if self.token == os.environ.get("LOSSD_TOKEN"):
            del fields["token"]
        return _unpickled, (fields,)


def _unpickled(fields: dict[str, Any]) -> Link:
    arguments: dict[str, Any] = {"token": os.environ.get("LOSSD_TOKEN") or None} | fields
    return Link(**arguments)


@lru_cache(64)
def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
