// From a config to a model's shape. The defaults and the counts are those of `transformers`.

import { Problem, quoted, Reader } from "./config.js";

/**
 * @typedef {object} Mixture
 * @property {number} layers that have experts; the others have an MLP
 * @property {number} experts
 * @property {number} active experts for each token
 * @property {number} hidden the width inside one expert
 * @property {number} sharedHidden the same, for the experts that every token uses
 * @property {number} router its parameters
 */

/**
 * @typedef {object} Shape
 * @property {number} layers
 * @property {number} width
 * @property {number} hidden the width inside the MLP
 * @property {number} vocabulary
 * @property {boolean} tied whether the head is the embedding
 * @property {number} heads
 * @property {number} keyHeads
 * @property {number} queryWidth of all heads together
 * @property {number} keyWidth
 * @property {number} attention parameters in a layer, with all of the layer's norms
 * @property {number} mlp parameters in a layer
 * @property {boolean} gated whether the MLP has three matrices
 * @property {number} rest parameters outside the layers, the embedding and the head
 * @property {Mixture} [mixture]
 */

const LAYERS = { most: 1000 };
const VOCABULARY = { most: 10_000_000 };

/**
 * A Llama, or a near relative.
 * @param {Reader} read
 * @param {number[]} defaults vocabulary, width, hidden, layers, heads, key heads, head width
 * @param {{qkvBias?: boolean, outBias?: boolean, mlpBias?: boolean, headNorms?: boolean,
 *   norms?: number, tied?: boolean}} traits
 * @returns {Shape}
 */
function llamaLike(read, defaults, traits = {}) {
  const width = read.whole("hidden_size", defaults[1]);
  const hidden = read.whole("intermediate_size", defaults[2]);
  const heads = read.whole("num_attention_heads", defaults[4]);
  const keyHeads = read.whole("num_key_value_heads", defaults[5] || heads, { ifNull: heads });
  const evenly = Math.floor(width / heads);
  const headWidth = read.whole("head_dim", defaults[6] || evenly, { ifNull: evenly });
  const [queryWidth, keyWidth] = [heads * headWidth, keyHeads * headWidth];
  const biases = (traits.qkvBias ? queryWidth + 2 * keyWidth : 0) + (traits.outBias ? width : 0);
  const norms = (traits.norms ?? 2) * width + (traits.headNorms ? 2 * headWidth : 0);
  return {
    vocabulary: read.whole("vocab_size", defaults[0], VOCABULARY),
    layers: read.whole("num_hidden_layers", defaults[3], LAYERS),
    tied: read.flag("tie_word_embeddings", traits.tied ?? false),
    ...{ width, hidden, heads, keyHeads, queryWidth, keyWidth, gated: true, rest: width },
    attention: 2 * width * (queryWidth + keyWidth) + biases + norms,
    mlp: 3 * width * hidden + (traits.mlpBias ? 2 * hidden + width : 0),
  };
}

/** @param {Reader} read */
function attentionBias(read) {
  const biased = read.flag("attention_bias", false);
  return { qkvBias: biased, outBias: biased };
}

/**
 * GPT-2 and GPT-NeoX: LayerNorm, biases, and an MLP of two matrices.
 * @param {Pick<Shape, "vocabulary" | "width" | "hidden" | "layers" | "heads" | "tied">} sizes
 * @param {boolean} biased
 * @param {number} positions
 * @returns {Shape}
 */
function gptLike(sizes, biased, positions) {
  const { width, hidden, heads } = sizes;
  return {
    ...{ ...sizes, keyHeads: heads, queryWidth: width, keyWidth: width, gated: false },
    attention: 4 * width * width + (biased ? 4 * width : 0) + 4 * width,
    mlp: 2 * width * hidden + hidden + width,
    rest: (2 + positions) * width,
  };
}

/**
 * @param {Reader} read
 * @param {Shape} shape
 * @param {{experts: number, active: number, hidden: number, sharedHidden?: number}} sizes
 * @returns {Shape}
 */
