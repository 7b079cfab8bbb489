// The first page: whether anything is wrong, and whether a failover would work.

import { href } from "./address.js";
import { get } from "./api.js";
import { el } from "./dom.js";
import { count, listed } from "./format.js";
import { seriousFailures, stateOf } from "./host-map.js";
import { incidentCard } from "./page-incidents.js";
import { prose } from "./prose.js";
import { hasRole } from "./rights.js";
import { eventTable } from "./table.js";
import { badge, card, link, list, verdict } from "./widgets.js";

const HEALTH = "Is anything wrong?";
const FAILOVER = "Would failover work now?";
const MOST_ITEMS = 8;

/** @param {Child[]} items */
function shortList(items, total = items.length) {
  const more = total - MOST_ITEMS;
  return [list(items.slice(0, MOST_ITEMS)), more > 0 && el("p.faint", `and ${more} more`)];
}

/** @param {api.Overview} overview */
function healthVerdict({ stale, leader, hosts, services, troubled }) {
  const members = hosts.filter((host) => host.status);
  const down = members.filter(({ status }) => status?.state !== "up" && !status?.aside);
  const sick = members.filter((host) => stateOf(host) === "sick");
  const summary = listed([
    stale && "no quorum",
    troubled.total && `${count(troubled.total, "service")} in trouble`,
    down.length && `${count(down.length, "host")} down`,
    sick.length && `${count(sick.length, "host")} sick`,
  ]);
  if (!summary) {
    const states = listed(Object.entries(services).map(([state, total]) => `${total} ${state}`));
    const fleet = `${count(members.length, "host")}, led by ${leader}.`;
    return verdict(HEALTH, "good", "No", el("p", `${fleet} Services: ${states || "none"}.`));
  }
  const serviceFaults = troubled.value.map(({ name, state, reason }) => {
    return [link("service", name), " ", badge(state), " ", prose(reason)];
  });
  const hostFaults = [...down, ...sick].map((host) => {
    const checks = listed(seriousFailures(host).map(([name]) => name));
    return [link("host", host.name), " ", badge(stateOf(host)), checks && ` It fails ${checks}.`];
  });
  const faults = shortList([...hostFaults, ...serviceFaults], hostFaults.length + troubled.total);
  return verdict(HEALTH, "bad", `Yes: ${summary}`, faults);
}

/** @param {api.Overview} overview */
function failoverVerdict({ stale, hosts, exposed, protected: safe }) {
  if (stale) return verdict(FAILOVER, "bad", "No: nothing moves without a quorum");
  if (exposed.total) {
    const reasons = exposed.value.map(({ name, failover }) => {
      return [link("service", name), ": ", prose(failover?.obstacles.join("; "))];
    });
    const answer = `Not for ${count(exposed.total, "service")}`;
    return verdict(FAILOVER, "busy", answer, shortList(reasons, exposed.total));
  }
  if (!safe) return verdict(FAILOVER, "idle", "Nothing is up that could fail over");
  const voters = hosts.filter(({ status }) => status && status.role !== "agent");
  const votersUp = voters.filter(({ status }) => status?.state === "up").length;
  if (votersUp - 1 <= voters.length / 2) {
    const cause = `With ${count(votersUp, "control host")} up, losing one ends the quorum`;
    const text = `${cause}, and nothing fails over until it is back.`;
    return verdict(FAILOVER, "busy", "Not if a control host is lost", el("p", text));
  }
  const text = `${count(safe, "service")} would survive the loss of any one host. `;
  const rehearse = hasRole("viewer") && el("a", { href: href("what-if") }, "Try it");
  return verdict(FAILOVER, "good", "Yes", el("p", text, rehearse));
}

/** @param {api.Freeze} freeze */
function describeFreeze({ scope, who, why }) {
  const place = scope === "cluster" ? {} : scope;
  const what = place.host ?? place.service ?? place.instance?.service ?? "the cluster";
  return `${who} froze ${what}${why && `: ${why}`}`;
}

/** @type {Page} */
export const overviewPage = {
  title: () => "Overview",
  async load() {
    const [overview, incidents, events] = await Promise.all([
      get("overview"),
      get("incidents/groups", { limit: 1 }),
      get("events", { limit: MOST_ITEMS }),
    ]);
    const warnings = [...overview.warnings.map(prose), ...overview.freezes.map(describeFreeze)];
    const body = [
      el("div.pair", healthVerdict(overview), failoverVerdict(overview)),
      warnings.length > 0 && card("Warnings", shortList(warnings)),
      incidents.value.map((group) => incidentCard(group, "Last incident: ")),
      card("Latest events", eventTable(events.value)),
    ];
    return { body };
  },
  // An old "all is well" would mislead, even under the banner.
  whileAway() {
    const verdicts = [HEALTH, FAILOVER].map((question) => verdict(question, "idle", "Unknown"));
    return el("div.pair", verdicts);
  },
};
