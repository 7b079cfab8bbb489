// The list of specs, and of the Secrets' names.

import { specId } from "./address.js";
import { get } from "./api.js";
import { createButton } from "./editor.js";
import { longTable, pageQuery, pager, table } from "./table.js";
import { card, link, links } from "./widgets.js";

/** @param {api.Secret} secret */
const secretRow = ({ name, keys, used_by }) => ({
  Secret: link("spec", `secret/${name}`, name),
  Keys: keys.join(", "),
  "Used by": links("service", used_by),
});

/** @type {Page} */
export const specsPage = {
  title: () => "Specs",
  hasSearch: () => true,
  async load(query) {
    const [specs, secrets, owned] = await Promise.all([
      get("specs", pageQuery(query)),
      get("secrets"),
      get("owners"),
    ]);
    const owners = new Map(owned.value.map(({ spec, owner }) => [specId(spec), owner]));
    const rows = specs.value.map((spec) => ({
      Spec: link("spec", specId(spec), spec.kind === "Cluster" ? "cluster" : spec.name),
      Kind: spec.kind,
      Owner: owners.get(specId(spec)),
    }));
    const words = (query.search ?? "").toLowerCase().split(" ");
    const found = secrets.value.filter(({ name }) => {
      return words.every((word) => `secret/${name}`.toLowerCase().includes(word));
    });
    return {
      actions: [createButton("Service"), createButton("Config"), createButton("Secret")],
      body: [
        card(null, table(rows), pager(specs.total)),
        found.length > 0 && card("Secrets", longTable(found, 50, secretRow)),
      ],
    };
  },
};
