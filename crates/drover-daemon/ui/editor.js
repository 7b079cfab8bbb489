// Creates and edits specs as YAML.
//
// Invariant: the editor replaces no spec but the one that it was opened on, and that only in the
// version that it has shown. A Secret has no version, since its values are never shown.

import { actionButton, propose } from "./action.js";
import { specId } from "./address.js";
import { get, messageOf, Refusal } from "./api.js";
import { el, fill } from "./dom.js";
import { doesNothing, dryRun, receiptView } from "./preview.js";
import { notice } from "./prose.js";
import { hasRole, holder, writableNamespace } from "./rights.js";
import { button, pre } from "./widgets.js";

/** @typedef {{id?: string, yaml: string, version?: string}} Original */

/** @param {string} text */
function numberedTextArea(text) {
  const attributes = { name: "text", rows: 16, wrap: "off", spellcheck: "false" };
  const area = el("textarea", { ...attributes, "aria-label": "Spec" }, text);
  const numbers = el("div.line-numbers", { "aria-hidden": "true" });
  const renumber = () => {
    numbers.textContent = Array.from(area.value.split("\n"), (_, index) => index + 1).join("\n");
    numbers.scrollTop = area.scrollTop;
  };
  area.oninput = renumber;
  area.onscroll = renumber;
  renumber();
  return { area, frame: el("div.editor", numbers, area) };
}

/**
 * @param {Original} original
 * @param {Fields} values
 * @returns {Promise<import("./action.js").Preview>}
 */
async function previewText({ id, version }, { text, why }) {
  if (/^\s*(#.*\s*)*$/.test(text)) throw new Error("There is no spec in the editor.");
  /** @type {Fields} */
  const versions = id && version ? { [id]: version } : {};
  const receipt = await dryRun("apply", { text, why, versions });
  /** @param {string} action */
  const others = (action) =>
    receipt.changes
      .filter((change) => change.action === action)
      .map((change) => specId(change.spec))
      .filter((other) => other !== id);

  const [replaced] = others("update");
  if (replaced) {
    const advice = "Choose another name, or edit it on its own page.";
    throw new Error(`${replaced} exists already, and this text would replace it. ${advice}`);
  }
  const created = others("create");
  // The empty version refuses the change if someone else takes the name meanwhile.
  for (const other of created) versions[other] = "";
  const copyWarning = `This adds ${created.join(", ")}. It does not rename or remove ${id}.`;
  return {
    view: [id && created.length > 0 && notice("busy", copyWarning), receiptView(receipt)],
    request: doesNothing(receipt) || receipt.forbidden ? null : { text, versions },
  };
}

/**
 * @param {string} title
 * @param {Original} opened
 * @param {Child} [note]
 */
function openEditor(title, opened, note) {
  let original = opened;
  const { area, frame } = numberedTextArea(original.yaml);
  const earlierText = el("div");

  async function loadNewer() {
    try {
      original = { ...original, ...(await get("spec", { id: original.id })).value };
    } catch (error) {
      return fill(earlierText, notice("bad", messageOf(error)));
    }
    fill(earlierText, [el("h3", "Your text, to copy from"), pre("Your text", area.value)]);
    area.value = original.yaml;
    area.dispatchEvent(new Event("input", { bubbles: true }));
    area.focus();
  }

  propose({
    title,
    path: "apply",
    fields: [note, frame, earlierText],
    preview: (values) => previewText(original, values),
    isUnsaved: () => area.value !== opened.yaml,
    remedy(error) {
      const isStale = error instanceof Refusal && error.code === "version_changed";
      return isStale && original.version && button("Load the newer spec", loadNewer);
    },
  });
}

/** @param {string} id */
export function editButton(id) {
  const open = async () => openEditor(`Edit ${id}`, { id, ...(await get("spec", { id })).value });
  return hasRole("admin", id) && actionButton("Edit", open);
}

/** @param {api.Secret} secret */
export function replaceSecretButton({ name, keys }) {
  const id = `secret/${name}`;
  const data = keys.map((key) => `  ${JSON.stringify(key)}:\n`).join("");
  const yaml = `kind: Secret\nname: ${name}\ndata:\n${data}`;
  const note = () => el("p", "Give each key its value. A key that you leave out is removed.");
  const open = () => openEditor(`Replace ${id}`, { id, yaml }, note());
  return hasRole("admin", id) && actionButton("Replace values", open);
}

/** @param {"Service" | "Config" | "Secret"} kind */
function template(kind) {
  const namespace = writableNamespace();
  const prefix = namespace === "default" ? "" : `${namespace}/`;
  const head = `kind: ${kind}\nname: ${prefix}example\n`;
  if (kind !== "Service") return `${head}data:\n  key: value\n`;
  const user = holder?.rights.user ? `      user: ${holder.rights.user}\n` : "";
  const process = `    process:\n      command: [sleep, infinity]\n${user}`;
  return `${head}resources:\n  - name: server\n${process}`;
}

/** @param {"Service" | "Config" | "Secret"} kind */
export function createButton(kind) {
  const label = `New ${kind}`;
  const open = () => openEditor(label, { yaml: template(kind) });
  return Boolean(writableNamespace()) && actionButton(label, open);
}
