"""A two-node Ray cluster on loopback, in a network namespace of its own. Run as a script, this file is the cluster."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

ADDRESS = "127.0.0.1:6379"
PLUGIN = str(Path(__file__).parent / "plugin")


def obstacle():
    if find_spec("ray") is None:
        return "Ray is not installed"
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        return "unshare and nsenter are not installed"
    tried = subprocess.run(["unshare", "--net", "true"], capture_output=True, text=True)
    return f"cannot make a network namespace: {tried.stderr.strip()}" if tried.returncode else None


class Cluster:
    def __init__(self):
        # Ray puts sockets here, and their paths must be short.
        self.folder = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))
        # Without this file Ray asks the cloud's metadata service where it is, even with usage statistics off.
        (self.folder / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        self.environment = os.environ | {
            "HOME": str(self.folder),
            "TMPDIR": str(self.folder),
            "RAY_TMPDIR": str(self.folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            # Despite its name, this makes Ray take 127.0.0.1 for its address on any system, without probing.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "PYTHONPATH": os.pathsep.join(filter(None, [PLUGIN, os.environ.get("PYTHONPATH")])),
        }
        self.process = subprocess.Popen(
            ["unshare", "--net", sys.executable, "-P", __file__],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def wait(self):
        assert "ready\n" in iter(self.process.stdout.readline, ""), "the cluster did not start"

    def processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def python(self, *arguments, cwd, env=None):
        """Starts a Python process inside the namespace."""
        return subprocess.Popen(
            ["nsenter", f"--net=/proc/{self.process.pid}/ns/net", sys.executable, "-P", *arguments],
            cwd=cwd,
            env=self.environment | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def remove_gpu_node(self):
        print(file=self.process.stdin, flush=True)
        self.wait()

    def stop(self):
        started = [*self.processes(), psutil.Process(self.process.pid)]
        for process in started:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.communicate()
        psutil.wait_procs(started, timeout=2)
        shutil.rmtree(self.folder, ignore_errors=True)


def _serve():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    with socket.socket() as handle:
        set_flags, up = 0x8914, 1
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))
    from ray import cluster_utils

    cluster = cluster_utils.Cluster()
    common = {"node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20, "include_dashboard": False}
    # AOTInductor's message names the compiler that it misses, which shows the node that a target ran on.
    os.environ["CXX"] = "compiler-of-the-cpu-node"
    cluster.add_node(num_cpus=2, num_gpus=0, gcs_server_port=int(ADDRESS.partition(":")[2]), **common)
    os.environ["CXX"] = "compiler-of-the-gpu-node"
    gpu_node = cluster.add_node(num_cpus=0, num_gpus=1, **common)
    print("ready", flush=True)
    if sys.stdin.readline():
        cluster.remove_node(gpu_node)
        print("ready", flush=True)
        sys.stdin.read()
    cluster.shutdown()


if __name__ == "__main__":
    _serve()
