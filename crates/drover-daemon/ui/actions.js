// Every change is previewed, and runs only from its preview.

import { get, post } from "./api.js";
import { button, el, flat, href, list, notice } from "./dom.js";

const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const field = (text, control) => el("label", text, control);
export const input = (text, attributes) => field(text, el("input", attributes));

export const choice = (text, name, options) =>
  field(text, el("select", { name }, options.map(([value, label]) => el("option", { value }, label))));

/** A dry run with pre-hooks is a job, whose end is the verdict. */
async function preview(path, body) {
  const receipt = await post(path, { ...body, key: newKey(), dry_run: true });
  while (receipt.job) {
    const [job] = (await get("jobs", { id: receipt.job })).value;
    if (job?.error) throw new Error(job.refusal?.message ?? job.error);
    if (!job || job.state === "done") break;
    await new Promise((done) => setTimeout(done, 300));
  }
  const changes = receipt.changes.map((it) => [`${it.action} ${it.spec.kind} ${it.spec.name ?? ""}`, list(it.effects)]);
  return [
    el("h3", "It would"),
    list(changes),
    receipt.titles.length > 0 && el("ol", receipt.titles.map((it) => el("li", it))),
    !changes.length && !receipt.titles.length && el("p", body.operation?.steer ? "Take effect at once." : "Change nothing."),
    receipt.waits && notice("busy", `It would have to wait: ${receipt.waits}.`),
  ];
}

/** `request` turns the values of the `fields` into the body for `path`. */
export function propose(title, request, fields = [], path = "jobs") {
  const dialog = document.querySelector("dialog");
  const [outcome, go] = [el("div", { "aria-live": "polite" }), el("button.primary", "Preview")];
  let previewed;
  const reset = ({ target }) => {
    if (target.name === "why") return;
    [previewed, go.textContent] = [null, "Preview"];
    outcome.replaceChildren();
  };
  const onsubmit = async (event) => {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(form));
    go.disabled = true;
    try {
      if (previewed) {
        // The same key makes a second try harmless.
        const { job } = await post(path, { ...previewed, why: values.why });
        dialog.close();
        if (job) location.hash = href("job", { name: job });
      } else {
        const body = { ...request(values), key: newKey() };
        outcome.replaceChildren(...flat(await preview(path, body)));
        // What was typed meanwhile has not been previewed.
        const now = { ...request(Object.fromEntries(new FormData(form))), key: body.key };
        if (JSON.stringify(now) === JSON.stringify(body)) [previewed, go.textContent] = [body, "Run"];
      }
    } catch (error) {
      outcome.replaceChildren(notice("bad", error.message));
    }
    go.disabled = false;
    go.focus();
  };
  const form = el("form", { onsubmit, oninput: reset },
    el("h2", { id: "dialog-title" }, title),
    fields,
    input("Reason, for the record", { name: "why" }),
    outcome,
    el("div.row", button("Close", () => dialog.close()), go));
  dialog.replaceChildren(form);
  dialog.showModal();
  if (!fields.some((it) => it.matches("label"))) form.requestSubmit();
}

export const action = (label, subject, operation, fields = () => []) =>
  button(label, async () => propose(`${label}: ${subject}`, (values) => ({ operation: operation(values) }), await fields()));

export function edit(id, { yaml, version }) {
  const text = field("Spec", el("textarea", { name: "text", rows: 16, spellcheck: "false" }, yaml));
  propose(`Edit ${id}`, ({ text }) => ({ text, versions: { [id]: version } }), [text], "apply");
}
