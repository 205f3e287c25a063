"""etcd, kube-apiserver and kube-scheduler on loopback, with the shipped chart installed."""

import json
import secrets
import subprocess
import threading
from contextlib import ExitStack, suppress

import urllib3

from tests.testbed.chart import CHART, helm
from tests.testbed.processes import Process, free_port, wait_until
from tests.testbed.programs import program

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
AGENTS = "/api/v1/namespaces/gpuwarden"
STARTUP_TAINT = "example.com/gpu-unchecked"
# Every right that a test's own config may call for.
EVERY_RIGHT = {
    "mode": "heal",
    "config": {
        "drain": {"force": True, "annotate_pods": True},
        "validate": {"startup_taint": STARTUP_TAINT},
    },
    "admissionPolicy": {"formerNames": ["example.com/broken"]},
}


class Refused(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


class Cluster:
    def __init__(self, directory, values=EVERY_RIGHT, api_server_flags=(), gates=""):
        """With no values, nothing is installed."""
        self.directory = directory
        self._values = values
        self._gates = [f"--feature-gates={gates}"] * bool(gates)
        self._api_server_flags = *api_server_flags, *self._gates
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.ca = directory / "certs" / "apiserver.crt"
        self.audit_log = directory / "audit.log"
        self._token = secrets.token_hex(16)
        self._etcd_url = f"http://127.0.0.1:{free_port()}"
        self._http = urllib3.PoolManager(ca_certs=str(self.ca), retries=False, maxsize=8)
        self._cleanup = ExitStack()

    def __enter__(self):
        with ExitStack() as undo:
            undo.push(self)
            self._start()
            undo.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _start(self):
        here, peer = self.directory, f"http://127.0.0.1:{free_port()}"
        key = [program("openssl"), "genrsa", "-out", here / "accounts.key", "2048"]
        subprocess.run(key, check=True, capture_output=True)
        (here / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        agents = ["system:serviceaccounts:gpuwarden"]
        rules = [{"level": "Metadata", "userGroups": agents, "omitStages": ["ResponseComplete"]}]
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}
        (here / "audit.json").write_text(json.dumps(policy))
        self.kubeconfig = self.write_kubeconfig(here / "admin.kubeconfig", token=self._token)
        self.spawn(
            "etcd",
            f"--data-dir={here / 'etcd'}",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        self.start_api_server()
        self.spawn_controller("kube-scheduler")
        self.create_namespace("default")
        if self._values is not None:
            self.install(**self._values)
            self.wait_for_policy()

    def helm(self, *arguments, **options):
        return helm(f"--kubeconfig={self.kubeconfig}", "-n", "gpuwarden", *arguments, **options)

    def install(self, **values):
        self.helm("upgrade", "--install", "--create-namespace", "gpuwarden", CHART, values=values)

    def wait_for_policy(self):
        """The API server takes up to a second to load one."""
        event = {"metadata": {"name": "probe"}, "involvedObject": {"kind": "Node", "name": "any"}}
        token = self.token()

        def is_refused():
            try:
                path = "/api/v1/namespaces/default/events?dryRun=All"
                self.open("POST", path, event, token=token).read()
            except Refused as refusal:
                return "An agent may" in str(refusal)

        wait_until(is_refused, "the admission policy")

    def spawn(self, name, *flags):
        process = Process([program(name), *flags], self.directory / f"{name}.log")
        self._cleanup.callback(process.kill)
        return process

    def spawn_controller(self, name, *flags):
        common = f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"
        return self.spawn(name, *common, *self._gates, *flags)

    def start_api_server(self):
        here = self.directory
        self.api_server = self.spawn(
            "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            f"--cert-dir={here / 'certs'}",
            f"--token-auth-file={here / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={here / 'accounts.key'}",
            f"--service-account-signing-key-file={here / 'accounts.key'}",
            f"--audit-policy-file={here / 'audit.json'}",
            f"--audit-log-path={self.audit_log}",
            *self._api_server_flags,
        )
        self.api_server.wait_until(self._is_ready, "the API server is ready", timeout=120)

    def _is_ready(self):
        try:
            self.open("GET", "/readyz").read()
            return self.get("/api/v1/namespaces/default")
        except (Refused, urllib3.exceptions.HTTPError):
            return False

    def write_kubeconfig(self, path, server=None, **user):
        cluster = {"server": server or self.url, "certificate-authority": str(self.ca)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        path.write_text(json.dumps(config))
        return path

    def token(self, account="gpuwarden"):
        """Bound to no pod, and so to no node."""
        return self.kubectl("create", "token", account, "-n", "gpuwarden", "--duration=12h").strip()

    def agent_token(self, node, pod=None, account="gpuwarden"):
        """That of a new pod that stands for the DaemonSet's on that node."""
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "stand-in", "uid": "none"}
        metadata = {
            "name": pod or f"agent-{node}",
            "ownerReferences": [owner | {"controller": True}],
        }
        containers = [{"name": "gpuwarden", "image": "gpuwarden"}]
        spec = {"nodeName": node, "serviceAccountName": account, "containers": containers}
        self.create(f"{AGENTS}/pods", {"metadata": metadata, "spec": spec})
        return self.token_of(metadata["name"], account)

    def token_of(self, pod, account="gpuwarden"):
        bound = {"apiVersion": "v1", "kind": "Pod", "name": pod}
        request = {"spec": {"boundObjectRef": bound, "expirationSeconds": 12 * 3600}}
        return self.create(f"{AGENTS}/serviceaccounts/{account}/token", request)["status"]["token"]

    def accepts(self, token):
        headers = {"Authorization": f"Bearer {token}"}
        return self._http.request("GET", f"{self.url}/api", headers=headers).status != 401

    def create_namespace(self, name):
        """With the default ServiceAccount, which the controller manager would add."""
        if name != "default":
            self.create("/api/v1/namespaces", {"metadata": {"name": name}})
        self.create(f"/api/v1/namespaces/{name}/serviceaccounts", {"metadata": {"name": "default"}})

    def kubectl(self, *arguments):
        options = f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.directory / 'cache'}"
        command = [program("kubectl"), *options, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
        if done.returncode:
            raise Refused(done.returncode, done.stderr)
        return done.stdout

    def open(self, method, path, body=None, content_type="application/json", token=None, **query):
        accept = query.pop("accept", "*/*")
        response = self._http.request(
            method,
            self.url + path,
            headers={
                "Authorization": f"Bearer {token or self._token}",
                "Content-Type": content_type,
                "Accept": accept,
            },
            **({"fields": query} if body is None else {"body": json.dumps(body)}),
            timeout=60,
            preload_content=False,
        )
        if response.status >= 300:
            raise Refused(response.status, response.data.decode())
        return response

    def refusal(self, method, path, body=None, content_type="application/json", token=None):
        """A dry run. Gives None, or the admission policy's reason."""
        try:
            self.open(method, f"{path}?dryRun=All", body, content_type, token=token).read()
        except Refused as refusal:
            assert refusal.status == 403, refusal
            return json.loads(str(refusal).partition(": ")[2])["message"].partition("request: ")[2]
        return None

    def get(self, path, **query):
        return self.open("GET", path, **query).json()

    def wait_cached(self, path, written):
        folder, _, name = path.rpartition("/")

        def cached_version():
            listing = self.get(folder, resourceVersion="0", fieldSelector=f"metadata.name={name}")
            return int(listing["metadata"]["resourceVersion"])

        version = int(written["metadata"]["resourceVersion"])
        wait_until(lambda: cached_version() >= version, f"the cache has {path}")

    def create(self, path, body):
        return self.open("POST", path, body).json()

    def patch(self, path, body, content_type=MERGE):
        return self.open("PATCH", path, body, content_type).json()

    def delete(self, path, **query):
        return self.open("DELETE", path, **query).json()

    def follow(self, path, take, **query):
        """Gives `take` an event for each object that exists, and then for each change."""
        watch = self.open("GET", path, watch="true", resourceVersion="0", **query)

        def read():
            with suppress(urllib3.exceptions.HTTPError):
                for line in watch:
                    take(json.loads(line))

        threading.Thread(target=read, daemon=True).start()

    def requests_since(self, offset, node=None):
        """The agents', or one's, as the audit log has them from that size on."""
        lines = self.audit_log.read_bytes()[offset:].split(b"\n")[:-1]
        claim = "authentication.kubernetes.io/node-name"
        requests = map(json.loads, lines)
        return [r for r in requests if not node or r["user"]["extra"].get(claim) == [node]]

    def events_of(self, subject):
        selector = f"involvedObject.uid={subject['metadata']['uid']},source=gpuwarden"
        return self.get("/api/v1/events", fieldSelector=selector)["items"]
