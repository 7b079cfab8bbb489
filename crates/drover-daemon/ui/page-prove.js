// Shows what each service would survive, as a grid in which a cell opens its story.

import { href } from "./address.js";
import { get, post } from "./api.js";
import { el } from "./dom.js";
import { count, duration } from "./format.js";
import { timelineTable } from "./page-what-if.js";
import { prose } from "./prose.js";
import { longTable } from "./table.js";
import { badge, card, faint, link, list, verdict } from "./widgets.js";

const MOST_ROWS = 200;

/** The leader's last verdict, or a new one if the cluster has changed since. */
async function currentVerdict() {
  const { value: last } = await get("proof");
  return last?.current ? last.verdict : post("prove", { scope: "singles", time_limit: "45s" });
}

/**
 * @param {api.Verdict} result
 * @param {string} service
 * @param {string} fault
 */
const findingOf = (result, service, fault) =>
  result.findings.find((each) => each.service === service && each.fault === fault);

/**
 * @param {api.Verdict} result
 * @param {api.GridRow} row
 * @param {api.Verdict["covered"][number]} kind
 */
function cell(result, { service, cells }, { fault, cases, covered }) {
  const finding = findingOf(result, service, fault);
  const worst = finding ?? cells[fault];
  if (!worst) return faint(covered < cases ? "not all tried" : "stays up");
  const seconds = worst.downtime_seconds;
  const text = seconds === null ? "stays down" : duration(seconds);
  const toneIfNotAsked = seconds === null ? "idle" : "good";
  const shown = finding ? badge(`misses: ${text}`, "bad") : badge(text, toneIfNotAsked);
  return el("a", { href: href("prove", { service, fault }) }, shown);
}

/** @param {api.Verdict} result */
function summary({ sound, complete, findings, mends, covered }) {
  const failing = new Set(findings.map((finding) => finding.service));
  const sum = (/** @type {"cases" | "covered"} */ key) =>
    covered.reduce((total, kind) => total + kind[key], 0).toLocaleString();
  const question = `Simulated, for ${sum("covered")} of ${sum("cases")} faults`;
  if (sound) return verdict(question, "good", "Each service survives what it must");
  const answer = failing.size
    ? `${count(failing.size, "service")} would not survive what is asked`
    : "The time ran out before all was tried";
  const down = findings.filter((finding) => !finding.fault);
  const notes = [
    ...down.map(({ service, cause }) => prose(`${service} is down without any fault: ${cause}`)),
    ...mends.map((mend) => prose(`Mend: ${mend.summary}`)),
  ];
  return verdict(question, complete || failing.size ? "bad" : "busy", answer, list(notes));
}

/**
 * @param {api.Verdict} result
 * @param {string | undefined} search
 */
function grid(result, search = "") {
  const kinds = result.covered.filter(({ fault }) => !fault.includes(","));
  const failing = new Set(result.findings.map((finding) => finding.service));
  const rows = result.grid.filter((row) => row.service.includes(search));
  rows.sort((left, right) => +failing.has(right.service) - +failing.has(left.service));
  return longTable(rows, MOST_ROWS, (row) => ({
    Service: link("service", row.service),
    "Must survive": row.survive.join(", ") || faint("nothing"),
    ...Object.fromEntries(kinds.map((kind) => [kind.fault, cell(result, row, kind)])),
  }));
}

/**
 * @param {api.Verdict} result
 * @param {string} service
 * @param {string} fault
 */
async function story(result, service, fault) {
  const finding = findingOf(result, service, fault);
  const faults = result.grid.find((row) => row.service === service)?.cells[fault]?.faults;
  const mends = (finding?.mends ?? []).map((index) =>
    prose(`Mend: ${result.mends[index].summary}`),
  );
  const heading =
    finding &&
    verdict(
      `If ${finding.when}`,
      "bad",
      `${service} does not survive`,
      el("p", prose(finding.cause)),
      list(mends),
    );
  if (finding?.story.length) return [heading, card("Story", timelineTable(finding.story))];
  if (!faults) return card("", `No fault of this kind takes ${service} down.`);
  const { timeline } = await post("what-if", { faults });
  const own = timeline.filter((entry) => entry.services?.includes(service) ?? true);
  return [heading, card("Story", timelineTable(own))];
}

/** @type {Page} */
export const provePage = {
  title: ({ service, fault }) => (service ? `The worst ${fault} fault for ${service}` : "Prove"),
  isClusterWide: true,
  hasSearch: ({ service }) => !service,
  isLive: () => false,
  async load({ service, fault, search }) {
    const result = await currentVerdict();
    if (service) {
      const back = el("a", { href: href("prove") }, "Back to the grid");
      return { actions: back, body: await story(result, service, fault) };
    }
    const assumptions =
      result.assumptions.length > 0 && card("It assumes", list(result.assumptions.map(prose)));
    return {
      body: [
        summary(result),
        card("The longest downtime, by kind of fault", grid(result, search)),
        assumptions,
      ],
    };
  },
};
