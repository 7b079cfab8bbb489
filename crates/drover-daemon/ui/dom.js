// Builds elements. Text becomes text nodes, and nothing is ever parsed as HTML.

/** `what` is like "a.host.good". The children may begin with attributes; "on..." are listeners. */
export function el(what, ...children) {
  const [tag, ...classes] = what.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...flat(children));
  return node;
}

export const flat = (nodes) => [nodes].flat(9).filter((it) => it != null && it !== false && it !== "");

const TONES = {
  good: "up done running ready yes sound HEALTH_OK",
  bad: "failed blocked lost fenced failing down HEALTH_ERR",
  idle: "stopped cancelled agentless no",
};
export const tone = (state) => Object.keys(TONES).find((it) => TONES[it].split(" ").includes(state)) ?? "busy";
export const badge = (state, as = tone(state)) => el(`span.badge.${as}`, state);
export const notice = (as, text) => el(`p.notice.${as}`, text);
export const faint = (text) => el("span.faint", text);
export const card = (title, ...children) => el("section", title && el("h2", title), children);
export const list = (items) => items.length > 0 && el("ul", items.map((it) => el("li", it)));
export const button = (text, onclick) => el("button", { type: "button", onclick }, text);
export const pre = (label, ...text) => el("pre", { tabindex: 0, role: "group", "aria-label": label }, text);
export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const pairs = (map) => Object.entries(map ?? {}).map(([key, it]) => (it ? `${key}=${it}` : key)).join(", ");

export const href = (page, query = {}) => `#/${page}?${new URLSearchParams(query)}`.replace(/\?$/, "");
export const link = (page, name, text = name) => name != null && el("a", { href: href(page, { name }) }, text);
export const links = (page, names) => names.map((it, index) => [index > 0 && ", ", link(page, it)]);

export function time(text) {
  const date = new Date(text);
  const isToday = date.toDateString() === new Date().toDateString();
  return el("time", { datetime: text }, isToday ? date.toLocaleTimeString() : date.toLocaleString());
}

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 5);
  return `${(bytes / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** A column that is empty in every row is left out. */
export function table(headings, rows, empty = "None.") {
  if (!rows.length) return el("p.faint", empty);
  const used = [...headings.keys()].filter((column) => rows.some((row) => flat(row[column]).length));
  const cells = (row) => used.map((column) => el("td", { "data-heading": headings[column] }, row[column]));
  return el("table",
    el("thead", el("tr", used.map((column) => el("th", headings[column])))),
    el("tbody", rows.map((row) => el("tr", cells(row)))));
}

export const PAGE = 50;

/** The query for the page of a list that the address names. */
export const paged = (query) => ({ search: query.search, offset: query.offset ?? 0, limit: PAGE });

export function pager(page, query, total) {
  const offset = Number(query.offset ?? 0);
  const to = (text, offset) => el("a", { href: href(page, { ...query, offset }) }, text);
  return total > PAGE && el("p.row",
    offset > 0 && to("Previous", Math.max(offset - PAGE, 0)),
    faint(`${offset + 1} to ${Math.min(offset + PAGE, total)} of ${total.toLocaleString()}`),
    offset + PAGE < total && to("Next", offset + PAGE));
}

export function search(page, query) {
  const oninput = ({ target }) => {
    history.replaceState(null, "", href(page, { search: target.value }));
    dispatchEvent(new Event("refresh"));
  };
  return el("input", { type: "search", "aria-label": "Search", placeholder: "Search", value: query.search, oninput });
}

export const events = (all) =>
  table(["Time", "Event"], all.toReversed().map((it) => [time(it.time), it.text]), "Nothing has happened yet.");
