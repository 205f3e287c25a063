"""Asks the kubelet's PodResources socket which containers have been given NVIDIA devices."""

import asyncio
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from detectors.imports import deferring_imports
from detectors.owners.devices import Grant
from detectors.text import printable

with deferring_imports():
    from grpclib.client import Channel, UnaryUnaryMethod
    from grpclib.const import Status
    from grpclib.exceptions import GRPCError

    from detectors.owners.kubelet_pb2 import Request, Response

_LIST = "/v1.PodResourcesLister/List"
# The GPU Operator's monitors claim every GPU with admin access, and the kubelet lists them like
# any holder.
_MONITORS = ("nvidia-dcgm-dra-", "nvidia-dcgm-exporter-dra-", "nvidia-dra-validator-")
_DRA_DRIVER = "gpu.nvidia.com"
# A kubelet that is short of CPU was seen to take over two.
_TIMEOUT_SECONDS = 5.0
_TOO_SLOW = f"no answer within {_TIMEOUT_SECONDS:g} s"
# h2 remembers each call on a connection, which would grow to megabytes in a week.
_CALLS_PER_CONNECTION = 100


class Kubelet:
    """For one caller at a time. It stays connected, which costs less than connecting each time."""

    def __init__(self, socket: Path) -> None:
        self._socket = socket
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        # Errors reach the caller. asyncio would also log that a command exits while connected.
        self._runner.get_loop().set_exception_handler(lambda *_: None)
        self._channel: Channel | None = None
        self._calls = 0

    def list_grants(self) -> set[Grant]:
        """Raises OSError with whatever went wrong."""
        try:
            return set(_grants(self._runner.run(self._list())))
        except TimeoutError:
            raise OSError(_TOO_SLOW) from None
        except GRPCError as error:
            # The kubelet is told the deadline, and may be the first to notice it.
            if error.status is Status.DEADLINE_EXCEEDED:
                raise OSError(_TOO_SLOW) from None
            raise OSError(printable(error.message or error.status.name, 200)) from None
        except OSError:
            raise
        except Exception as error:
            # HTTP/2, gRPC and protobuf each have errors of their own, with no common base.
            raise OSError(printable(f"{type(error).__name__}: {error}", 200)) from None

    def close(self) -> None:
        self._disconnect()
        self._runner.close()

    async def _list(self) -> Response:
        if self._calls >= _CALLS_PER_CONNECTION:
            self._disconnect()
        is_new = self._channel is None
        self._channel = self._channel or Channel(path=str(self._socket))
        self._calls += 1
        try:
            call = UnaryUnaryMethod(self._channel, _LIST, Request, Response)
            return await call(Request(), timeout=_TIMEOUT_SECONDS)
        except Exception as error:
            self._disconnect()
            if is_new or isinstance(error, TimeoutError | GRPCError):
                raise
        # The kubelet may have restarted since the last call.
        return await self._list()

    def _disconnect(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None
        self._calls = 0


def _grants(response: Response) -> Iterator[Grant]:
    for pod in (pod for pod in response.pods if not pod.name.startswith(_MONITORS)):
        for container in pod.containers:
            names = [printable(name, 253) for name in (pod.namespace, pod.name, container.name)]
            grant = partial(Grant, names[0], names[1], names[2])
            for devices in container.devices:
                for name in devices.ids:
                    # A site can rename the resource, so the ids decide what is a GPU.
                    if "nvidia" in devices.resource or name.startswith(("GPU-", "MIG-")):
                        yield grant(name)
            for claim in container.claims:
                for device in claim.devices:
                    yield grant(device.name, by_claim=True, is_gpu=device.driver == _DRA_DRIVER)
