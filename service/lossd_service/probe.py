"""The image's health check: exits with 0 if the server of these LOSSD_* settings is ready."""

import sys

import httpx

from lossd_service.settings import Settings


def main() -> None:
    settings = Settings.parse({})
    url = httpx.URL(
        scheme="https" if settings.tls_cert else "http",
        host={"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host),
        port=settings.port,
        path="/readyz",
    )
    try:
        # The certificate names the server as its clients see it, and nothing secret is sent.
        httpx.get(url, verify=False, trust_env=False).raise_for_status()
    except httpx.HTTPError as error:
        sys.exit(f"{url} is not ready: {error}")


if __name__ == "__main__":
    main()