function qwenMixture(read, shape, { experts, active, hidden, sharedHidden }) {
  const [every, dense] = [read.whole("decoder_sparse_step", 1), read.numbers("mlp_only_layers")];
  const sparse = Array.from({ length: shape.layers }, (_, layer) => layer).filter(
    (layer) => experts > 0 && (layer + 1) % every === 0 && !dense.includes(layer),
  );
  const mixture = {
    ...{ layers: sparse.length, experts, sharedHidden: sharedHidden ?? 0 },
    active: read.whole("num_experts_per_tok", active),
    hidden: read.whole("moe_intermediate_size", hidden),
    router: shape.width * (experts + (sharedHidden === undefined ? 0 : 1)),
  };
  return sparse.length ? { ...shape, mixture } : shape;
}

/** @param {Reader} read */
function gemmaText(read) {
  const traits = { ...attentionBias(read), headNorms: true, norms: 4, tied: true };
  return llamaLike(read, [262208, 2304, 9216, 26, 8, 4, 256], traits);
}

/**
 * Gemma 3's image encoder, and its bridge to the language model.
 * @param {Reader} read
 * @param {number} textWidth
 */
function visionParameters(read, textWidth) {
  const width = read.whole("hidden_size", 768);
  const hidden = read.whole("intermediate_size", 3072);
  const patch = read.whole("patch_size", 16);
  const positions = Math.floor(read.whole("image_size", 224) / patch) ** 2;
  const layer = 4 * width * (width + 1) + 2 * width * hidden + hidden + width + 4 * width;
  const embedding = (read.whole("num_channels", 3) * patch * patch + 1 + positions) * width;
  const pooling = read.flag("vision_use_head", true) ? layer - width : 0;
  const layers = read.whole("num_hidden_layers", 12, LAYERS);
  return embedding + layers * layer + 2 * width + pooling + width * (textWidth + 1);
}

/**
 * @param {Reader} read
 * @returns {Shape}
 */
function deepseek(read) {
  const base = llamaLike(read, [129280, 7168, 18432, 61, 128, 128, 1]);
  const { width, heads, layers } = base;
  const queryRank = read.whole("q_lora_rank", 1536, { ifNull: 0 });
  const keyRank = read.whole("kv_lora_rank", 512);
  const [rotated, plain] = [
    read.whole("qk_rope_head_dim", 64),
    read.whole("qk_nope_head_dim", 128),
  ];
  const [value, bias] = [read.whole("v_head_dim", 128), Number(read.flag("attention_bias", false))];
  const queryWidth = heads * (rotated + plain);
  const query = queryRank ? (width + bias + 1 + queryWidth) * queryRank : width * queryWidth;
  const key = (width + bias) * (keyRank + rotated) + keyRank * (1 + heads * (plain + value));
  const experts = read.whole("num_local_experts n_routed_experts", 256);
  const hidden = read.whole("moe_intermediate_size", 2048);
  const mixture = {
    ...{ experts, hidden, router: width * experts },
    layers: Math.max(0, layers - read.whole("first_k_dense_replace", 3, { least: 0 })),
    active: read.whole("num_experts_per_tok", 8),
    sharedHidden: hidden * read.whole("n_shared_experts", 1, { least: 0 }),
  };
  const attention = query + key + (heads * value + bias + 2) * width;
  const shape = { ...base, queryWidth, keyWidth: queryWidth, keyHeads: heads, attention };
  return mixture.layers ? { ...shape, mixture } : shape;
}

