// The form behind every button that changes something.
//
// Invariant: a request runs only as it was previewed, and only by the Run button. No key that
// asks for a preview can also run it.

import { href } from "./address.js";
import { messageOf, post, Refusal, Unreachable } from "./api.js";
import { askToCloseDialog, closeDialog, openDialog } from "./dialog.js";
import { el, fill } from "./dom.js";
import { doesNothing, dryRun, newKey, receiptView } from "./preview.js";
import { notice } from "./prose.js";
import { button, input } from "./widgets.js";

/**
 * @typedef {object} Preview
 * @property {Child} view
 * @property {object | null} request What Run sends, or null if there is nothing to run.
 *
 * @typedef {object} Proposal
 * @property {string} title
 * @property {"jobs" | "apply"} path
 * @property {(values: Fields) => Promise<Preview>} preview
 * @property {Child} [fields] Without any, the preview is made at once.
 * @property {boolean} [hasNoReason] The daemon would not record one.
 * @property {() => boolean} [isUnsaved]
 * @property {(error: unknown) => Child} [remedy] What to offer below an error.
 */

const UNKNOWN_OUTCOME =
  "The request may or may not have arrived. It is safe to press Run again: it runs only once.";

/** @param {unknown} error */
function mayHaveArrived(error) {
  return error instanceof Refusal ? error.code === "outcome_unknown" : error instanceof Unreachable;
}

/** @param {Proposal} proposal */
export function propose(proposal) {
  const outcome = el("div.outcome", { tabindex: -1, role: "group", "aria-label": "Preview" });
  const previewButton = el("button", "Preview");
  const runButton = el("button.primary", { type: "button", hidden: true }, "Run");
  const reason = !proposal.hasNoReason && input("Reason, for the record", { name: "why" });
  const buttons = el("div.row", button("Close", askToCloseDialog), previewButton, runButton);
  const form = el("form", proposal.fields, reason, outcome, buttons);
  const values = () => /** @type {Fields} */ (Object.fromEntries(new FormData(form)));

  /** @type {object | null} */
  let previewed = null;
  // This rises whenever a preview that is still on its way becomes out of date.
  let attempt = 0;

  /** @param {Preview} preview */
  function show({ view, request }) {
    previewed = request;
    runButton.hidden = !request;
    fill(outcome, view);
  }

  /** @param {unknown} error */
  const failure = (error) => [notice("bad", messageOf(error)), proposal.remedy?.(error)];

  form.oninput = ({ target }) => {
    // The reason changes no plan, and the pre-hooks judge it again when the job runs.
    if (target instanceof HTMLInputElement && target.name === "why") return;
    attempt++;
    show({ view: null, request: null });
  };

  form.onsubmit = async (event) => {
    event.preventDefault();
    const own = ++attempt;
    const focused = document.activeElement;
    show({ view: el("p.faint", "Working it out…"), request: null });
    const { view, request } = await proposal
      .preview(values())
      .catch((error) => ({ view: failure(error), request: null }));
    if (own !== attempt) return;
    // The key stays with the preview, so that a second Run cannot make a second job.
    show({ view, request: request && { ...request, key: newKey() } });
    // Focus goes to a preview that the person has asked for, unless they have moved on meanwhile.
    if (event.submitter && document.activeElement === focused) outcome.focus();
  };

  runButton.onclick = async () => {
    runButton.disabled = true;
    try {
      const { job } = await post(proposal.path, { ...previewed, why: values().why });
      if (!form.isConnected) return;
      closeDialog();
      if (job) location.hash = href("job", { name: job });
    } catch (error) {
      const isUnknown = mayHaveArrived(error);
      const view = [failure(error), isUnknown && el("p", UNKNOWN_OUTCOME)];
      show({ view, request: isUnknown ? previewed : null });
      outcome.focus();
    } finally {
      runButton.disabled = false;
    }
  };

  openDialog(proposal.title, form, proposal.isUnsaved);
  if (!proposal.fields) form.requestSubmit();
}

/**
 * A button for a change. It is hidden while the page is stale, as no change can be made then.
 * @param {string} label
 * @param {() => void | Promise<void>} open
 */
export function actionButton(label, open) {
  const element = button(label, async () => {
    try {
      await open();
    } catch (error) {
      const close = el("div.row", button("Close", closeDialog));
      openDialog(label, [notice("bad", messageOf(error)), close]);
    }
  });
  element.className = "action";
  return element;
}

/**
 * A button that previews an operation, and then runs it as a job.
 * @param {string} label
 * @param {string} subject
 * @param {(values: Fields) => object} operation
 * @param {object} [extras]
 * @param {() => Child | Promise<Child>} [extras.fields]
 * @param {(receipt: api.Receipt, values: Fields) => Child | Promise<Child>} [extras.explain]
 *   What the receipt does not say by itself.
 */
export function action(label, subject, operation, { fields, explain } = {}) {
  /** @param {Fields} values */
  async function preview(values) {
    const request = { operation: operation(values) };
    const receipt = await dryRun("jobs", { ...request, why: values.why });
    const view = [await explain?.(receipt, values), receiptView(receipt)];
    return { view, request: doesNothing(receipt) ? null : request };
  }
  const title = `${label}: ${subject}`;
  return actionButton(label, async () => {
    propose({ title, path: "jobs", preview, fields: await fields?.() });
  });
}
