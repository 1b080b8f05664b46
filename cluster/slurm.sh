#!/usr/bin/env bash
# sbatch cluster/slurm.sh sweep.yaml [ARGUMENT...], from a shared folder and an environment that has ray-sweeps.
# For GPU nodes add --gpus-per-node. A requeued job resumes the sweep.
#SBATCH --job-name=ray-sweeps
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@120
#SBATCH --requeue
set -euo pipefail

export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=file:///dev/null
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN

# This script runs on the first node, which becomes the head.
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
head_ip=$(getent ahostsv4 "${nodes[0]}" | awk '{print $1; exit}')
port=$((20000 + SLURM_JOB_ID % 10000))
held=(--num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" --block)

srun --nodes=1 --ntasks=1 --nodelist="${nodes[0]}" \
  ray start --head --node-ip-address="$head_ip" --port="$port" --include-dashboard=false "${held[@]}" &
for _ in {1..60}; do
  ray health-check --address="$head_ip:$port" 2>/dev/null && break
  sleep 2
done
for node in "${nodes[@]:1}"; do
  srun --nodes=1 --ntasks=1 --nodelist="$node" ray start --address="$head_ip:$port" "${held[@]}" &
done

# exec, so that Slurm's signal reaches the sweep. Slurm ends the nodes with the job.
exec python -m sweeps.run "$@" --address "$head_ip:$port"
