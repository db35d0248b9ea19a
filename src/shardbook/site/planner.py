"""Give the planner the job script of `finetune`, from the zips' own template and profile."""

import json

from shardbook.book import Book
from shardbook.job import Job
from shardbook.render import render

# Numbers that no script holds. The planner puts its own in their place.
BLANKS = {"nodes": 987654301, "gpus": 987654302, "cores": 987654303, "memory": 987654304}


def job_blanks(book: Book) -> str:
    example, profile = book.example("finetune"), book.profile
    manifest = example.manifest

    def script(nodes: int) -> str:
        gpus, cores, memory = BLANKS["gpus"], BLANKS["cores"], BLANKS["memory"]
        job = Job(nodes, gpus, gpus, cores, memory, min(manifest.minutes, profile.max_minutes))
        return render("job.sbatch", example=example, profile=profile, job=job)

    cores = min(manifest.cores_per_gpu, profile.cores_per_node // profile.gpus_per_node)
    data = {
        "scripts": {"one": script(1), "several": script(BLANKS["nodes"])},
        "blanks": BLANKS,
        "perGpu": {"cores": cores, "memory": manifest.memory_gb_per_gpu},
        "cluster": {
            "name": profile.name,
            "gpus": profile.gpus_per_node,
            "memory": profile.memory_gb_per_node,
            "nodes": profile.max_nodes,
        },
    }
    text = json.dumps(data).replace("<", "\\u003c")  # or a profile's text could end the element
    return f'<script type="application/json" id="job-blanks">{text}</script>'
