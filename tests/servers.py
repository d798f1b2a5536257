"""Real `lossd serve` processes, for tests and benchmarks."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx


class Server:
    """A server on a free loopback port. Keyword arguments are its settings."""

    def __init__(self, directory, **settings):
        self.directory = Path(directory)
        self.data_dir = self.directory / "data"
        self.settings = {
            "port": 0,
            "grpc_port": 0,
            "data_dir": self.data_dir,
            "device": "cpu",
            **settings,
        }
        self.start()

    def start(self):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("LOSSD_")}
        environment |= {f"LOSSD_{k.upper()}": str(v) for k, v in self.settings.items()}
        self.directory.mkdir(parents=True, exist_ok=True)
        with (self.directory / "log").open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "lossd_service", "serve"],
                env=environment,
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + 120
        while not (address := re.search(r"https?://[\d.]+:\d+", self.log)):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"The server did not start:\n{self.log}")
            time.sleep(0.05)
        self.url = address[0].replace("0.0.0.0", "127.0.0.1")
        self.grpc_url = re.search(r"grpcs?://\S+", self.log)[0].replace("0.0.0.0", "127.0.0.1")
        httpx.get(f"{self.url}/readyz", timeout=60, verify=False).raise_for_status()

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
