"""Who may come in."""

import contextlib
import hashlib
import hmac
import logging
import os
import secrets
import tempfile
import time
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from lossd.errors import InvalidInput, Unauthorized, Unavailable, brief
from lossd.transports.link import is_loopback
from lossd_service.errors import Forbidden
from lossd_service.settings import Settings

log = logging.getLogger("lossd")

PASS_SECONDS = 30 * 86_400


class Access:
    def __init__(self, settings: Settings) -> None:
        self.exposed = not is_loopback(settings.host)
        token = settings.token.get_secret_value() if settings.token else None
        if token is None and (self.exposed or settings.read_token):
            if settings.database_url:
                raise InvalidInput(
                    "Set LOSSD_TOKEN, to the same value on every replica. A token that this server "
                    "made for itself would not be the other replicas'."
                )
            token = _stored_token(settings.data_dir / "token")
        self._full = _digest(token) if token else None
        read_token = settings.read_token
        self._read_only = _digest(read_token.get_secret_value()) if read_token else b""
        self._hosts = {host.lower() for host in settings.allowed_hosts}

    @property
    def needs_token(self) -> bool:
        return self._full is not None

    def issue_pass(self, token: str) -> str:
        """Says that this token was shown, but is none. It ends in time, or when the token changes.

        Only that token signs it, or a reader could test guesses at the full token against it.
        """
        return _signed(str(int(time.time()) + PASS_SECONDS), _digest(token.strip()))

    def honours(self, offered: str) -> bool:
        end = offered.partition(".")[0]
        signed = [_signed(end, key) for key in (self._full, self._read_only) if key]
        genuine = any(hmac.compare_digest(_digest(offered), _digest(each)) for each in signed)
        return genuine and end.isdecimal() and len(end) < 20 and time.time() < int(end)

    def check_token(self, authorization: str | None, writes: bool) -> None:
        """`authorization` is the value of the header, or of the gRPC metadata, of that name."""
        if self._full is None:
            return
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthorized(
                "This server needs a token. Set LOSSD_TOKEN, or send Authorization: Bearer <token>."
            )
        offered = _digest(token.strip())
        if hmac.compare_digest(offered, self._full):
            return
        if not hmac.compare_digest(offered, self._read_only):
            raise Unauthorized("The token is not this server's; check LOSSD_TOKEN.")
        if writes:
            raise Forbidden("This token may only read. Use the server's full token.")

    def check_site(self, host: str, origin: str | None) -> None:
        """Keeps web pages out: by DNS rebinding they bring a foreign Host, else an Origin."""
        name = _host_name(host)
        # An exposed server goes by names that it cannot know, and it always has a token.
        any_name = self.exposed and not self._hosts
        if not (any_name or name in self._hosts or is_loopback(name)):
            raise Forbidden(f"Host {brief(host)} is not this server's; see LOSSD_ALLOWED_HOSTS.")
        if origin is not None:
            site = origin.partition("://")[2].lower()
            if not site or (site != host.lower() and _host_name(site) not in self._hosts):
                raise Forbidden(f"Pages from {brief(origin)} may not call this server.")


def _signed(end: str, key: bytes) -> str:
    return f"{end}.{hmac.digest(key, _digest(end), 'sha256').hex()}"


@lru_cache(64)
def _host_name(authority: str) -> str:
    try:
        parts = urlsplit(f"//{authority}")
    except ValueError:
        return ""
    return parts.hostname or "" if parts.netloc == authority and "@" not in authority else ""


def _digest(token: str) -> bytes:
    """Of one length, so that comparing does not give away the token's."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _stored_token(path: Path) -> str:
    try:
        if not path.exists():
            # Written aside and linked in, so that it is never seen empty or replaced.
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
                print(secrets.token_urlsafe(32), file=draft, flush=True)
                os.fsync(draft.fileno())
                with contextlib.suppress(FileExistsError):
                    os.link(draft.name, path)
        if path.stat().st_mode & 0o077:
            path.chmod(0o600)
        token = path.read_text().strip()
    except OSError as error:
        raise Unavailable(f"Cannot keep a token in {path} ({error}); set LOSSD_TOKEN.") from error
    if not token:
        raise Unavailable(f"{path} is empty. Delete it to get a new token, or set LOSSD_TOKEN.")
    log.info("LOSSD_TOKEN is not set, so clients need the token in %s", path.resolve())
    return token
