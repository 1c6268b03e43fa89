#!/usr/bin/env bash
# Trains a job file on Slurm, through pre-emptions and time limits, and ends in the bits of an undisturbed run.
# Usage, on a disk that all nodes share: troupe certs tls && sbatch train.sbatch JOB_FILE OUT_FOLDER [OPTION]...
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@60

# The run saves a checkpoint when its tasks get SIGTERM, and this script must outlast it.
trap 'preempted=yes' TERM
began=$(mktemp)

# These options let the run go on when a rank is lost.
srun --no-kill --wait=0 --kill-on-bad-exit=0 --cpus-per-task="$SLURM_CPUS_ON_NODE" \
  troupe train "$1" --out "$2" --resume --tls tls "${@:3}"

# srun's status is that of any rank that was lost, so the run's own result decides.
reason=$([[ $2/result.json -nt $began ]] && grep -m1 -oP '"reason": *"\K\w+' "$2/result.json")
rm "$began"
# Slurm requeues a job that it pre-empts, but not one that nears its time limit.
if [[ $reason == cancelled && -z ${preempted:-} ]]; then scontrol requeue "$SLURM_JOB_ID"; fi
[[ $reason == finished || $reason == early_stopping ]]
