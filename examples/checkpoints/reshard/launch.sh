folder="${CHECK_DIR:-job-$SLURM_JOB_ID}/checkpoints"
launch "$@" --checkpoints "$folder" --layouts fsdp --stop-after 10
ranks_per_node=$(((ranks_per_node + 1) / 2))  # go on with half of each node's GPUs
launch "$@" --checkpoints "$folder" --layouts tensor pipeline ddp
