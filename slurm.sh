#!/bin/bash
# One fpray command on the nodes of a Slurm job: see docs/clusters.md. Activate the environment that has fpray, and:
#   sbatch --nodes 2 --gpus-per-node 4 --time 4:00:00 slurm.sh run jobs/llama-3.1.yaml --out runs/llama
# After a time limit or a preemption, the same command resumes.
#SBATCH --job-name=fpray
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

if [ "$SLURM_JOB_NUM_NODES" = 1 ]; then
  exec fpray "$@" # It starts a Ray of its own, on the cores and GPUs that the job was given.
fi

# Other users share these machines, so Ray admits only those who have this job's token.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://none
export RAY_TMPDIR=${RAY_TMPDIR:-/tmp/fpray-$SLURM_JOB_ID}
# This machine's address on the way to another of the job's. Its name may stand for loopback.
address=$(python -c 'import socket, sys
route = socket.socket(type=socket.SOCK_DGRAM)
route.connect((sys.argv[1], 1))
print(route.getsockname()[0])' "$(scontrol show hostnames | tail -n 1)")
free_port() { python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])'; }
port=$(free_port)
options=(--block --min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0 --object-store-memory 4000000000)

# The head does no work. With this file in its home, it doesn't ask cloud metadata addresses where it is.
mkdir -p "$RAY_TMPDIR/home"
echo '{}' >"$RAY_TMPDIR/home/ray_bootstrap_config.yaml"
HOME=$RAY_TMPDIR/home ray start --head --node-ip-address "$address" --port "$port" --num-cpus 0 --num-gpus 0 \
  --include-dashboard false --ray-client-server-port "$(free_port)" "${options[@]}" >"$RAY_TMPDIR/head.log" 2>&1 &
head=$!
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
until ray health-check --address "$address:$port" 2>/dev/null; do
  kill -0 "$head" 2>/dev/null || { cat "$RAY_TMPDIR/head.log" >&2; exit 1; }
  sleep 1
done

# Ray would count a machine's cores and memory, and not the job's.
memory=$(((${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_PER_TASK))}) << 20))
[ "$memory" = 0 ] || options+=(--memory "$memory")
options+=(--address "$address:$port" --num-cpus "$SLURM_CPUS_PER_TASK")
# Each has a folder of its own, as one shares its machine with the head.
srun --no-kill --kill-on-bad-exit=0 --cpus-per-task "$SLURM_CPUS_PER_TASK" \
  bash -c 'exec ray start --temp-dir "$RAY_TMPDIR/$SLURMD_NODENAME" "$@"' - "${options[@]}" >"$RAY_TMPDIR/nodes.log" 2>&1 &
nodes=$!

fpray "$@" --address "$address:$port" &
driver=$!
while kill -0 "$driver" 2>/dev/null; do
  if ! kill -0 "$nodes" 2>/dev/null; then
    echo "Ray has ended on every node:" | cat - "$RAY_TMPDIR/nodes.log" >&2
    exit 1
  fi
  sleep 1
done
wait "$driver"
