"""A stand-in for NVIDIA's bindings, over the same library as the real ones are tested on."""

import os
from ctypes import CDLL, Structure, byref, c_char, c_int, c_uint, c_void_p, sizeof
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from dcgm_structs import DCGMError

# The real ones print too, which must not disturb the probe.
print("pydcgm stand-in", flush=True)


@cache
def _library():
    for folder in os.environ["LD_LIBRARY_PATH"].split(":"):
        if (path := Path(folder, "libdcgm.so.4")).exists():
            return CDLL(path)
    raise DCGMError(-25)


def _call(name, *arguments):
    if status := getattr(_library(), name)(*arguments):
        raise DCGMError(status)


def _struct(**fields):
    return type("Struct", (Structure,), {"_fields_": list(fields.items())})


_Attributes = _struct(
    before=c_char * 3636, bus_id=c_char * 256, serial=c_char * 256, uuid=c_char * 256
)
_Incident = _struct(
    system=c_uint, health=c_uint, message=c_char * 1024, code=c_uint, group=c_uint, id=c_uint
)
_Response = _struct(version=c_uint, overall=c_uint, count=c_uint, incidents=_Incident * 1024)


class DcgmHandle:
    def __init__(self, *, ipAddress=None, unixSocketPath=None, timeoutMs=0):
        self.handle = c_void_p()
        if address := ipAddress or unixSocketPath:
            _call("dcgmConnect_v2", address.encode(), None, byref(self.handle))
        else:
            _call("dcgmStartEmbedded", 1, byref(self.handle))

    def GetSystem(self):
        return SimpleNamespace(discovery=_Discovery(self.handle))

    def Shutdown(self):
        _call("dcgmDisconnect", self.handle)


class _Discovery:
    def __init__(self, handle):
        self._handle = handle

    def GetAllSupportedGpuIds(self):
        ids, count = (c_uint * 32)(), c_int()
        _call("dcgmGetAllSupportedDevices", self._handle, ids, byref(count))
        return ids[: count.value]

    def GetEntityGroupEntities(self, group, only_supported):
        ids, count = (c_uint * 32)(), c_int()
        _call("dcgmGetEntityGroupEntities", self._handle, group, ids, byref(count), only_supported)
        return ids[: count.value]

    def GetGpuAttributes(self, number):
        _call("dcgmGetDeviceAttributes", self._handle, number, byref(found := _Attributes()))
        names = SimpleNamespace(pciBusId=found.bus_id.decode(), uuid=found.uuid.decode())
        return SimpleNamespace(identifiers=names)


class DcgmGroup:
    def __init__(self, handle, *, groupName):
        self._ids = handle.handle, c_void_p()
        _call("dcgmGroupCreate", handle.handle, 1, groupName.encode(), byref(self._ids[1]))
        self.health = SimpleNamespace(Set=self._set, Check=self._check)

    def AddEntity(self, group, number):
        _call("dcgmGroupAddEntity", *self._ids, group, number)

    def Delete(self):
        _call("dcgmGroupDestroy", *self._ids)

    def _set(self, watches):
        _call("dcgmHealthSet", *self._ids, c_uint(watches))

    def _check(self):
        response = _Response(sizeof(_Response) | 5 << 24)
        _call("dcgmHealthCheck", *self._ids, byref(response))
        incidents = [
            SimpleNamespace(
                system=raw.system,
                health=raw.health,
                error=SimpleNamespace(code=raw.code, msg=raw.message.decode()),
                entityInfo=SimpleNamespace(entityGroupId=raw.group, entityId=raw.id),
            )
            for raw in response.incidents[: response.count + 1]
        ]
        return SimpleNamespace(incidentCount=response.count, incidents=incidents)
