// The list of services.

import { get } from "./api.js";
import { createButton } from "./editor.js";
import { prose } from "./prose.js";
import { pageQuery, pager, table } from "./table.js";
import { badge, card, link, links } from "./widgets.js";

/** @param {api.Service} service */
export function hostsOf({ instances }) {
  return [...new Set(instances.flatMap((instance) => instance.host ?? []))];
}

/** @param {api.Service} service */
function serviceRow(service) {
  const { name, state, frozen, instances, failover, reason } = service;
  const up = instances.filter((instance) => instance.state === "up");
  return {
    Service: link("service", name),
    State: [badge(state), frozen && [" ", badge("frozen")]],
    Up: `${up.length} of ${instances.length}`,
    Hosts: links("host", hostsOf(service), 4),
    Failover: failover && badge(failover.ready ? "ready" : "not ready"),
    Why: prose(state === "up" ? failover?.obstacles.join("; ") : reason),
  };
}

/** @param {api.Listed<api.Service>} services */
export const serviceTable = ({ value, total }) => [table(value.map(serviceRow)), pager(total)];

/** @type {Page} */
export const servicesPage = {
  title: () => "Services",
  hasSearch: () => true,
  async load(query) {
    const services = await get("services", pageQuery(query));
    return { actions: createButton("Service"), body: card(null, serviceTable(services)) };
  },
};
