# Three launches, to compare. A real job has the last line alone, and you submit it again.
folder="${CHECK_DIR:-job-$SLURM_JOB_ID}"
launch "$@" --name unbroken --checkpoints "$folder/unbroken"
launch "$@" --name stopped --checkpoints "$folder/checkpoints" --background --stop-after 10
launch "$@" --name resumed --checkpoints "$folder/checkpoints" --background
