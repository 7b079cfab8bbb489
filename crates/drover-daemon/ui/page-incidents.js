// The incidents, with one card for each fault however many services it has hit.

import { get } from "./api.js";
import { el } from "./dom.js";
import { count, duration, listed } from "./format.js";
import { prose } from "./prose.js";
import { longTable, pageQuery, pager, table } from "./table.js";
import { badge, card, link, time } from "./widgets.js";

const MOST_SERVICES = 5;

/** @param {api.Incident} incident */
function phasesView({ phases, seconds }) {
  const bar = phases.map((phase) => {
    const share = (100 * phase.seconds) / (seconds || 1);
    return el(`span.${phase.name}`, { "--share": share, title: phase.name });
  });
  const rows = phases.map((phase) => ({
    Phase: [el(`span.swatch.${phase.name}`), phase.name],
    Took: duration(phase.seconds),
    Until: prose(phase.ended_by),
  }));
  return [el("div.phases", { "aria-hidden": "true" }, bar), table(rows)];
}

/** @param {api.Incident} incident */
function describeOne({ service, outcome, seconds }) {
  const name = link("service", service);
  if (!outcome) return [name, ` has been affected for ${duration(seconds)}`];
  const ending = outcome === "recovered" ? "recovered in" : `was ${outcome} after`;
  return [name, ` ${ending} ${duration(seconds)}`];
}

/** @param {api.IncidentGroup} group */
function describeMany({ origin, incidents }) {
  const byOutcome = Map.groupBy(incidents, (incident) => incident.outcome ?? "still affected");
  const outcomes = [...byOutcome].map(([outcome, some]) => `${some.length} ${outcome}`);
  return `${origin} affected ${count(incidents.length, "service")}: ${listed(outcomes)}`;
}

/** @param {api.Incident} incident */
const serviceRow = (incident) => ({
  Service: link("service", incident.service),
  Outcome: incident.outcome ? badge(incident.outcome) : badge("not over", "bad"),
  Affected: duration(incident.seconds),
  Down: incident.down_seconds > 0 ? duration(incident.down_seconds) : "never",
});

/** @param {api.IncidentGroup} group */
export function incidentCard(group, prefix = "") {
  const worstFirst = group.incidents.toSorted(
    (left, right) => Number(left.over) - Number(right.over) || right.seconds - left.seconds,
  );
  const [worst] = worstFirst;
  const isAlone = worstFirst.length === 1;
  const title = isAlone ? describeOne(worst) : describeMany(group);
  const downtime = worst.down_seconds
    ? `It was down for ${duration(worst.down_seconds)}.`
    : "It kept serving.";
  return card(
    [prefix, title, !group.over && [" ", badge("not over", "bad")]],
    el("p", time(group.began), ": ", prose(group.incidents[0].cause)),
    isAlone ? el("p", downtime) : el("h3", "The slowest: ", describeOne(worst)),
    phasesView(worst),
    !isAlone && [el("h3", "Each service"), longTable(worstFirst, MOST_SERVICES, serviceRow)],
  );
}

/** @type {Page} */
export const incidentsPage = {
  title: ({ service }) => (service ? `Incidents of ${service}` : "Incidents"),
  hasSearch: () => true,
  // An open incident grows longer without any event.
  every: 5000,
  async load(query) {
    const groups = await get("incidents/groups", { ...pageQuery(query), service: query.service });
    const none = query.search ? "No incident fits." : "No incident is on record.";
    const cards = groups.value.map((group) => incidentCard(group));
    return { body: [cards.length ? cards : card(null, el("p.faint", none)), pager(groups.total)] };
  },
};
