// Opens and closes the one dialog, and asks before it throws away what someone has typed.

import { el, fill, part } from "./dom.js";
import { holder } from "./rights.js";

const dialog = /** @type {HTMLDialogElement} */ (part("dialog"));

let hasUnsavedText = () => false;
/** Whose unsaved text waits in the closed dialog, if anyone's does. */
let suspendedFor = "";

/**
 * @param {string} title
 * @param {Child} content
 * @param {() => boolean} isUnsaved
 */
export function openDialog(title, content, isUnsaved = () => false) {
  hasUnsavedText = isUnsaved;
  fill(dialog, [el("h2", { id: "dialog-title" }, title), content]);
  dialog.showModal();
}

/** Empties the dialog too, as it may hold the values of a Secret. */
export function closeDialog() {
  hasUnsavedText = () => false;
  dialog.close();
  fill(dialog, []);
}

/** Returns false if the person wants to keep their text. */
export function askToCloseDialog() {
  if (!dialog.open) return true;
  if (hasUnsavedText() && !confirm("Throw away what you have typed?")) return false;
  closeDialog();
  return true;
}

/** Closes the dialog as a session ends, but keeps unsaved text for the same person's return. */
export function suspendDialog() {
  if (!dialog.open) return;
  if (!hasUnsavedText()) return closeDialog();
  suspendedFor = holder?.name ?? "";
  dialog.close();
}

export function resumeDialog() {
  if (suspendedFor === holder?.name) dialog.showModal();
  else if (suspendedFor) closeDialog();
  suspendedFor = "";
}

// A page cannot prevent two `cancel` events in a row, so the key itself is taken.
addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || !dialog.open) return;
  event.preventDefault();
  askToCloseDialog();
});

addEventListener("beforeunload", (event) => {
  if (hasUnsavedText()) event.preventDefault();
});
