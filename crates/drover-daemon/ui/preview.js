// Makes a dry run, and shows what it would change and for whom.

import { specId } from "./address.js";
import { get, post, Refusal, sleep } from "./api.js";
import { diffView } from "./diff.js";
import { el } from "./dom.js";
import { notice, prose } from "./prose.js";
import { list } from "./widgets.js";

export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * @param {"jobs" | "apply"} path
 * @param {object} body
 */
export async function dryRun(path, body) {
  const receipt = await post(path, { ...body, key: newKey(), dry_run: true });
  // A dry run with pre-hooks is a job, and only its end tells whether they agree.
  while (receipt.job) {
    const [job] = (await get("jobs", { id: receipt.job })).value;
    if (job?.error) throw new Refusal(job.refusal ?? { message: job.error });
    if (!job || job.state === "done") break;
    await sleep(200);
  }
  return receipt;
}

/** @param {api.Receipt} receipt */
export const doesNothing = (receipt) => !receipt.changes.length && !receipt.titles.length;

/** @param {api.FieldChange} field */
function linesOf({ path, before, after, lines }) {
  if (lines) return [`  ${path}:`, ...lines];
  const removed = before === null ? [] : [`- ${path}: ${before}`];
  const added = after === null ? [] : [`+ ${path}: ${after}`];
  return [...removed, ...added];
}

/** @param {api.Change} change */
function changeView({ spec, action, fields, effects }) {
  const verb = action === "keep" ? "affect" : action;
  return [
    el("strong", `${verb} ${spec.kind} ${spec.name ?? ""}`),
    fields && diffView(`Changes to ${specId(spec)}`, fields.flatMap(linesOf)),
    list(effects.map(prose)),
  ];
}

/**
 * @param {api.Receipt} receipt
 * @returns {Child}
 */
export function receiptView(receipt) {
  const steps = receipt.titles.map((title) => el("li", prose(title)));
  return [
    doesNothing(receipt) && el("p", "It would change nothing."),
    receipt.changes.length > 0 && [el("h3", "It would"), list(receipt.changes.map(changeView))],
    steps.length > 0 && [el("h3", "Steps"), el("ol", steps)],
    receipt.waits && notice("busy", `It would have to wait: ${receipt.waits}.`),
    receipt.unmet?.map((problem) => notice("busy", problem)),
    receipt.forbidden && notice("bad", `You cannot run this: ${receipt.forbidden}.`),
  ];
}
