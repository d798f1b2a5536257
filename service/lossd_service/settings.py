"""Every setting. Each is also a LOSSD_* environment variable."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from lossd.errors import InvalidInput, TooLarge
from lossd.transports import checked_token

_MIB = 1 << 20


def _split(names: object) -> object:
    return names.replace(",", " ").split() if isinstance(names, str) else names


def _at_home(path: Path) -> Path:
    """No shell expands ~ in a Python argument, a unit file or --data-dir=~/store."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  # Path's own raises for an unknown user


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="LOSSD_", env_ignore_empty=True, frozen=True, use_attribute_docstrings=True
    )

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(8400, ge=0, le=65535)
    """The HTTP port; 0 takes any free one."""
    grpc_port: int = Field(8401, ge=0, le=65535)
    """The gRPC port; 0 takes any free one."""
    data_dir: Annotated[Path, AfterValidator(_at_home)] = Path("lossd-data")
    """Where the database and spooled uploads are kept."""
    database_url: SecretStr | None = None
    """A PostgreSQL database for the store, which replicas share. Without it, SQLite."""
    database_connections: int = Field(16, ge=3)
    """The most connections that this server has to PostgreSQL."""
    database_seconds: float = Field(60, gt=0, le=86_400)
    """The longest wait for a lock in the database and, on PostgreSQL, for any statement."""
    device: str = "auto"
    """auto, cpu, cuda or cuda:N."""
    threads: int | None = Field(None, ge=1)
    """Threads that score blocks; by default one per core, up to 8."""
    cache_bytes: ByteSize = ByteSize(2048 * _MIB)
    """Memory, on the device, for the registry entries in use."""
    id_cache_bytes: ByteSize = ByteSize(1024 * _MIB)
    """Memory for finding repeats: 8 bytes for each id of the runs that are being written."""

    token: SecretStr | None = None
    """What clients must present. Beyond loopback, one is made if this is not set."""
    read_token: SecretStr | None = None
    """A second token, which can score and read but not store or delete."""
    allowed_hosts: Annotated[list[str], NoDecode, BeforeValidator(_split)] = []
    """Names that the server goes by, such as a proxy's, separated by commas."""
    tls_cert: Path | None = None
    """A PEM certificate chain, which turns on TLS for both doors."""
    tls_key: Path | None = None
    """Its private key."""
    log_format: Literal["text", "json"] = "text"
    """text or json."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """At info there is a line for each request; at debug, for each probe too."""

    memory_bytes: ByteSize = Field(ByteSize(4096 * _MIB), ge=16 * _MIB)
    """The budget against which requests are admitted."""
    queue_length: int = Field(256, ge=0)
    """The most small requests, and the most large ones, that wait for admission."""
    queue_seconds: float = Field(30, gt=0)
    """The longest wait for admission."""
    stall_seconds: float = Field(60, gt=0)
    """How long an upload or a download may stand still."""
    drain_seconds: int = Field(25, ge=0)
    """How long requests get to finish after SIGTERM."""

    max_json_bytes: ByteSize = ByteSize(256 * _MIB)
    """The largest JSON body, sent or returned."""
    max_classes: int = Field(1_000_000, ge=2)
    """The most classes in a request or an entry."""
    max_dense_classes: int = Field(8192, ge=2)
    """The most classes of a C × C matrix, stored or asked for."""
    max_entry_bytes: ByteSize = ByteSize(2048 * _MIB)
    """The largest array of an entry, counted as float64."""
    max_batch_requests: int = Field(10_000, ge=1)
    """The most requests in one batch."""
    max_run_rows: int = Field(100_000_000, ge=1, le=250_000_000)
    """The most rows, and the most ids, that one run keeps."""
    max_unpacked_bytes: ByteSize = ByteSize(262_144 * _MIB)
    """The most that one compressed file may unpack to."""
    max_row_bytes: ByteSize = ByteSize(64 * _MIB)
    """The longest line or row of a file."""
    max_spool_bytes: ByteSize = ByteSize(32_768 * _MIB)
    """Disk for what cannot be streamed, over all requests."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("TLS needs both LOSSD_TLS_CERT and LOSSD_TLS_KEY")
        if self.token and self.token == self.read_token:
            raise ValueError("LOSSD_READ_TOKEN must differ from LOSSD_TOKEN")
        for token in filter(None, (self.token, self.read_token)):
            checked_token(token.get_secret_value())
        return self

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """The given settings, then the environment's, then the defaults."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
        where = "".join(f"{name} (LOSSD_{str(name).upper()}): " for name in fault["loc"][:1])
        raise InvalidInput(f"{where}{fault['msg'].removeprefix('Value error, ').rstrip('.')}.")

    def enforce(self, limit: str, amount: int, what: str) -> None:
        """Refuses an `amount` of `what` that is past the setting named `limit`."""
        if amount > (most := getattr(self, limit)):
            raise TooLarge(
                f"{amount:,} {what} is past the limit of {most:,}. "
                f"Send less, or raise LOSSD_{limit.upper()} on the server."
            )
