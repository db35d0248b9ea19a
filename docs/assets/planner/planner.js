// Turn <div class="planner"> into the form and its answer.

import { element } from "../element.js";
import { parameters } from "./families.js";
import { Form } from "./form.js";
import { finetuneRuns, jobScript, submitCommand } from "./job.js";
import { fewestGpus, plans, USABLE } from "./search.js";
import * as words from "./words.js";

/** @typedef {import("./search.js").Plan} Plan */
/** @typedef {import("./search.js").Task} Task */
/** @typedef {import("./time.js").Machine} Machine */

const SHOWN = 5; // at first, and then this many more at each press
const KINDS = /** @type {const} */ ([
  "weights",
  "gradients",
  "optimizer",
  "activations",
  "logits",
  "buffers",
]);

const planner = /** @type {HTMLElement} */ (document.querySelector(".planner"));
const blanks = JSON.parse(document.getElementById("job-blanks")?.textContent ?? "");

/**
 * A site that is built for review has files, such as planner.html, in place of folders.
 * @param {string} page
 * @param {string} title
 */
function link(page, title) {
  const isFile = location.pathname.endsWith("planner.html");
  return element("a", { href: isFile ? `${page}.html` : `../${page}/` }, title);
}

/**
 * @param {Plan} plan
 * @param {number} card
 */
function bar({ memory }, card) {
  const scale = Math.max(card, memory.total);
  /** @param {number} bytes */
  const share = (bytes) => `${(100 * bytes) / scale}%`;
  const kinds = KINDS.filter((kind) => memory.parts[kind] > 0);
  const track = element(
    "div",
    { class: "bar", "aria-hidden": "true" },
    ...kinds.map((kind) =>
      element("i", { class: kind, style: `width: ${share(memory.parts[kind])}` }),
    ),
    element("b", { style: `left: ${share(USABLE * card)}` }),
  );
  const key = kinds.map((kind) =>
    element("span", {}, element("i", { class: kind }), `${kind} ${words.size(memory.parts[kind])}`),
  );
  return [track, element("p", { class: "key" }, ...key.flatMap((entry) => [entry, " "]))];
}

/**
 * @param {Task} task
 * @param {Plan} plan
 * @param {Machine} machine
 */
function job(task, { layout }, machine) {
  const { script, warning } = jobScript(blanks, machine);
  const address = `data:text/plain;charset=utf-8,${encodeURIComponent(script)}`;
  /** @param {string} text */
  const listing = (text) => element("pre", { tabindex: "0" }, element("code", {}, text));
  return element(
    "details",
    {},
    element("summary", {}, "Job script for finetune"),
    element(
      "p",
      {},
      element("a", { href: address, download: "job.sbatch" }, "Download job.sbatch"),
      ", put it in the folder of ",
      link("together/finetune", "the fine-tuning example"),
      `, and set its time limit. ${warning}`,
      layout.recompute === "selective" ? " That script recomputes in full, which needs less." : "",
    ),
    listing(submitCommand(task, layout)),
    listing(script),
  );
}

/**
 * @param {Task} task
 * @param {Plan} plan
 * @param {Machine} machine
 * @param {string} mark
 */
function row(task, plan, machine, mark) {
  const { layout, memory, time, fits } = plan;
  const tokens = (task.batch * task.sequence) / time.seconds / machine.gpus;
  const links = words
    .pagesFor(layout)
    .flatMap(([title, path], n) => [n ? ", " : "", link(path, title)]);
  return element(
    "li",
    { class: fits ? "fits" : "too-large" },
    element("h3", {}, words.nameOf(layout), ...(mark ? [" ", element("small", {}, mark)] : [])),
    element(
      "p",
      {},
      element("strong", {}, fits ? "Fits: " : "Does not fit: "),
      `${words.size(memory.total)} of ${words.size(machine.memory)}, with ${words.settingsOf(layout)}.`,
    ),
    ...bar(plan, machine.memory),
    element(
      "p",
      {},
      `Each GPU sends ${words.size(time.sent)} a step. Bubble: ${Math.round(100 * time.bubble)}%.`,
      ` Estimated step: ${words.duration(time.seconds)}, of which ${words.duration(time.waiting)}`,
      ` is waiting for the network (${words.commas(tokens)} tokens/s a GPU). Examples: `,
      ...links,
      ".",
    ),
    ...(fits && finetuneRuns(task, layout) ? [job(task, plan, machine)] : []),
  );
}

/**
 * The first few, and those that the verdict names or that a reader would have tried first.
 * @param {Plan[]} all
 * @param {number} count
 */
function chosen(all, count) {
  const plain = all.filter(({ layout: l }) => l.tp * l.cp * l.pp * l.ep === 1);
  const wanted = new Set([...all.slice(0, count), words.muchFaster(all), ...plain]);
  return all.filter((plan) => wanted.has(plan));
}

const verdict = element("div", { class: "verdict", role: "status" });
const list = element("ol", { class: "layouts" });
const more = element("button", { type: "button", class: "md-button" });
const form = new Form(() => show(SHOWN));

/** @param {number} count */
function show(count) {
  const read = form.read();
  const all = read ? plans(read.task, read.machine) : [];
  const shown = chosen(all, count);
  more.hidden = shown.length === all.length;
  more.textContent = `Show more of the ${words.commas(all.length)} valid layouts`;
  more.onclick = () => show(4 * count);
  if (!read) {
    verdict.replaceChildren(element("p", {}, "There is no plan until the marked field is mended."));
    return list.replaceChildren();
  }
  const { task, machine } = read;
  const why = all[0]?.fits
    ? words.whyItWins(all, machine.memory)
    : words.whyNothingFits(all, machine, fewestGpus(task, machine));
  verdict.replaceChildren(
    element("h2", {}, `${words.commas(parameters(task.shape))} parameters`),
    element("p", {}, why),
    element(
      "p",
      { class: "key" },
      `Step times are estimates, not validated on GPUs. They assume ${words.commas(machine.flops / 1e12)}`,
      ` TFLOP/s a GPU in bf16, links at their full rate (${words.commas(machine.inside / 1e9)} GB/s`,
      " inside a node), and that only data parallelism's traffic overlaps with computing.",
    ),
  );
  const faster = words.muchFaster(all);
  /** @param {Plan} plan */
  const markOf = (plan) =>
    plan === all[0] && plan.fits ? "recommended" : plan === faster ? "faster" : "";
  list.replaceChildren(...shown.map((plan) => row(task, plan, machine, markOf(plan))));
}

planner.replaceChildren(form.root, verdict, list, more);
show(SHOWN);
