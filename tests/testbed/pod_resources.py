"""The kubelet's PodResources socket, served by another gRPC implementation than the agent's."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

_messages = grpc.protos("tests/testbed/pod_resources.proto")


class PodResources:
    def __init__(self, host_root):
        self._socket = host_root / "var/lib/kubelet/pod-resources/kubelet.sock"
        self._socket.parent.mkdir(parents=True, exist_ok=True)
        self._pods = {}
        self.calls = 0
        self.error = None
        self.awake = threading.Event()
        self.awake.set()

    def __enter__(self):
        handler = grpc.unary_unary_rpc_method_handler(self._list)
        service = grpc.method_handlers_generic_handler("v1.PodResourcesLister", {"List": handler})
        self._server = grpc.server(ThreadPoolExecutor(4), [service])
        self._server.add_insecure_port(f"unix:{self._socket}")
        self._server.start()
        return self

    def __exit__(self, *_):
        self.awake.set()
        self._server.stop(0).wait()

    def give(self, pod, *ids, resource="nvidia.com/gpu"):
        self._put(pod, devices=[{"resource": resource, "ids": ids}])

    def claim(self, pod, device, driver="gpu.nvidia.com"):
        self._put(pod, claims=[{"name": "gpu", "devices": [{"driver": driver, "device": device}]}])

    def take_back(self, pod):
        del self._pods[pod["metadata"]["uid"]]

    def _put(self, pod, **held):
        metadata = pod["metadata"]
        containers = [{"name": "job", "cpus": [2, 3], **held}, {"name": "sidecar"}]
        names = {"name": metadata["name"], "namespace": metadata["namespace"]}
        self._pods[metadata["uid"]] = {**names, "containers": containers}

    def _list(self, _request, context):
        self.awake.wait()
        if self.error:
            context.abort(self.error, self.error.name)
        answer = _messages.Listing(pods=list(self._pods.values())).SerializeToString()
        self.calls += 1
        return answer
