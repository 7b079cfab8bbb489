// Shows the daemon's messages, which are written for a terminal.
//
// What they put in backticks becomes code. A command that the dashboard can stand in for becomes a
// link to the page with its button.

import { el } from "./dom.js";
import { link } from "./widgets.js";

/**
 * By the words after `drover`: the page, and the link's text before the name.
 * @type {Map<string, [string, string]>}
 */
const COMMANDS = new Map([
  ["start", ["service", "Start"]],
  ["stop", ["service", "Stop"]],
  ["restart", ["service", "Restart"]],
  ["clear", ["service", "Clear"]],
  ["thaw", ["service", "Thaw"]],
  ["giveback", ["service", "Give back"]],
  ["rollback", ["service", "Roll back"]],
  ["why", ["service", "the page of"]],
  ["logs", ["logs", "the log of"]],
  ["export", ["spec", "the page of"]],
  ["history", ["spec", "the spec of"]],
  ["host fence", ["host", "Fence"]],
  ["host fence --confirm", ["host", "Confirm off"]],
  ["host drain", ["host", "Drain"]],
  ["host undrain", ["host", "Undrain"]],
  ["host thaw", ["host", "Thaw"]],
  ["host maintenance exit", ["host", "Exit maintenance on"]],
  ["job show", ["job", "job"]],
  ["job retry", ["job", "Retry job"]],
  ["job cancel", ["job", "Cancel job"]],
  ["job resume", ["job", "Resume job"]],
]);

/** @param {string} text What stood between two backticks. */
function quoted(text) {
  const [, words, name, flag = ""] = text.match(/^drover ([a-z ]+) (\w\S*)( --\S+)?$/) ?? [];
  const command = COMMANDS.get(words + flag);
  if (!command) return el("code", text);
  const [path, label] = command;
  return link(path, words === "history" ? `service/${name}` : name, `${label} ${name}`);
}

/**
 * @param {string | null | undefined} message
 * @returns {Child}
 */
export function prose(message) {
  const pieces = (message ?? "").split(/`([^`\n]+)`/);
  return pieces.map((piece, index) => (index % 2 ? quoted(piece) : piece));
}

/**
 * @param {Tone} tone
 * @param {string} message
 */
export const notice = (tone, message) => el(`p.notice.${tone}`, prose(message));
