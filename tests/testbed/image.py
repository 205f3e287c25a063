"""Builds the image with buildah and no registry, and runs it as the DaemonSet's pod.

Every command runs in mount and PID namespaces of its own, so no mount or process outlives it.
"""

import ast
import fcntl
import hashlib
import json
import os
import platform
import shlex
import shutil
import ssl
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import urllib3

from tests.testbed import dcgm
from tests.testbed.processes import Process, free_port
from tests.testbed.programs import PREFIX, ROOT, program
from tests.testbed.scripted import compiled

APART = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
BASE = "localhost/base"
# Debian 13, with Python 3.13, like the Dockerfile's default base.
RELEASE = "trixie"
LIBRARIES = f"usr/lib/{platform.machine()}-linux-gnu"
BINDINGS = {
    4: "usr/share/datacenter-gpu-manager-4/bindings/python3",
    3: "usr/local/dcgm/bindings/python3",
}
_PACKAGES = "python3-venv,libpython3-dev,docker-registry"
# /var/run is an absolute link, which buildah's chroot would follow out of the container.
_ACCOUNT = "/run/secrets/kubernetes.io/serviceaccount"
_DCGMI = """
#include <stdio.h>
int dcgmInit(void);
int main(void) { return dcgmInit() || puts("dcgmi stand-in") < 0; }
"""


class CommandFailed(Exception):
    pass


def _run(*command, **options):
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise CommandFailed(f"{shlex.join(words)}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}")
    return done.stdout.strip()


