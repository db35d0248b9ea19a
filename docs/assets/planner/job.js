// Fill in the job script of `finetune`. The site's build has rendered it with blanks for numbers.

/**
 * @typedef {object} Blanks
 * @property {{one: string, several: string}} scripts by the number of nodes
 * @property {Record<"nodes" | "gpus" | "cores" | "memory", number>} blanks
 * @property {{cores: number, memory: number}} perGpu
 * @property {{name: string, gpus: number, memory: number, nodes: number | null}} cluster
 */

/**
 * `finetune` shards everything over all ranks, and takes no mixture of experts.
 * @param {import("./search.js").Task} task
 * @param {import("./memory.js").Layout} layout
 */
export function finetuneRuns({ shape }, { dp, tp, cp, pp, zero, shard }) {
  return !shape.mixture && tp * cp * pp === 1 && (dp === 1 || (zero === 3 && shard === dp));
}

/**
 * @param {Blanks} template
 * @param {import("./time.js").Machine} machine
 */
export function jobScript({ scripts, blanks, perGpu, cluster }, machine) {
  const gpus = Math.min(machine.gpus, machine.perNode);
  const nodes = machine.gpus / gpus;
  const memory = Math.min(gpus * perGpu.memory, cluster.memory);
  const values = { nodes, gpus, cores: gpus * perGpu.cores, memory };
  let script = nodes > 1 ? scripts.several : scripts.one;
  for (const name of /** @type {const} */ (["nodes", "gpus", "cores", "memory"])) {
    script = script.replaceAll(String(blanks[name]), String(values[name]));
  }
  const limits = [
    gpus > cluster.gpus && `has ${cluster.gpus} GPUs a node`,
    cluster.nodes && nodes > cluster.nodes && `allows ${cluster.nodes} nodes a job`,
  ].filter(Boolean);
  const warning = limits.length
    ? `The script is for ${cluster.name}, which ${limits.join(" and ")}.`
    : "";
  return { script, warning };
}

/**
 * @param {import("./search.js").Task} task
 * @param {import("./memory.js").Layout} layout
 */
export function submitCommand({ batch, sequence, bytes }, { rows, recompute }) {
  return [
    "sbatch job.sbatch --model YOUR_MODEL --data YOUR_DATA.jsonl",
    `--batch ${batch} --length ${sequence} --micro-batch ${rows}`,
    ...(recompute === "none" ? ["--keep-activations"] : []),
    ...(bytes === 4 ? ["--precision float32"] : []),
  ].join(" ");
}
