// Keeps the open page current, and says so when it cannot.

import { currentAddress } from "./address.js";
import { get, listen, messageOf, sleep, token, Unreachable } from "./api.js";
import { el, part, patch } from "./dom.js";
import { currentPage } from "./pages.js";
import { notice } from "./prose.js";
import { hasRole, holder } from "./rights.js";

const USUAL_INTERVAL = 15_000;
const INTERVAL_AFTER_FAILURE = 2000;
/** A stream that ends is opened again well within this time, so it needs no banner. */
const SILENCE_BEFORE_BANNER = 2500;
const NO_LEADER = "Stale: this host reaches no leader, and shows what it last knew.";

let lastLoad = { number: 0, endedAt: 0, took: 0, hasFailed: false };
/** @type {string[]} */
let controlHosts = [];

/** @returns {Promise<View>} */
async function load() {
  const page = currentPage();
  if (page.isClusterWide && !hasRole("viewer")) {
    throw new Error("This page needs a role in the whole cluster.");
  }
  return page.load(currentAddress().query);
}

export async function refresh() {
  if (!holder) return;
  const number = lastLoad.number + 1;
  const began = Date.now();
  lastLoad = { ...lastLoad, number, endedAt: Number.POSITIVE_INFINITY };
  let hasFailed = false;
  /** @type {View | null} */
  const view = await load().catch((error) => {
    hasFailed = true;
    // What was last known is worth more than an error, and the banner marks it as stale.
    const isKept = error instanceof Unreachable && document.querySelector("#page section");
    return isKept ? null : { body: notice("bad", messageOf(error)) };
  });
  if (lastLoad.number !== number) return;
  lastLoad = { number, endedAt: Date.now(), took: Date.now() - began, hasFailed };
  if (!view || !holder) return;
  patch(part("#actions"), view.actions);
  patch(part("#page"), view.body);
}

/** @param {Child} text */
export function showBanner(text) {
  patch(part("#stale"), text);
  document.body.classList.toggle("stale", Boolean(text));
}

/** @param {Date} since */
function showSilence(since) {
  const others = controlHosts.filter((server) => server !== location.host);
  const links = others.map((server) => [" ", el("a", { href: `https://${server}/` }, server)]);
  showBanner([
    `Stale: the daemon has not answered since ${since.toLocaleTimeString()}.`,
    controlHosts.length > 1 && [" Try a control host:", links],
  ]);
  const substitute = currentPage().whileAway?.();
  if (substitute) patch(part("#page"), substitute);
}

/** @param {boolean} hasChanged */
function isDue(hasChanged) {
  const page = currentPage();
  const age = Date.now() - lastLoad.endedAt;
  const isLive = page.isLive?.(currentAddress().query) ?? true;
  // A page that is slow to load, as in a large cluster, is loaded less often.
  const isRested = age > Math.min(3 * lastLoad.took, USUAL_INTERVAL);
  if (lastLoad.hasFailed) return age > INTERVAL_AFTER_FAILURE && isLive;
  const isOld = age > (page.every ?? USUAL_INTERVAL);
  return (hasChanged || isOld) && isLive && isRested && !document.hidden;
}

/** Follows the event stream for as long as the tab is open. */
export async function follow() {
  let shown = "";
  let lastHeard = new Date();
  /** @param {api.Pulse} pulse */
  function onPulse({ stale, stamp }) {
    if (!holder) return;
    lastHeard = new Date();
    showBanner(stale && NO_LEADER);
    const state = `${stamp} ${stale}`;
    if (!isDue(state !== shown)) return;
    shown = state;
    refresh();
  }
  for (;;) {
    // The banner reports whatever has ended the stream, so the error itself is not needed.
    if (token()) await listen(onPulse).catch(() => {});
    if (!holder) {
      lastHeard = new Date();
    } else if (Date.now() - lastHeard.getTime() > SILENCE_BEFORE_BANNER) {
      showSilence(lastHeard);
      shown = "";
    }
    await sleep(300);
  }
}

/** Notes where else the dashboard is served, while this daemon can still be asked. */
export async function learnControlHosts() {
  const address = await get("access/pin").catch(() => null);
  controlHosts = address?.servers ?? controlHosts;
}
