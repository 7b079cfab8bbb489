// Draws the hosts by zone and rack.

import { el } from "./dom.js";
import { count, pairs } from "./format.js";
import { badge, card, toneOf } from "./widgets.js";

/** Above this many hosts, the map shows each as a dot. */
const MOST_TILES = 200;

/** @typedef {(level: string, name: string) => string} Target The address behind a place. */

/**
 * The checks that make services leave the host, which are all but the advisory ones.
 * @param {api.Host} host
 */
export function seriousFailures({ status }) {
  return Object.entries(status?.failed_checks ?? {}).filter(([, check]) => !check.advisory);
}

/** @param {api.Host} host */
export function stateOf(host) {
  if (!host.status) return "agentless";
  if (host.status.aside) return host.status.aside;
  const isSick = host.status.state === "up" && seriousFailures(host).length > 0;
  return isSick ? "sick" : host.status.state;
}

/**
 * @param {api.Host} host
 * @param {Target} target
 */
function tile(host, target) {
  const isWitness = host.status?.role === "witness";
  const loads = Object.entries(isWitness ? {} : host.load).map(([name, percent]) => [
    el("span", `${name} ${Math.round(percent)}%`),
    el("span.load", { "--share": Math.min(percent / 100, 1) }),
  ]);
  const state = stateOf(host);
  const work = isWitness ? "witness" : count(host.instances, "instance");
  const text = [el("strong", host.name), el("span", `${state}, ${work}`), loads];
  return el(`a.host.${toneOf(state)}`, { href: target("host", host.name) }, text);
}

/** @param {api.Host} host */
function dot(host) {
  const state = stateOf(host);
  const needsAttention = host.status && state !== "up";
  const share = needsAttention ? 1 : Math.max(0, ...Object.values(host.load)) / 100;
  return el(`span.dot.${toneOf(state)}`, { title: host.name, "--share": share });
}

/**
 * The hosts of each zone or rack, in the order of its name. Those in none come last.
 * @param {string} level
 * @param {api.Host[]} hosts
 */
function groupBy(level, hosts) {
  const groups = [...Map.groupBy(hosts, (host) => host.location[level] ?? "")];
  return groups.sort(
    ([left], [right]) =>
      Number(!left) - Number(!right) || left.localeCompare(right, undefined, { numeric: true }),
  );
}

/**
 * @param {api.Host} host
 * @param {string} search
 */
function matches(host, search) {
  const text = `${host.name} ${stateOf(host)} ${pairs(host.location)}, ${pairs(host.labels)},`;
  const words = search.toLowerCase().split(" ");
  return words.every((word) => text.toLowerCase().includes(word));
}

/**
 * @param {api.Host[]} all
 * @param {string | undefined} search
 * @param {Target} target
 * @returns {Child}
 */
export function hostMap(all, search, target) {
  const shown = all.filter((host) => matches(host, search ?? ""));
  if (!shown.length) return el("p.faint", "No host fits.");
  const isDense = shown.length > MOST_TILES;

  /** @type {(level: string, name: string) => Child} */
  const heading = (level, name) => el("a", { href: target(level, name) }, `${level} ${name}`);

  /** @param {[string, api.Host[]]} group */
  function rack([name, hosts]) {
    const marks = hosts.map((host) => (isDense ? dot(host) : tile(host, target)));
    if (!name) return el("div.hosts", marks);
    const down = hosts.filter(({ status }) => status && status.state !== "up").length;
    const title = el("h3", heading("rack", name), down > 0 && [" ", badge(`${down} down`, "bad")]);
    return el("div.rack", title, el("div.hosts", marks));
  }

  const zones = groupBy("zone", shown).map(([name, hosts]) => {
    const racks = el(isDense ? "div.racks.dense" : "div.racks", groupBy("rack", hosts).map(rack));
    return card(name ? heading("zone", name) : "In no zone", racks);
  });
  if (!isDense) return el("div.pair", zones);
  const legend = "A darker dot is a fuller host. Search for a name or a rack to see single ones.";
  return [el("p.faint", `${count(shown.length, "host")}. ${legend}`), zones];
}
