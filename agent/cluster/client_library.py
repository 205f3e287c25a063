"""Imports the official client, less 6 MiB that only the refresh of an OIDC token needs."""

import importlib
import sys
from types import ModuleType
from typing import Any

_DEFERRED = "requests_oauthlib"


def _session(*arguments: Any, **options: Any) -> Any:
    return importlib.import_module(_DEFERRED).OAuth2Session(*arguments, **options)


_stand_in = ModuleType(_DEFERRED)
vars(_stand_in)["OAuth2Session"] = _session
sys.modules.setdefault(_DEFERRED, _stand_in)
try:
    from kubernetes.client import ApiClient, Configuration
    from kubernetes.client.exceptions import ApiException
    from kubernetes.config import load_incluster_config, load_kube_config
finally:
    if sys.modules[_DEFERRED] is _stand_in:
        del sys.modules[_DEFERRED]

__all__ = [
    "ApiClient",
    "ApiException",
    "Configuration",
    "load_incluster_config",
    "load_kube_config",
]
