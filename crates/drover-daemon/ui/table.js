// Tables, and the two ways to show a long one: page by page, or its top until all is asked for.

import { amendAddress, currentAddress, href } from "./address.js";
import { el, nodesOf } from "./dom.js";
import { prose } from "./prose.js";
import { button, faint, time } from "./widgets.js";

export const PAGE_SIZE = 50;

/**
 * Each row gives its cells by heading. A column that is empty in every row is left out.
 * @param {Record<string, Child>[]} rows
 */
export function table(rows, whenEmpty = "None.") {
  if (!rows.length) return el("p.faint", whenEmpty);
  /** @param {string} heading */
  const isUsed = (heading) => rows.some((row) => nodesOf(row[heading]).length > 0);
  const headings = Object.keys(rows[0]).filter(isUsed);
  const head = headings.map((heading) => el("th", heading));
  const body = rows.map((row) => {
    const cells = headings.map((heading) => el("td", { "data-heading": heading }, row[heading]));
    return el("tr", cells);
  });
  return el("table", el("thead", el("tr", head)), el("tbody", body));
}

/**
 * Shows the first items, and says so, until the reader asks for all.
 * @template Item
 * @param {Item[]} items
 * @param {number} most
 * @param {(item: Item) => Record<string, Child>} toRow
 * @returns {Child}
 */
export function longTable(items, most, toRow) {
  if (items.length <= most || currentAddress().query.all) return table(items.map(toRow));
  const note = faint(`The first ${most} of ${items.length.toLocaleString()}.`);
  const showAll = button("Show all", () => amendAddress({ all: "yes" }));
  return [table(items.slice(0, most).map(toRow)), el("p.row", note, showAll)];
}

/** @param {Fields} query */
export const offsetOf = (query) => Math.max(Number.parseInt(query.offset, 10) || 0, 0);

/**
 * What to ask the API for the page of a list that the address names.
 * @param {Fields} query
 */
export function pageQuery(query) {
  return { search: query.search, offset: offsetOf(query), limit: PAGE_SIZE };
}

/** @param {number} total */
export function pager(total) {
  if (total <= PAGE_SIZE) return null;
  const { path, query } = currentAddress();
  const start = offsetOf(query);
  const end = Math.min(start + PAGE_SIZE, total);
  /** @param {number} offset */
  const target = (offset) => ({ href: href(path, { ...query, offset: String(offset) }) });
  return el(
    "p.row",
    start > 0 && el("a", target(Math.max(start - PAGE_SIZE, 0)), "Previous"),
    faint(`${start + 1} to ${end} of ${total.toLocaleString()}`),
    end < total && el("a", target(end), "Next"),
  );
}

/** @param {api.Event[]} events Oldest first. */
export function eventTable(events) {
  const rows = events.map((event) => ({ Time: time(event.time), Event: prose(event.text) }));
  return table(rows.reverse(), "Nothing has happened yet.");
}
