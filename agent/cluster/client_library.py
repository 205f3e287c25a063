"""Imports the official client without `requests` and `websocket`, which add 6 MiB.

They serve `kubernetes.stream`, which the agent never uses, and the refresh of an OIDC token.
"""

import importlib
import sys
from types import ModuleType
from typing import Any


def _session(*arguments: Any, **options: Any) -> Any:
    return importlib.import_module("requests_oauthlib").OAuth2Session(*arguments, **options)


_stand_in = ModuleType("deferred")
vars(_stand_in)["OAuth2Session"] = _session
_deferred = {"requests_oauthlib", "kubernetes.stream"} - sys.modules.keys()
sys.modules.update(dict.fromkeys(_deferred, _stand_in))
try:
    from kubernetes.client import ApiClient, Configuration
    from kubernetes.client.exceptions import ApiException
    from kubernetes.config import load_incluster_config, load_kube_config
finally:
    for _name in _deferred:
        del sys.modules[_name]

__all__ = [
    "ApiClient",
    "ApiException",
    "Configuration",
    "load_incluster_config",
    "load_kube_config",
]
