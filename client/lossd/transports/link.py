"""How to reach a server."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Link:
    url: str
    token: str | None = field(repr=False)
    timeout: float  # the longest silence from the server, in seconds
    retries: int
    ca_file: str | None  # certificates to trust in place of the usual authorities
