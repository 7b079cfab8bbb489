// One host: its state, the checks that it fails, its services and its disks.

import { href } from "./address.js";
import { get } from "./api.js";
import { el } from "./dom.js";
import { listed, pairs } from "./format.js";
import { hostActions, onHost } from "./host-actions.js";
import { stateOf } from "./host-map.js";
import { diskTable } from "./page-disks.js";
import { serviceTable } from "./page-services.js";
import { prose } from "./prose.js";
import { hasRole } from "./rights.js";
import { pageQuery, table } from "./table.js";
import { badge, card } from "./widgets.js";

/** @param {api.Host} host */
function factsTable(host) {
  const { status, location, labels, load } = host;
  const shares = Object.entries(load).map(([name, percent]) => `${name} ${Math.round(percent)}%`);
  const facts = {
    State: badge(stateOf(host)),
    Role: status?.role,
    Addresses: status?.addresses.join(", "),
    Fencing: status && (status.fence.join("; ") || "none"),
    Location: pairs(location),
    Labels: pairs(labels),
    "Given out": listed(shares),
  };
  return table([facts]);
}

/** @param {api.Host} host */
function checksCard({ status }) {
  const rows = Object.entries(status?.failed_checks ?? {}).map(([name, check]) => ({
    Check: name,
    Effect: check.advisory ? "It is advisory, and moves nothing" : "Services prefer other hosts",
    Why: check.why,
    Remedy: prose(check.remedy),
  }));
  return rows.length > 0 && card("Failed checks", table(rows));
}

/** @type {Page} */
export const hostPage = {
  title: ({ name }) => name,
  async load(query) {
    const { name } = query;
    const [overview, services] = await Promise.all([
      get("overview"),
      get("services", { ...pageQuery(query), search: onHost(name) }),
    ]);
    const host = overview.hosts.find((each) => each.name === name);
    if (!host) throw new Error(`There is no host ${name}.`);
    const mayInspect = hasRole("viewer") && host.status?.state === "up";
    const [actions, disks] = await Promise.all([
      hostActions(host, overview),
      mayInspect && diskTable(name),
    ]);
    const rehearsal = { href: href("what-if", { lose: `host=${name}` }) };
    return {
      actions: [mayInspect && el("a", rehearsal, "What if it is lost?"), actions],
      body: [
        card(null, factsTable(host)),
        checksCard(host),
        card("Services", serviceTable(services)),
        disks && card("Disks", disks),
      ],
    };
  },
};
