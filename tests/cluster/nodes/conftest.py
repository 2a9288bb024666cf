"""A real Ray of several nodes and a real S3 server, on loopback. Run these with `make test-cluster`."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import pytest
import ray
from pyarrow.fs import S3FileSystem
from ray._private import services
from ray.cluster_utils import Cluster
from support import wait_for

S3_PORT = 8333
GATE_PORT = 8334


@pytest.fixture(scope="session", autouse=True)
def sealed():
    if not os.environ.get("FPRAY_SEALED"):
        pytest.skip("these run under tests/cluster/nodes/sealed")
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    os.environ.update(AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test", AWS_DEFAULT_REGION="us-east-1")
    os.environ.update(AWS_ENDPOINT_URL=f"http://127.0.0.1:{GATE_PORT}")


class Gate:
    """Stands before the S3 server and, while shut, cuts every connection as an outage would."""

    def __init__(self):
        self.shut = False
        self.cut = 0
        listener = socket.create_server(("127.0.0.1", GATE_PORT))
        threading.Thread(target=self.accept, args=[listener], daemon=True).start()

    def accept(self, listener):
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", S3_PORT))
            for pair in (ends, ends[::-1]):
                pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self.carry, args=pair, daemon=True).start()

    def carry(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not self.shut:
                sink.sendall(data)
            if self.shut:
                self.cut += 1
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="session")
def s3(sealed, tmp_path_factory):
    """SeaweedFS with the bucket `bucket`. Gives the gate."""
    weed = os.environ.get("FPRAY_WEED") or shutil.which("weed")
    if not weed:
        pytest.skip("needs SeaweedFS's `weed`, on the PATH or in FPRAY_WEED")
    folder = tmp_path_factory.mktemp("s3")
    keys = [{"accessKey": "test", "secretKey": "test"}, {"accessKey": "driver", "secretKey": "the-drivers-own-secret"}]
    user = {"name": "test", "credentials": keys, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    options = [f"-dir={folder}", f"-s3.config={folder}/s3.json", f"-s3.port={S3_PORT}", "-volume.port=8380"]
    options += ["-ip=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=100"]
    server = subprocess.Popen([weed, "server", "-s3", *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def ready():
        with suppress(OSError):
            store = S3FileSystem(endpoint_override=f"http://127.0.0.1:{S3_PORT}", allow_bucket_creation=True)
            store.create_dir("bucket")
            with store.open_output_stream("bucket/ready") as stream:
                return stream.write(b"yes")

    wait_for(ready)
    yield Gate()
    server.kill()


class Nodes:
    """A head with no cores, and workers to which the folder `private` looks empty, as on another machine."""

    def __init__(self, private):
        self.private = private
        head = {"num_cpus": 0, "include_dashboard": True, "object_store_memory": 200 << 20}
        health = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
        self.cluster = Cluster(initialize_head=True, head_node_args=head | {"_system_config": health})
        self.workers = [self.add(), self.add()]

    def add(self, **resources):
        start = services.start_ray_process
        hiding = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs none {self.private} && exec "$@"', "-"]
        with patch.object(services, "start_ray_process", lambda line, *a, **k: start([*hiding, *line], *a, **k)):
            return self.cluster.add_node(num_cpus=1, object_store_memory=200 << 20, **resources)


@pytest.fixture(scope="session")
def start_nodes():
    return Nodes


@pytest.fixture(scope="module")
def nodes(sealed, tmp_path_factory):
    started = Nodes(tmp_path_factory.mktemp("private"))
    ray.init(started.cluster.address, log_to_driver=False)
    yield started
    ray.shutdown()
    started.cluster.shutdown()
