// Simulates the loss of a host, a rack or a zone.

import { href } from "./address.js";
import { get, post } from "./api.js";
import { el } from "./dom.js";
import { count, duration, listed } from "./format.js";
import { hostMap } from "./host-map.js";
import { prose } from "./prose.js";
import { longTable } from "./table.js";
import { badge, card, link, links, list, verdict } from "./widgets.js";

const MOST_ROWS = 200;
const ASSUMPTIONS = [
  "Starts, stops and fences take the times that the cluster has measured, or a second or two.",
  "Each start works, and so does each fence device that is not known to be faulty.",
  "The hosts die at the same moment. Their BMCs still answer, and nothing else fails.",
];

/** @param {api.Outlook} outlook */
export function downtimeOf({ downtime_seconds: seconds }) {
  if (seconds === null) return "stays down";
  return seconds === 0 ? "none" : `${duration(seconds)} or more`;
}

/** @param {api.Outlook} outlook */
const outlookRow = (outlook) => ({
  Service: link("service", outlook.name),
  State: badge(outlook.state),
  Hosts: links("host", outlook.hosts),
  Downtime: downtimeOf(outlook),
  Why: prose(outlook.reason),
});

/** @param {api.Entry[]} timeline */
export function timelineTable(timeline) {
  return longTable(timeline, MOST_ROWS, ({ seconds, text }) => ({
    After: `${seconds.toFixed(1)}\u00a0s`,
    Event: prose(text),
  }));
}

/** @param {api.Outlook[]} services */
function outcomeCard(services) {
  /** @param {api.Outlook} outlook */
  const downtime = (outlook) => outlook.downtime_seconds ?? Number.MAX_VALUE;
  const hit = services.filter(
    (each) => downtime(each) || (each.state !== "stopped" && each.reason),
  );
  hit.sort((left, right) => downtime(right) - downtime(left));
  const stranded = hit.filter((each) => each.downtime_seconds === null).length;
  const recovering = hit.filter((each) => each.downtime_seconds).length;
  const weakened = hit.filter((each) => each.downtime_seconds !== null && each.reason).length;
  const summary = listed([
    stranded && `${count(stranded, "service")} would stay down`,
    recovering && `${count(recovering, "service")} would go down and recover`,
    weakened && `${count(weakened, "service")} would be left weaker`,
  ]);
  const toneIfAllRecover = weakened ? "busy" : "good";
  return verdict(
    "Simulated, with the code that would decide it",
    stranded ? "bad" : toneIfAllRecover,
    summary || "No service would go down",
    hit.length > 0 && longTable(hit, MOST_ROWS, outlookRow),
  );
}

/** @param {string | undefined} search */
async function chooser(search) {
  const { hosts } = await get("overview");
  return [
    el("p", "Choose a host, a rack or a zone to lose. It is only simulated."),
    hostMap(hosts, search, (level, name) => href("what-if", { lose: `${level}=${name}` })),
  ];
}

/** @type {Page} */
export const whatIfPage = {
  title: ({ lose }) => (lose ? `What if ${lose.replace("=", " ")} is lost?` : "What if"),
  isClusterWide: true,
  hasSearch: ({ lose }) => !lose,
  isLive: ({ lose }) => !lose,
  async load({ lose, search }) {
    if (!lose) return { body: await chooser(search) };
    const { services, timeline } = await post("what-if", { lose: [lose] });
    return {
      actions: el("a", { href: href("what-if") }, "Choose another"),
      body: [
        card("It assumes", list(ASSUMPTIONS)),
        outcomeCard(services),
        card("Timeline", timelineTable(timeline)),
      ],
    };
  },
};
