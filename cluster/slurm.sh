#!/usr/bin/env bash
# sbatch cluster/slurm.sh sweep.yaml [ARGUMENT...], from a shared folder and an environment that has ray-sweeps.
# For GPU nodes add --gpus-per-node. Before its time limit, the job requeues itself and goes on.
#SBATCH --job-name=ray-sweeps
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
most_restarts=20

export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=file:///dev/null
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN

# This script runs on the first node, which becomes the head.
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
head_ip=$(scontrol show node "${nodes[0]}" | grep -oP 'NodeAddr=\K\S+' | xargs getent ahostsv4 | awk 'NR == 1 {print $1}')
address=$head_ip:$((20000 + SLURM_JOB_ID % 10000))

start_node() {
  local node=$1
  shift
  # Some releases of srun do not inherit --cpus-per-task, and would bind a whole Ray node to one CPU.
  srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$node" \
    ray start "$@" --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" --block &
}

wait_for_nodes() {
  local count="import ray; ray.init('$address', logging_level='ERROR'); print(sum(n['Alive'] for n in ray.nodes()))"
  until [ "$(timeout 60 python -c "$count" 2>/dev/null)" = "$1" ]; do
    if ((SECONDS > 600)) || [ "$(jobs -pr | wc -l)" -lt "$1" ]; then
      echo "error: Ray did not come up on $1 node(s). Its own messages are above." >&2
      exit 1
    fi
    sleep 2
  done
}

start_node "${nodes[0]}" --head --node-ip-address="$head_ip" --port="${address##*:}" --include-dashboard=false
wait_for_nodes 1
for node in "${nodes[@]:1}"; do start_node "$node" --address="$address"; done
wait_for_nodes "${#nodes[@]}"

# Slurm requeues a job that it pre-empts, but not one that reaches its limit. It ends the nodes with the job.
arguments=()
for each in "$@"; do
  [[ $each == --fresh && ${SLURM_RESTART_COUNT:-0} -gt 0 ]] || arguments+=("$each")
done
python -m sweeps.run "${arguments[@]}" --address "$address" &
sweep=$! status=0 out_of_time=
trap 'out_of_time=1; kill -TERM $sweep' USR1
wait $sweep || status=$?
if [ "$out_of_time" ]; then
  wait $sweep && status=0 || status=$?
  if ((status == 143 && ${SLURM_RESTART_COUNT:-0} < most_restarts)); then scontrol requeue "$SLURM_JOB_ID"; fi
fi
exit $status
