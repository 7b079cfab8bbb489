// What an instance has printed, on its present host or on an earlier one.

import { amendAddress, href } from "./address.js";
import { get, messageOf, Unreachable } from "./api.js";
import { el } from "./dom.js";
import { notice } from "./prose.js";
import { button, card, faint, link, pre, time } from "./widgets.js";

/** A host that is lost must not hold up the rest of a page for longer than this. */
export const HOST_PATIENCE = 2500;
const FEWEST_LINES = 30;
const LINES_ON_OWN_PAGE = 300;
const MOST_LINES = 30_000;

/**
 * @param {string} name
 * @param {number} number
 * @param {string} host
 */
const logAddress = (name, number, host) => href("logs", { name, number: String(number), host });

/**
 * @param {string} name
 * @param {api.Instance} instance
 * @returns {Child}
 */
export function logLinks(name, { number, host, earlier_hosts = [] }) {
  const hosts = host ? [host, ...earlier_hosts] : earlier_hosts;
  return hosts.map((each, index) => {
    const text = each === host ? `on ${each}` : `earlier on ${each}`;
    return [index > 0 && ", ", el("a", { href: logAddress(name, number, each) }, text)];
  });
}

/** @param {api.Reads["logs"]} logs */
function linesView({ lines, times }) {
  if (!lines.length) return el("p.faint", "It has printed nothing there.");
  // The daemon gives one resource's lines after another's, and the newest must come last.
  const entries = lines.map(([resource, text], index) => ({ resource, text, at: times[index] }));
  entries.sort((left, right) => Date.parse(left.at) - Date.parse(right.at));
  const rows = entries.map(({ resource, text, at }) => {
    return el("div", faint([at && time(at), ` ${resource} `]), text);
  });
  return pre("Log", el("div.log", rows));
}

/**
 * @param {api.Service} service
 * @param {Fields} choice The instance's `number`, the `host` and how many `lines`, where given.
 */
export async function logCard({ name, instances }, choice) {
  const instance =
    instances.find(({ number }) => String(number) === choice.number) ??
    instances.find(({ host, earlier_hosts }) => host ?? earlier_hosts);
  const host = choice.host ?? instance?.host ?? instance?.earlier_hosts?.[0];
  if (!instance || !host) return null;
  const { number } = instance;
  const lines = Math.min(Number(choice.lines) || FEWEST_LINES, MOST_LINES);
  const more = choice.lines
    ? button("Show more", () => amendAddress({ lines: String(lines * 10) }))
    : el("a", { href: logAddress(name, number, host) }, "Show more");
  const title = `Log of #${number} on ${host}`;
  const others = instance.earlier_hosts && el("span", "Its logs: ", logLinks(name, instance));
  try {
    const patience = choice.lines ? undefined : HOST_PATIENCE;
    const logs = await get("logs", { service: name, host, number, lines }, patience);
    const hasMore = logs.lines.length >= lines && lines < MOST_LINES;
    return card(title, linesView(logs), el("p.row", hasMore && more, others));
  } catch (error) {
    const why = error instanceof Unreachable ? `${host} does not answer.` : messageOf(error);
    return card(title, notice("busy", why), el("p.row", others));
  }
}

/** @type {Page} */
export const logsPage = {
  title: ({ name }) => `Logs of ${name}`,
  every: 2000,
  async load(query) {
    const { service } = await get("why", { service: query.name });
    const log = await logCard(service, { lines: String(LINES_ON_OWN_PAGE), ...query });
    return {
      actions: link("service", query.name, "Back to the service"),
      body: el("div.tall", log ?? card(null, el("p.faint", "It has not run anywhere."))),
    };
  },
};
