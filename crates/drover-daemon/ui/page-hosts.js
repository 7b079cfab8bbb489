// The map of all hosts.

import { href } from "./address.js";
import { get } from "./api.js";
import { hostMap } from "./host-map.js";

/** @type {import("./host-map.js").Target} */
function target(level, name) {
  // The comma keeps a search for rack r1 from finding rack r10.
  return level === "host" ? href("host", { name }) : href("hosts", { search: `${level}=${name},` });
}

/** @type {Page} */
export const hostsPage = {
  title: () => "Hosts",
  hasSearch: () => true,
  load: async ({ search }) => ({ body: hostMap((await get("overview")).hosts, search, target) }),
};
