// What one GPU holds at its fullest. docs/performance/formulas.md explains each term.

import { layerParameters } from "./families.js";

/** @typedef {import("./families.js").Shape} Shape */

/**
 * @typedef {object} Layout
 * @property {number} dp ranks that each take other rows
 * @property {number} tp
 * @property {number} cp
 * @property {number} pp
 * @property {number} ep the experts are spread over this many of the dp x cp ranks
 * @property {number} zero 0 for DDP, or ZeRO's stage
 * @property {number} shard how many of the dp x cp ranks share a state out; fewer is HSDP
 * @property {"none" | "selective" | "full"} recompute
 * @property {number} rows in a micro-batch
 * @property {number} microBatches in a step
 */

/**
 * @typedef {object} Work
 * @property {Shape} shape
 * @property {number} sequence
 * @property {number} bytes of a number in the passes: 2 for bf16, or 4
 */

/**
 * Bytes for so many parameters. ZeRO's stages 1 and 2 keep weights and gradients in the passes'
 * type, and a float32 copy with the optimizer. DDP and FSDP keep all in float32.
 * @param {number} count
 * @param {number} zero
 * @param {number} shard
 * @param {number} bytes
 */
export function states(count, zero, shard, bytes) {
  const each = zero === 1 || zero === 2 ? bytes : 4;
  return {
    weights: (each * count) / (zero >= 3 ? shard : 1),
    gradients: (each * count) / (zero >= 2 ? shard : 1),
    optimizer: ((16 - 2 * each) * count) / (zero >= 1 ? shard : 1),
  };
}

/**
 * The parameters of the first or the last stage, before data parallelism shares them out.
 * @param {Shape} shape
 * @param {Layout} layout
 * @param {boolean} isLast
 */
export function stageOf(shape, { tp, pp, ep }, isLast) {
  const layers = isLast ? Math.floor(shape.layers / pp) : Math.ceil(shape.layers / pp);
  const { dense, experts } = layerParameters(shape);
  const table = shape.vocabulary * shape.width;
  const ends = pp === 1 ? (shape.tied ? 1 : 2) * table : table;
  return {
    layers,
    dense: (dense * layers) / shape.layers / tp,
    experts: (experts * layers) / shape.layers / tp / ep,
    root: (ends + (pp === 1 || !isLast ? shape.rest : 0)) / tp,
  };
}

/**
 * Bytes that one layer keeps of one token, before tensor parallelism divides them.
 * @param {Work} work
 * @param {Layout} layout
 */
function keptByLayer({ shape, bytes }, { zero, tp }) {
  const { width, queryWidth, keyWidth, mixture } = shape;
  const sparse = mixture ? mixture.layers / shape.layers : 0;
  const routed = mixture ? mixture.active * mixture.hidden + mixture.sharedHidden : 0;
  const hidden = (1 - sparse) * shape.hidden + sparse * routed;
  const stream = zero === 0 ? 4 : bytes; // autocast leaves the sum between layers in float32
  // Each norm keeps its input and its result in float32. What follows it keeps a whole copy of
  // that on each tensor-parallel rank; under autocast, each of five matrices has its own.
  const copies = zero === 0 && bytes === 2 ? 5 : 2;
  const norms = 2 * 8 * width + copies * bytes * width * tp;
  const attention = bytes * 2 * (queryWidth + keyWidth);
  const sent = sparse * 2 * bytes * width * (mixture?.active ?? 0);
  return {
    none: norms + attention + bytes * (shape.gated ? 4 : 2) * hidden + sent,
    selective: stream * width + bytes * (2 * queryWidth + keyWidth + hidden + width * tp),
    full: stream * width,
  };
}

/**
 * @param {Work} work
 * @param {Layout} layout
 * @param {boolean} isLast
 */
export function stageMemory(work, layout, isLast) {
  const { shape, bytes } = work;
  const { zero, shard, tp, pp, ep, recompute, microBatches } = layout;
  const stage = stageOf(shape, layout, isLast);
  const dense = states(stage.dense + stage.root, zero, shard, bytes);
  const experts = states(stage.experts, zero, Math.max(1, shard / ep), bytes);
  const gradients = dense.gradients + experts.gradients;

  const tokens = (layout.rows * work.sequence) / layout.cp / tp;
  const kept = keptByLayer(work, layout);
  const inFlight = isLast ? 1 : Math.min(pp, microBatches);
  const activations = tokens * kept[recompute] * stage.layers * inFlight;
  const hasLoss = isLast || pp === 1;
  const layer = (stage.dense + stage.experts) / stage.layers;
  // A layer's backward pass has that layer's values, and a few gradients of the widest of them.
  const working = tokens * ((recompute === "none" ? 0 : kept.none) + 2 * bytes * shape.hidden);
  const casts = zero === 0 && bytes === 2 ? 2 * (stage.dense + stage.experts + stage.root / 2) : 0;
  const gathered = zero === 3 ? bytes * (stage.root + layer) : 0;
  const earlier = microBatches > 1 ? gradients : 0; // of the micro-batches before this one
  // The logarithms of the probabilities and two gradients of them, all in float32. A loss over
  // split logits is made of smaller operations, and holds a fourth tensor of that size.
  const perLogit = tp > 1 ? 16 : 12;

  const moments = [
    // The loss.
    {
      gradients: earlier,
      activations,
      logits: hasLoss ? tokens * (perLogit * shape.vocabulary + (8 + bytes * tp) * shape.width) : 0,
      buffers: gathered + casts,
    },
    // The last layer's backward pass, with the next one's weights on their way.
    {
      gradients: earlier,
      activations: activations + working,
      logits: 0,
      buffers: zero === 3 ? gathered + bytes * (2 * layer + stage.root / 2) : casts,
    },
    // The end of the backward pass: all gradients, and the last of them on their way out.
    {
      gradients,
      activations: activations * (1 - 1 / inFlight),
      logits: 0,
      buffers: zero === 3 ? Math.max((4 + bytes) * stage.root, gathered + 10 * layer) : 0,
    },
  ];
  const totals = moments.map((m) => m.gradients + m.activations + m.logits + m.buffers);
  const [weights, optimizer] = [
    dense.weights + experts.weights,
    dense.optimizer + experts.optimizer,
  ];
  const most = Math.max(...totals);
  const parts = { weights, optimizer, ...moments[totals.indexOf(most)] };
  return { parts, total: weights + optimizer + most, gradients };
}

/**
 * That of the fuller end of the pipeline.
 * @param {Work} work
 * @param {Layout} layout
 */
export function memory(work, layout) {
  const first = stageMemory(work, layout, false);
  const last = layout.pp > 1 ? stageMemory(work, layout, true) : first;
  return last.total > first.total ? last : first;
}
