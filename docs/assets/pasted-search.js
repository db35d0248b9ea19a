// Let a reader search for an error message, whole. The theme's search takes - + : ^ ~ and * for
// operators, so that "--local-rank" would rule out the very page that has it. And it has no hook
// for the query, so this changes it on its way to the search's worker.

const QUERY = 2; // the theme's number for that message

/** @param {string} text */
function words(text) {
  const plain = text
    .replace(/\S*\/\S+\/\S*/g, " ") // the reader's paths are on no page
    .replace(/[-+:^~*=,;()[\]{}<>"'`\\!?|]|\.(?!\w)/g, " ");
  const all = plain.split(/\s+/).filter(Boolean);
  const telling = all.filter((word) => word.length > 2 && !/^\d|^rank\d/.test(word));
  return [...new Set(all.length > 4 && telling.length ? telling : all)].join(" ");
}

const post = Worker.prototype.postMessage;
/** @type {(this: Worker, message: any, options?: any) => void} */
Worker.prototype.postMessage = function (message, options) {
  const isQuery = message?.type === QUERY && typeof message.data === "string";
  post.call(this, isQuery ? { ...message, data: words(message.data) } : message, options);
};
