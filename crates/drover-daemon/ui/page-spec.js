// One spec. A service's comes with its revisions, and a Secret's without its values.

import { action } from "./action.js";
import { href, specId } from "./address.js";
import { get } from "./api.js";
import { diffLines, diffView } from "./diff.js";
import { el } from "./dom.js";
import { editButton, replaceSecretButton } from "./editor.js";
import { notice } from "./prose.js";
import { hasRole } from "./rights.js";
import { rolloutWarning } from "./rollout.js";
import { rollbackAction } from "./service-actions.js";
import { table } from "./table.js";
import { badge, card, link, links, pre, time } from "./widgets.js";

/**
 * @param {string} id
 * @param {number} [revision]
 */
const yamlOf = async (id, revision) => (await get("spec", { id, revision })).value.yaml;

/**
 * @param {string} service
 * @param {api.Revision[]} revisions Newest first.
 */
function revisionTable(service, revisions) {
  const id = `service/${service}`;
  const rows = revisions.map(({ number, sound, made }, index) => {
    const address = href("spec", { name: id, revision: String(number) });
    return {
      Revision: el("a", { href: address }, `Revision ${number}`),
      State: [
        index === 0 && [badge("current", "good"), " "],
        sound ? badge("sound", "idle") : badge("unsound", "bad"),
      ],
      Made: made && time(made.time),
      By: made?.who,
      Why: made?.why,
      Action: index > 0 && hasRole("operator", id) && rollbackAction(service, number),
    };
  });
  return table(rows);
}

/**
 * @param {string} service
 * @param {string | undefined} chosen The number of the revision to show.
 * @returns {Promise<View>}
 */
async function serviceView(service, chosen) {
  const id = `service/${service}`;
  const [history, why] = await Promise.all([get("history", { service }), get("why", { service })]);
  const halt = rolloutWarning(why.service);
  const revisions = history.value.toReversed();
  const index = revisions.findIndex(({ number }) => String(number) === chosen);
  const [shown, before] = revisions.slice(Math.max(index, 0));
  const [text, earlier] = await Promise.all([
    yamlOf(id, shown.number),
    before && yamlOf(id, before.number),
  ]);
  const title = `Revision ${shown.number}${before ? `, against ${before.number}` : ""}`;
  return {
    actions: [link("service", service, "The service"), editButton(id)],
    body: [
      halt && notice("busy", halt),
      card(title, earlier ? diffView("Spec", diffLines(earlier, text)) : pre("Spec", text)),
      card("Revisions", revisionTable(service, revisions)),
    ],
  };
}

/**
 * @param {string} name
 * @returns {Promise<View>}
 */
async function secretView(name) {
  const secret = (await get("secrets")).value.find((each) => each.name === name);
  if (!secret) throw new Error(`There is no secret ${name}.`);
  const facts = { Keys: secret.keys.join(", "), "Used by": links("service", secret.used_by) };
  return {
    actions: replaceSecretButton(secret),
    body: card(null, table([facts]), el("p.faint", "Its values are never shown.")),
  };
}

/**
 * @param {string} id
 * @returns {Promise<View>}
 */
async function plainView(id) {
  const note = "Only services keep revisions, with the Configs that they use.";
  const body = card(null, pre("Spec", await yamlOf(id)), el("p.faint", note));
  return { actions: editButton(id), body };
}

/** @param {string} id */
async function ownerNotice(id) {
  const owner = (await get("owners")).value.find(({ spec }) => specId(spec) === id)?.owner;
  const warning = "Its next apply will overwrite what you change here.";
  return owner && notice("idle", `This spec belongs to ${owner}. ${warning}`);
}

/** @type {Page} */
export const specPage = {
  title: ({ name }) => name,
  async load({ name: id = "", revision }) {
    const [kind] = id.split("/");
    const name = id.slice(kind.length + 1);
    function viewOfKind() {
      if (kind === "service") return serviceView(name, revision);
      return kind === "secret" ? secretView(name) : plainView(id);
    }
    const [{ actions, body }, owner] = await Promise.all([viewOfKind(), ownerNotice(id)]);
    const mayDelete = ["service", "config", "secret"].includes(kind) && hasRole("admin", id);
    const remove = action("Delete", id, () => ({ delete: { specs: [{ kind, name }] } }));
    return { actions: [actions, mayDelete && remove], body: [owner, body] };
  },
};
