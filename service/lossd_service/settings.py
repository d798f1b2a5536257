"""Every setting. Each is also a LOSSD_* environment variable."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import ByteSize, Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from lossd.errors import InvalidInput, TooLarge

_MIB = 1 << 20


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="LOSSD_", env_ignore_empty=True, frozen=True, use_attribute_docstrings=True
    )

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = Field(8400, ge=0, le=65535)
    """The HTTP port; 0 takes any free one."""
    data_dir: Path = Path("lossd-data")
    """Where the database and spooled uploads are kept."""
    device: str = "auto"
    """auto, cpu, cuda or cuda:N."""
    threads: int | None = Field(None, ge=1)
    """Threads that score blocks; by default one per core, up to 8."""
    cache_bytes: ByteSize = ByteSize(2048 * _MIB)
    """Memory, on the device, for the registry entries in use."""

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
    max_spool_bytes: ByteSize = ByteSize(32_768 * _MIB)
    """Disk for arrays that cannot be streamed, over all requests."""

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """The given settings, then the environment's, then the defaults."""
        try:
            return cls(**{name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0])
            raise InvalidInput(f"{name} (LOSSD_{name.upper()}): {fault['msg']}.") from None

    def enforce(self, limit: str, amount: int, what: str) -> None:
        """Refuses an `amount` of `what` that is past the setting named `limit`."""
        if amount > (most := getattr(self, limit)):
            raise TooLarge(
                f"{amount:,} {what} is past the limit of {most:,}. "
                f"Send less, or raise LOSSD_{limit.upper()} on the server."
            )