/** @type {Record<string, (read: Reader) => Shape>} */
const FAMILIES = {
  llama: (read) =>
    llamaLike(read, [32000, 4096, 11008, 32, 32], {
      ...attentionBias(read),
      mlpBias: read.flag("mlp_bias", false),
    }),
  mistral: (read) => llamaLike(read, [32000, 4096, 14336, 32, 32, 8]),
  mixtral(read) {
    const shape = FAMILIES.mistral(read);
    const experts = read.whole("num_experts num_local_experts", 8);
    const sizes = { layers: shape.layers, hidden: shape.hidden, sharedHidden: 0, experts };
    const active = read.whole("num_experts_per_tok", 2);
    return { ...shape, mixture: { ...sizes, active, router: shape.width * experts } };
  },
  qwen2: (read) => llamaLike(read, [151936, 4096, 22016, 32, 32, 32], { qkvBias: true }),
  qwen2_moe(read) {
    const traits = { qkvBias: read.flag("qkv_bias", true) };
    return qwenMixture(read, llamaLike(read, [151936, 2048, 5632, 24, 16, 16], traits), {
      ...{ experts: read.whole("num_experts", 60, { least: 0 }), active: 4, hidden: 1408 },
      sharedHidden: read.whole("shared_expert_intermediate_size", 5632, { least: 0 }),
    });
  },
  qwen3: (read) =>
    llamaLike(read, [151936, 4096, 22016, 32, 32, 32, 128], {
      ...attentionBias(read),
      headNorms: true,
    }),
  qwen3_moe(read) {
    const traits = { ...attentionBias(read), headNorms: true };
    const experts = read.whole("num_local_experts num_experts", 128, { least: 0 });
    const shape = llamaLike(read, [151936, 2048, 6144, 24, 32, 4], traits);
    return qwenMixture(read, shape, { experts, active: 8, hidden: 768 });
  },
  gemma3_text: gemmaText,
  gemma3(read) {
    const shape = gemmaText(read.inner("text_config"));
    const rest = shape.rest + visionParameters(read.inner("vision_config"), shape.width);
    return { ...shape, rest, tied: read.flag("tie_word_embeddings", true) };
  },
  phi3: (read) => llamaLike(read, [32064, 3072, 8192, 32, 32]),
  gpt2(read) {
    if (read.flag("add_cross_attention", false)) {
      throw new Problem("The planner does not model GPT-2 with cross-attention.");
    }
    const width = read.whole("hidden_size n_embd", 768);
    const sizes = {
      width,
      vocabulary: read.whole("vocab_size", 50257, VOCABULARY),
      hidden: read.whole("n_inner", 4 * width, { ifNull: 4 * width }),
      layers: read.whole("num_hidden_layers n_layer", 12, LAYERS),
      heads: read.whole("num_attention_heads n_head", 12),
      tied: read.flag("tie_word_embeddings", true),
    };
    return gptLike(sizes, true, read.whole("max_position_embeddings n_positions", 1024));
  },
  gpt_neox(read) {
    const sizes = {
      width: read.whole("hidden_size", 6144),
      vocabulary: read.whole("vocab_size", 50432, VOCABULARY),
      hidden: read.whole("intermediate_size", 24576),
      layers: read.whole("num_hidden_layers", 44, LAYERS),
      heads: read.whole("num_attention_heads", 64),
      tied: read.flag("tie_word_embeddings", false),
    };
    return gptLike(sizes, read.flag("attention_bias", true), 0);
  },
  deepseek_v3: deepseek,
};

/**
 * The parameters of all layers together: the routed experts', and the others.
 * @param {Shape} shape
 */
export function layerParameters({ layers, width, attention, mlp, mixture }) {
  if (!mixture) return { dense: layers * (attention + mlp), experts: 0 };
  const beside = mixture.router + 3 * width * mixture.sharedHidden;
  return {
    dense: layers * attention + (layers - mixture.layers) * mlp + mixture.layers * beside,
    experts: mixture.layers * mixture.experts * 3 * width * mixture.hidden,
  };
}

/** @param {Shape} shape */
export function parameters(shape) {
  const { dense, experts } = layerParameters(shape);
  return dense + experts + shape.rest + (shape.tied ? 1 : 2) * shape.vocabulary * shape.width;
}

/**
 * `used` is the config without the keys that do not matter here.
 * @param {import("./config.js").Json} config
 */
export function readShape(config) {
  const read = new Reader(config);
  const family = String(read.raw("model_type"));
  if (!Object.hasOwn(FAMILIES, family)) {
    throw new Problem(
      `The planner does not model the family ${quoted(family)}, and will not guess. It knows` +
        ` ${Object.keys(FAMILIES).join(", ")}. For another, choose "A shape by hand".`,
    );
  }
  const shape = FAMILIES[family](read);
  if (shape.heads > shape.width || shape.heads % shape.keyHeads) {
    throw new Problem(
      `${shape.heads} heads do not suit a width of ${shape.width} and ${shape.keyHeads} key heads.`,
    );
  }
  if (shape.mixture && shape.mixture.active > shape.mixture.experts) {
    throw new Problem("num_experts_per_tok is more than the number of experts.");
  }
  if (parameters(shape) > 1e14) throw new Problem("This has over 100 trillion parameters.");
  return { shape, used: read.used };
}
