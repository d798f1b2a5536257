"""The standard services: health and reflection."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, TypeAlias

from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from lossd.errors import NotFound, attempt, brief
from lossd.transports.grpc.contract import POOL
from lossd_service.gate import Gate
from lossd_service.grpc.guard import guarded
from lossd_service.grpc.line import Line
from lossd_service.grpc.requests import parse

Services: TypeAlias = dict[str, dict[str, Any]]

_HEALTH = "grpc.health.v1.Health"
_WATCH_SECONDS = 2  # between looks at the database
_Health = health_pb2.HealthCheckResponse

POOL.AddSerializedFile(health_pb2.DESCRIPTOR.serialized_pb)


class Health:
    """The library's own servicer would keep a watcher, and so the drain, waiting."""

    def __init__(self, gate: Gate, services: list[str]) -> None:
        self.draining = asyncio.Event()
        self._gate = gate
        self._known = {"", _HEALTH, *services}

    def services(self) -> Services:
        answers = {"Check": self._check, "Watch": self._watch}
        return {
            _HEALTH: {
                name: guarded(self._gate, "health", answer, probe=True)
                for name, answer in answers.items()
            }
        }

    async def _check(self, line: Line) -> bytes:
        service = await _service_in(line)
        if service not in self._known:
            raise NotFound(f"There is no service {brief(service)}.")
        return await self._status(service)

    async def _watch(self, line: Line) -> bytes:
        service, said = await _service_in(line), None
        while True:
            if (status := await self._status(service)) != said:
                await line.send(said := status)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.draining.wait(), _WATCH_SECONDS)
                return await self._status(service)

    async def _status(self, service: str) -> bytes:
        check = self._gate.operations.database.check
        failure = await asyncio.to_thread(lambda: attempt(check))
        status = "NOT_SERVING" if failure or self.draining.is_set() else "SERVING"
        reply = _Health(status=status if service in self._known else "SERVICE_UNKNOWN")
        return bytes(reply.SerializeToString())


async def _service_in(line: Line) -> str:
    return str(parse(health_pb2.HealthCheckRequest, await line.request()).service)


class Reflection:
    def __init__(self, gate: Gate, services: list[str]) -> None:
        self._gate = gate
        self._servicer = reflection.aio.ReflectionServicer(services, POOL)

    def services(self) -> Services:
        """The two versions have the same messages."""
        methods = {"ServerReflectionInfo": guarded(self._gate, "reflection", self._answer)}
        return {f"grpc.reflection.{each}.ServerReflection": methods for each in ("v1", "v1alpha")}

    async def _answer(self, line: Line) -> None:
        async def requests() -> AsyncIterator[Any]:
            while (message := await line.receive()) is not None:
                yield parse(reflection_pb2.ServerReflectionRequest, message)

        async for reply in self._servicer.ServerReflectionInfo(requests(), None):
            await line.send(reply.SerializeToString())
