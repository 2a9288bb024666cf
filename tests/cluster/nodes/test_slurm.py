"""`slurm.sh` under a real Slurm, whose two nodes are both this machine."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from psutil import process_iter
from support import ROOT, job, saved, wait_for

import fpray

ADDRESS = "10.0.0.1"
CONFIG = """
ClusterName=test
SlurmctldHost={host}({address})
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=first NodeHostname={host} NodeAddr={address} Port=17001 CPUs=1 RealMemory=9000
NodeName=second NodeHostname={host} NodeAddr={address} Port=17002 CPUs=1 RealMemory=9000
PartitionName=all Nodes=ALL Default=YES State=UP
"""
JOB = job(1000, explainer={"name": "random", "patch_size": 14}, verdict={"sample": 0})


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """The environment of a shell on its login node."""
    if not shutil.which("slurmctld"):
        pytest.skip("needs Debian's slurm-wlm")
    folder = tmp_path_factory.mktemp("slurm")
    host = socket.gethostname().split(".")[0]
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, host=host, address=ADDRESS))
    (folder / "hosts").write_text(f"127.0.0.1 localhost\n{ADDRESS} {host} first second\n")
    (folder / "key").write_bytes(os.urandom(64))
    # Both last only within this namespace. Ray takes no further node at the address 127.0.0.1.
    subprocess.run(["ip", "address", "add", f"{ADDRESS}/32", "dev", "lo"], check=True)
    subprocess.run(["mount", "--bind", folder / "hosts", "/etc/hosts"], check=True)

    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    environment["SLURM_CONF"] = str(folder / "slurm.conf")
    files = [f"--{name}={folder}/{file}" for name, file in [("socket", "munge"), ("key-file", "key")]]
    files += [f"--{name}-file={folder}/munge.{name}" for name in ("pid", "seed")]
    daemons = [subprocess.Popen(["munged", "--foreground", "--force", *files])]
    wait_for((folder / "munge").exists)
    for command in (["slurmctld"], ["slurmd", "-N", "first"], ["slurmd", "-N", "second"]):
        daemons.append(subprocess.Popen([*command, "-D"], env=environment))
    wait_for(
        lambda: subprocess.run(["sinfo", "-ho", "%D %t"], env=environment, capture_output=True).stdout == b"2 idle\n",
        60,
    )
    yield environment
    for daemon in daemons:
        daemon.kill()
    subprocess.run(["umount", "/etc/hosts"], check=True)


@pytest.mark.parametrize("n_nodes", [1, 2])
def test_a_job_runs_on_all_its_nodes_and_leaves_no_process(slurm, tmp_path, n_nodes):
    command = [
        "sbatch",
        "--wait",
        f"--nodes={n_nodes}",
        "--cpus-per-task=1",
        "--mem=8G",
        "--output=log",
        ROOT / "slurm.sh",
    ]
    environment = slurm | {"RAY_TMPDIR": f"/tmp/slurm-{os.urandom(4).hex()}"}
    ended = subprocess.run([*command, "run", saved(JOB, tmp_path), "--out", "run"], cwd=tmp_path, env=environment)
    assert ended.returncode == 0, (tmp_path / "log").read_text()
    raylets = list(Path(environment["RAY_TMPDIR"]).glob("*/session_2*/logs/raylet*.out"))
    assert len(raylets) == {1: 1, 2: 3}[n_nodes]
    wait_for(
        lambda: (
            not any(environment["RAY_TMPDIR"] in " ".join(p.info["cmdline"] or []) for p in process_iter(["cmdline"]))
        )
    )
    shutil.rmtree(environment["RAY_TMPDIR"])
    counts = fpray.open(tmp_path / "run").sql("SELECT count(DISTINCT input_id), count(*), count(error) FROM traces")
    assert counts.fetchall() == [(1000, 1000, 0)]
