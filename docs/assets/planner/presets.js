// The models and GPUs that the planner offers. Each model has only the keys that set its shape.

/**
 * @param {string} model_type
 * @param {number[]} sizes vocabulary, width, hidden, layers, heads and key heads
 * @param {object} more
 * @returns {import("./config.js").Json}
 */
function model(model_type, sizes, more = {}) {
  const keys = [
    ...["vocab_size", "hidden_size", "intermediate_size"],
    ...["num_hidden_layers", "num_attention_heads", "num_key_value_heads"],
  ];
  return { model_type, ...Object.fromEntries(sizes.map((size, i) => [keys[i], size])), ...more };
}

const TIED = { tie_word_embeddings: true };
const GEMMA_VISION = {
  ...{ hidden_size: 1152, intermediate_size: 4304, num_hidden_layers: 27 },
  ...{ num_attention_heads: 16, image_size: 896, patch_size: 14, vision_use_head: false },
};

/** @type {Record<string, import("./config.js").Json>} */
export const MODELS = {
  "GPT-2": model("gpt2", []),
  "Pythia 160M": model("gpt_neox", [50304, 768, 3072, 12, 12]),
  "Qwen3 0.6B": model("qwen3", [151936, 1024, 3072, 28, 16, 8], TIED),
  "Qwen2.5 1.5B": model("qwen2", [151936, 1536, 8960, 28, 12, 2], TIED),
  "Phi-3 mini": model("phi3", []),
  "Gemma 3 4B": model("gemma3", [], {
    text_config: model("gemma3_text", [262208, 2560, 10240, 34]),
    vision_config: GEMMA_VISION,
  }),
  "Llama 2 7B": model("llama", []),
  "Mistral 7B": model("mistral", []),
  "Qwen2.5 7B": model("qwen2", [152064, 3584, 18944, 28, 28, 4]),
  "Llama 3.1 8B": model("llama", [128256, 4096, 14336, 32, 32, 8]),
  "Gemma 3 27B": model("gemma3", [], {
    text_config: model("gemma3_text", [262208, 5376, 21504, 62, 32, 16], { head_dim: 128 }),
    vision_config: GEMMA_VISION,
  }),
  "Qwen3 30B-A3B": model("qwen3_moe", [151936, 2048, 6144, 48, 32, 4], { head_dim: 128 }),
  "Mixtral 8x7B": model("mixtral", []),
  "Llama 3.1 70B": model("llama", [128256, 8192, 28672, 80, 64, 8]),
  "Llama 3.1 405B": model("llama", [128256, 16384, 53248, 126, 128, 8]),
  "DeepSeek-V3": model("deepseek_v3", []),
};

/**
 * Memory in GB, TFLOP/s in bf16, and GB/s from one GPU to the others in its node.
 * @type {Record<string, {memory: number, tflops: number, inside: number}>}
 */
export const GPUS = {
  "A100 40 GB": { memory: 40, tflops: 312, inside: 300 },
  "A100 80 GB": { memory: 80, tflops: 312, inside: 300 },
  H100: { memory: 80, tflops: 990, inside: 450 },
  H200: { memory: 141, tflops: 990, inside: 450 },
  B200: { memory: 192, tflops: 2250, inside: 900 },
};
