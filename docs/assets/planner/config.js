// Read the values of a Hugging Face config.json, and refuse those that cannot be meant.

/** The message is for the reader, and goes beside the field. */
export class Problem extends Error {}

export const MOST_BYTES = 1_000_000;

/** @typedef {Record<string, unknown>} Json */

/**
 * @param {unknown} value
 * @returns {value is Json}
 */
export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** @param {unknown} value */
export const quoted = (value) => (JSON.stringify(value) ?? "nothing").slice(0, 40);

/** @param {string} text */
export function parseConfig(text) {
  if (new Blob([text]).size > MOST_BYTES) throw new Problem("This is over 1 MB: a config is not.");
  let value;
  try {
    value = JSON.parse(text.replace(/^\uFEFF/, ""));
  } catch (error) {
    throw new Problem(`This is not valid JSON: ${/** @type {Error} */ (error).message}`);
  }
  if (!isObject(value) || typeof value.model_type !== "string") {
    throw new Problem("This has no model_type, so it is not a model's config.json.");
  }
  return value;
}

/** Gives out a config's values or their defaults, and remembers which keys mattered. */
export class Reader {
  /** @param {Json} config */
  constructor(config) {
    this.config = config;
    /** @type {Json} */
    this.used = {};
  }

  /** @param {string} keys a key, or its spellings with spaces between, the strongest first */
  raw(keys) {
    const key = keys.split(" ").find((name) => Object.hasOwn(this.config, name));
    if (key !== undefined) this.used[key] = this.config[key];
    return key === undefined ? undefined : this.config[key];
  }

  /**
   * @param {string} keys
   * @param {number} absent the value if the key is left out
   * @param {{ifNull?: number, least?: number, most?: number}} limits
   */
  whole(keys, absent, { ifNull, least = 1, most = 1_000_000 } = {}) {
    const found = this.raw(keys);
    if (found === undefined) return absent;
    if (found === null && ifNull !== undefined) return ifNull;
    if (typeof found !== "number" || !Number.isInteger(found) || found < least || found > most) {
      const key = keys.split(" ").find((name) => Object.hasOwn(this.config, name));
      const range = `${least} to ${most.toLocaleString("en")}`;
      throw new Problem(`${key} is ${quoted(found)}. It must be a whole number from ${range}.`);
    }
    return found;
  }

  /**
   * @param {string} key
   * @param {boolean} absent
   */
  flag(key, absent) {
    const found = this.raw(key);
    if (found === undefined) return absent;
    if (found !== null && typeof found !== "boolean") {
      throw new Problem(`${key} is ${quoted(found)}. It must be true or false.`);
    }
    return found === true;
  }

  /** @param {string} key */
  numbers(key) {
    const found = this.raw(key) ?? [];
    if (!Array.isArray(found) || !found.every(Number.isInteger)) {
      throw new Problem(`${key} must be a list of whole numbers.`);
    }
    return /** @type {number[]} */ (found);
  }

  /** @param {string} key */
  inner(key) {
    const found = this.raw(key) ?? {};
    if (!isObject(found)) throw new Problem(`${key} must be an object.`);
    const reader = new Reader(found);
    this.used[key] = reader.used;
    return reader;
  }
}
