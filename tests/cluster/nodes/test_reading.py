"""Who reads data in object storage, and with whose credentials."""

import os
from pathlib import Path
from unittest.mock import patch

import pyarrow.fs
import pytest
import ray
from support import IMAGES, assert_same_tables, command, job, saved

import fpray
from fpray.cluster.shards import ShardQueue

SECRET = "the-drivers-own-secret"
JOB = job(1000, "s3://bucket/reading", explainer={"name": "random", "patch_size": 14}, verdict={"sample": 0})


@pytest.fixture(params=["with credentials", "without"])
def cluster(request, s3, start_nodes, tmp_path):
    """Its nodes, the head too, are started without the driver's credentials, and with others or none."""
    pyarrow.fs.copy_files(str(IMAGES), "s3://bucket/reading/test.parquet")
    with patch.dict(os.environ):
        del os.environ["AWS_ENDPOINT_URL"]
        if request.param == "without":
            del os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
        (tmp_path / "private").mkdir()
        nodes = start_nodes(tmp_path / "private")
    ray.init(nodes.cluster.address, log_to_driver=False)
    yield request.param, Path(nodes.cluster.head_node.get_logs_dir_path())
    ray.shutdown()
    nodes.cluster.shutdown()


def test_workers_read_the_store_if_they_can_and_no_secret_is_logged(cluster, tmp_path, monkeypatch):
    credentials, logs = cluster
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "driver")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    with patch.object(ShardQueue, "read_here", autospec=True, side_effect=ShardQueue.read_here) as read_here:
        result = command("run", saved(JOB, tmp_path), "--out", tmp_path / "run")
    assert result.code == 0, result.err
    has_fallen_back = credentials == "without"
    assert read_here.called == ("reads the data for all workers" in result.err) == has_fallen_back

    local = JOB | {"data": {"source": str(IMAGES), "limit": 1000}}
    assert_same_tables(fpray.open(tmp_path / "run"), fpray.run(local, tmp_path / "local"))
    files = [path for path in (*logs.rglob("*"), *(tmp_path / "run").rglob("*")) if path.is_file()]
    assert SECRET not in result.err and not [path for path in files if SECRET.encode() in path.read_bytes()]