def _output_of(command, run):
    """Through files, since buildah can lose what a command prints just before it exits.

    `run` gets a volume for them, and the command.
    """
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        err.touch()
        script = 'exec "$@" >/output/out 2>/output/err'
        try:
            run(f"--volume={folder}:/output:rw", ("sh", "-c", script, "sh", *command))
        except CommandFailed as failure:
            raise CommandFailed(f"{failure}\n{err.read_text()[-3000:]}") from None
        return out.read_text().strip()


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def mirror():
    """Where this machine gets Debian's packages."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    form = "--format=$(RELEASE) $(COMPONENT) $(REPO_URI)"
    for line in _run("apt-get", "indextargets", "--no-release-info", form).splitlines():
        if line.split()[:2] == [release, "main"]:
            return line.split()[2]
    raise LookupError(f"apt has no source for {release} main")


def _bootstrapped():
    """A folder with base.tar, which stands for Python's slim image, and a registry server."""
    digest = hashlib.sha256(f"{RELEASE} {mirror()} {_PACKAGES}".encode()).hexdigest()
    cache = PREFIX / f"image-{digest[:12]}"
    program("helm")  # Its first download empties the folder.
    # CI builds the image for two targets at once.
    with (PREFIX / "image.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not cache.exists():
            _bootstrap(cache)
    return cache


def _bootstrap(cache):
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory(dir=PREFIX) as new:
        Path(root).chmod(0o755)
        _write(Path(root, "etc/dpkg/dpkg.cfg.d/fast"), "force-unsafe-io\n")
        options = "--variant=minbase", f"--include={_PACKAGES}"
        _run(*APART, "debootstrap", *options, RELEASE, root, mirror())
        (made := Path(new, "made")).mkdir()
        # Installed on this machine, its package would start a server on every address.
        shutil.move(Path(root, "usr/bin/docker-registry"), made)
        # Python's images have no bytecode either. The rest would only be copied many times over.
        unwanted = "__pycache__", "*.deb", "libpython*.a", "./dev/*", "./var/lib/apt/lists/*_*"
        unwanted += tuple(f"./usr/share/{name}/*" for name in ("doc", "locale", "man"))
        _run(
            "tar", "-cf", made / "base.tar", *(f"--exclude={u}" for u in unwanted), "-C", root, "."
        )
        made.rename(cache)


def _write_package_settings(root):
    """How this machine reaches its package indexes, less the folders that only it has."""
    listed = _run(sys.executable, "-m", "pip", "config", "list").splitlines()
    pairs = [line.split("=", 1) for line in sorted(listed, key=lambda line: ":env:" in line)]
    pip = {key.rpartition(".")[2]: ast.literal_eval(value) for key, value in pairs}
    lines = ["[global]", "cert = /etc/ssl/certs/ca-certificates.crt"]
    for key in ("index-url", "extra-index-url", "trusted-host", "proxy"):
        if remote := [word for word in pip.get(key, "").split() if not word.startswith("file:")]:
            lines.append(f"{key} = {' '.join(remote)}")
    _write(root / "etc/pip.conf", "\n".join(lines))
    authorities = Path(pip.get("cert") or ssl.get_default_verify_paths().cafile)
    _write(root / "etc/ssl/certs/ca-certificates.crt", authorities.read_bytes())
    apt = _run("apt-config", "dump", "--no-empty", "Acquire")
    _write(root / "etc/apt/apt.conf.d/99machine", f"{apt}\n")


def lay_out_dcgm(root, major=4, libraries=LIBRARIES):
    """The stand-ins, where NVIDIA's packages put the real files."""
    shutil.copytree(dcgm.BINDINGS, root / BINDINGS[major], ignore=lambda *_: ["__pycache__"])
    folder, name = root / libraries, f"libdcgm.so.{major}"
    _write(folder / f"{name}.0.0", compiled("dcgm"))
    (folder / name).symlink_to(f"{name}.0.0")
    _write(folder / f"libdcgmmodulehealth.so.{major}", "of the engine")
    _write(root / "usr/bin/nv-hostengine", "the engine")
    package = {4: "datacenter-gpu-manager-4-core", 3: "datacenter-gpu-manager"}[major]
    _write(root / f"usr/share/doc/{package}/copyright", "the licence")
    link = f"-L{folder}", f"-l:{name}"
    _run("cc", "-xc", "-", "-o", root / "usr/bin/dcgmi", *link, input=_DCGMI)
    return root


class Builder:
    """buildah, with all that it stores under one folder."""

    def __init__(self, directory):
        assert os.geteuid() == 0, "building the image needs root"
        for name in ("buildah", "debootstrap"):
            assert shutil.which(name), f"no {name}; run: sh tests/testbed/system-packages.sh"
        self.directory = directory
        storage = f'graphroot = "{directory}/images"\nrunroot = "{directory}/run"\n'
        _write(directory / "storage.conf", f'[storage]\ndriver = "vfs"\n{storage}')
        (directory / "tmp").mkdir()
        self.settings = {
            "BUILDAH_ISOLATION": "chroot",
            "STORAGE_DRIVER": "vfs",
            "CONTAINERS_STORAGE_CONF": str(directory / "storage.conf"),
            "TMPDIR": str(directory / "tmp"),
        }
        self._cache = _bootstrapped()
        _write_package_settings(directory / "settings")
        self.image_of(BASE, self._cache / "base.tar", directory / "settings")

    def _run(self, *command):
        return _run(*APART, *command, env=os.environ | self.settings)

    def buildah(self, *arguments):
        return self._run("buildah", *arguments)

    def make(self, target, **variables):
        variables = {"ENGINE": "buildah", "BASE_IMAGE": BASE} | variables
        return self._run("make", "-C", ROOT, target, *(f"{k}={v}" for k, v in variables.items()))

    def image_of(self, name, *sources):
        container = self.buildah("from", "scratch")
        for source in sources:
            self.buildah("add", container, source, "/")
        path = "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        self.buildah("config", path, container)
        self.buildah("commit", "--rm", container, name)
        return name

    @contextmanager
    def container(self, image):
        container = Container(self, image)
        try:
            yield container
        finally:
            self.buildah("rm", container.name)

    @contextmanager
    def registry(self):
        """Gives its address."""
        address = f"127.0.0.1:{free_port()}"
        storage = {"filesystem": {"rootdirectory": str(self.directory / "registry")}}
        config = {"version": "0.1", "storage": storage, "http": {"addr": address}}
        _write(self.directory / "registry.json", json.dumps(config))
        command = self._cache / "docker-registry", "serve", self.directory / "registry.json"
        server = Process(command, self.directory / "registry.log")

        def answers():
            try:
                return urllib3.request("GET", f"http://{address}/v2/", retries=False).status == 200
            except urllib3.exceptions.HTTPError:
                return False

        try:
            server.wait_until(answers, "the registry answers")
            yield address
        finally:
            server.kill()


class Container:
    def __init__(self, builder, image):
        self.builder = builder
        self.name = builder.buildah("from", "--pull-never", image)
        # With vfs this is a plain folder, and no mount.
        self.root = Path(builder.buildah("mount", self.name))
        self.config = json.loads(builder.buildah("inspect", self.name))["OCIv1"]["config"]

    def run(self, *command):
        def run(volume, words):
            self.builder.buildah("run", volume, self.name, "--", *words)

        return _output_of(command, run)

    def files(self, pattern):
        return {str(path.relative_to(self.root)) for path in self.root.rglob(pattern)}


class Pod:
    """Does for the chart's DaemonSet what a kubelet would, on a simulated node."""

    def __init__(self, container, node, objects, read_only=True):
        self._container, self._node = container, node
        by_kind = {each["kind"]: each for each in objects}
        spec = by_kind["DaemonSet"]["spec"]["template"]["spec"]
        (self._spec,) = spec["containers"]
        self._files = by_kind["ConfigMap"]["data"]
        self._read_only = read_only and self._spec["securityContext"]["readOnlyRootFilesystem"]
        sources = {volume["name"]: self._source(volume) for volume in spec["volumes"]}
        self._mounts = {
            mount["mountPath"]: (sources[mount["name"]], mount.get("readOnly", False))
            for mount in self._spec["volumeMounts"]
        }
        account = node.directory / "account"
        _write(account / "token", node.token)
        _write(account / "ca.crt", node.cluster.ca.read_bytes())
        self._mounts[_ACCOUNT] = account, True
        gibibytes = int(self._spec["resources"]["limits"]["memory"].removesuffix("Gi"))
        fields = {
            "spec.nodeName": node.name,
            "metadata.namespace": "gpuwarden",
            "metadata.labels['app.kubernetes.io/instance']": "gpuwarden",
            "limits.memory": gibibytes << 30,
        }

        def value_from(fieldRef=None, resourceFieldRef=None):
            return fields[fieldRef["fieldPath"] if fieldRef else resourceFieldRef["resource"]]

        self._variables = {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": node.cluster.port,
            **{
                e["name"]: e.get("value") or value_from(**e["valueFrom"]) for e in self._spec["env"]
            },
            "GPUWARDEN_LISTEN": "127.0.0.1:0",
        }

    def _source(self, volume):
        """No path of this machine is ever taken as the chart names it."""
        node = self._node
        if "configMap" in volume:
            for name, text in self._files.items():
                _write(node.directory / "config" / name, text)
            return node.directory / "config"
        node.state_file.parent.mkdir(exist_ok=True)
        return {
            "/": node.machine.root,
            "/dev/kmsg": node.machine.kmsg,
            "/var/lib/gpuwarden": node.state_file.parent,
        }[volume["hostPath"]["path"]]

    def connect(self, engine):
        """The stand-in library opens no socket: it talks to its engine through files beside it."""
        self._mounts["/engine"] = engine.folder, False
        for name in ("script", "calls"):
            (link := self._container.root / LIBRARIES / name).unlink(missing_ok=True)
            link.symlink_to(f"/engine/{name}")

    def _command(self, *command, more_volumes=()):
        mounts = dict(self._mounts)
        kmsg, _ = mounts.pop("/dev/kmsg")
        (dev := self._node.directory / "dev").mkdir(exist_ok=True)
        # buildah's chroot passes over a volume under /dev, and shows the /dev that it sees itself.
        # So it is given one that does not have the real kernel log.
        steps = [
            ("mount", "-t", "tmpfs", "dev", dev),
            ("cp", "-a", "/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", dev),
            ("touch", dev / "kmsg"),
            ("mount", "--bind", kmsg, dev / "kmsg"),
            ("mount", "--rbind", dev, "/dev"),
        ]
        if self._read_only:
            # buildah has no flag for it. This changes only the container's own mount.
            command = "sh", "-c", 'mount -o remount,bind,ro / && exec "$@"', "sh", *command
        volumes = [f"--volume={s}:{t}:{'ro' if ro else 'rw'}" for t, (s, ro) in mounts.items()]
        volumes += more_volumes
        variables = [f"--env={name}={value}" for name, value in self._variables.items()]
        options = *volumes, *variables, *["--cap-add=CAP_SYS_ADMIN"] * self._read_only
        run = "buildah", "run", *options, self._container.name, "--", *command
        script = " && ".join(shlex.join(map(str, step)) for step in [*steps, ("exec", *run)])
        return [*APART, "sh", "-c", script]

    def run(self, *command):
        def run(volume, words):
            env = os.environ | self._container.builder.settings
            _run(*self._command(*words, more_volumes=[volume]), env=env)

        return _output_of(command, run)

    def start(self):
        node = self._node
        for inside, outside in {"/dev/kmsg": node.machine.kmsg, "/host": node.machine.root}.items():
            status = outside.stat()
            assert not outside.is_char_device() and not outside.samefile("/")
            assert self.run("stat", "-c", "%d %i", inside) == f"{status.st_dev} {status.st_ino}"
        assert "mode: isolate" in self._files["config.yaml"].splitlines()
        entrypoint = self._spec.get("command") or self._container.config["Entrypoint"]
        command = self._command(*entrypoint, *self._spec["args"])
        node.launch(command, self._container.builder.settings)
        node.wait(lambda: node.http("/readyz").status == 200, "the agent is ready")
