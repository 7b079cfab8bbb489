// The small parts from which the pages are made.

import { href } from "./address.js";
import { el } from "./dom.js";

/** @type {[Tone, string[]][]} */
const TONES = [
  ["good", ["up", "done", "ready", "yes", "sound", "recovered", "HEALTH_OK"]],
  ["bad", ["failed", "blocked", "lost", "fenced", "failing", "down", "HEALTH_ERR"]],
  ["idle", ["stopped", "cancelled", "deleted", "agentless", "no"]],
];
const MOST_LINKS = 12;

/** @param {string} state */
export const toneOf = (state) => TONES.find(([, states]) => states.includes(state))?.[0] ?? "busy";

/** @param {string} state */
export const badge = (state, tone = toneOf(state)) => el(`span.badge.${tone}`, state);

/** @param {Child} text */
export const faint = (text) => el("span.faint", text);

/**
 * @param {Child} title
 * @param {Child[]} children
 */
export const card = (title, ...children) => el("section", title && el("h2", title), children);

/**
 * A card that answers a question in a few large words.
 * @param {string} question
 * @param {Tone} tone
 * @param {string} answer
 * @param {Child[]} details
 */
export function verdict(question, tone, answer, ...details) {
  const heading = question && el("h2", question);
  return el(`section.verdict.${tone}`, heading, el("strong", answer), details);
}

/** @param {Child[]} items */
export function list(items) {
  const entries = items.map((item) => el("li", item));
  return entries.length > 0 && el("ul", entries);
}

/**
 * @param {string} label
 * @param {() => void} onClick
 */
export function button(label, onClick) {
  const element = el("button", { type: "button" }, label);
  element.onclick = () => onClick();
  return element;
}

/**
 * Text whose line breaks matter. It takes focus, so that the keyboard can scroll it.
 * @param {string} label
 * @param {Child} text
 */
export function pre(label, text) {
  return el("pre", { tabindex: 0, role: "group", "aria-label": label }, text);
}

/**
 * @param {string} path
 * @param {string | null | undefined} name
 * @param {Child} text
 */
export function link(path, name, text = name) {
  return name && el("a", { href: href(path, { name }) }, text);
}

/**
 * @param {string} path
 * @param {string[]} names
 * @returns {Child}
 */
export function links(path, names, most = MOST_LINKS) {
  const shown = names.slice(0, most).map((name, index) => [index > 0 && ", ", link(path, name)]);
  return [shown, names.length > most && ` and ${names.length - most} more`];
}

/** @param {string} timestamp */
export function time(timestamp) {
  const date = new Date(timestamp);
  const isToday = date.toDateString() === new Date().toDateString();
  const text = isToday ? date.toLocaleTimeString() : date.toLocaleString();
  return el("time", { datetime: timestamp }, text);
}

/**
 * @param {string} label
 * @param {import("./dom.js").Attributes} attributes
 */
export const input = (label, attributes) => el("label", label, el("input", attributes));

/**
 * @param {string} label
 * @param {string} name
 * @param {{value: string, text: string, disabled?: boolean}[]} options
 */
export function choice(label, name, options) {
  const entries = options.map(({ text, ...attributes }) => el("option", attributes, text));
  return el("label", label, el("select", { name }, entries));
}
