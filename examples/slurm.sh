#!/usr/bin/env bash
# Runs a study on a Slurm allocation. It has never run under Slurm.
# With noisestudy's environment active, and your home and the store on a shared file system:
#   sbatch examples/slurm.sh study.yaml /shared/results
# A job that is preempted or out of time goes on from its checkpoints when it is submitted again.
#SBATCH --job-name=noisestudy
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

study=$1 out=$2
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
address=${nodes[0]}:$port
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
ray get-auth-token --generate >/dev/null

# Slurm ends these steps with the job, so nothing calls `ray stop`, which would also end your other jobs' Ray.
start_on() {
  srun --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" "${@:2}" &
}

start_on "${nodes[0]}" --head --port="$port" --include-dashboard=false
until ray health-check --address="$address" 2>/dev/null; do sleep 2; done
for node in "${nodes[@]:1}"; do start_on "$node" --address="$address"; done

python - "$address" "${#nodes[@]}" <<'PYTHON'
import sys, time, ray
ray.init(address=sys.argv[1])
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(2)
PYTHON

exec noisestudy run "$study" --address "$address" --out "$out"
