// Shows diffs, and compares two revisions. The diff in a preview is the daemon's.

import { el } from "./dom.js";
import { pre } from "./widgets.js";

/** The comparison takes memory for each pair of lines that lie between the equal ends. */
const MOST_PAIRS = 4_000_000;

/**
 * @param {string} label
 * @param {string[]} lines Each begins with a plus, a minus or something else.
 */
export function diffView(label, lines) {
  const marked = lines.map((line) => {
    if (line.startsWith("+")) return el("ins", `${line}\n`);
    return line.startsWith("-") ? el("del", `${line}\n`) : `${line}\n`;
  });
  return pre(label, marked);
}

/**
 * All the lines of both texts, with as few as can be marked as removed or added.
 * @param {string} before
 * @param {string} after
 */
export function diffLines(before, after) {
  const old = before.trimEnd().split("\n");
  const fresh = after.trimEnd().split("\n");
  const shorter = Math.min(old.length, fresh.length);
  let head = 0;
  while (head < shorter && old[head] === fresh[head]) head++;
  let tail = 0;
  while (head + tail < shorter && old.at(-1 - tail) === fresh.at(-1 - tail)) tail++;
  return [
    ...marked(" ", old.slice(0, head)),
    ...compare(old.slice(head, old.length - tail), fresh.slice(head, fresh.length - tail)),
    ...marked(" ", old.slice(old.length - tail)),
  ];
}

/**
 * @param {string} sign
 * @param {string[]} lines
 */
const marked = (sign, lines) => lines.map((line) => `${sign} ${line}`);

/**
 * Keeps the longest common subsequence.
 * @param {string[]} old
 * @param {string[]} fresh
 */
function compare(old, fresh) {
  const isSmall = old.length * fresh.length <= MOST_PAIRS;
  const common = isSmall && commonLengths(old, fresh);
  const lines = [];
  let left = 0;
  let right = 0;
  while (common && left < old.length && right < fresh.length) {
    if (old[left] === fresh[right]) {
      lines.push(`  ${old[left++]}`);
      right++;
    } else if (common[left + 1][right] >= common[left][right + 1]) {
      lines.push(`- ${old[left++]}`);
    } else {
      lines.push(`+ ${fresh[right++]}`);
    }
  }
  return [...lines, ...marked("-", old.slice(left)), ...marked("+", fresh.slice(right))];
}

/**
 * For each pair of starting lines, how many lines the rests of the two texts can share.
 * @param {string[]} old
 * @param {string[]} fresh
 */
function commonLengths(old, fresh) {
  const common = Array.from({ length: old.length + 1 }, () => new Uint32Array(fresh.length + 1));
  for (let left = old.length - 1; left >= 0; left--) {
    for (let right = fresh.length - 1; right >= 0; right--) {
      common[left][right] =
        old[left] === fresh[right]
          ? common[left + 1][right + 1] + 1
          : Math.max(common[left + 1][right], common[left][right + 1]);
    }
  }
  return common;
}
