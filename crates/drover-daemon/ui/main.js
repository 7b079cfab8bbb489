// Shows the page that the address names, or the sign-in page, in the frame of index.html.

import { amendAddress, currentAddress, href } from "./address.js";
import { get, messageOf, token } from "./api.js";
import { askToCloseDialog, resumeDialog, suspendDialog } from "./dialog.js";
import { el, fill, part } from "./dom.js";
import { follow, learnControlHosts, refresh, showBanner } from "./live.js";
import { currentPage, MENU } from "./pages.js";
import { describeHolder, hasRole, holder, setHolder } from "./rights.js";
import { redeemCode, signInCard, signOut } from "./sign-in.js";
import { button, faint } from "./widgets.js";

const SESSION_ENDED =
  "Your session has ended: it has expired, its rights have changed, or the daemon has restarted.";

/**
 * @param {string} title
 * @param {Child} search
 * @param {Child} body
 */
function showFrame(title, search, body) {
  document.title = `${title} · Drover`;
  fill(part("h1"), title);
  fill(part("#search"), search);
  fill(part("#actions"), []);
  fill(part("#page"), body);
}

/** @param {string} [why] */
function showSignIn(why) {
  suspendDialog();
  setHolder(null);
  showBanner(null);
  fill(part("nav"), []);
  fill(part("#account"), []);
  showFrame("Sign in", null, signInCard(why, navigate));
}

async function identify() {
  const person = await get("access/self");
  setHolder(person);
  const leave = button("Sign out", async () => showSignIn(await signOut()));
  fill(part("#account"), [faint(describeHolder(person)), leave]);
}

/** @param {string} current */
function menu(current) {
  const allowed = [...MENU].filter(([, page]) => !page.isClusterWide || hasRole("viewer"));
  return allowed.map(([path, page]) => {
    const isCurrent = path === current || path === `${current}s`;
    return el("a", { href: href(path), "aria-current": isCurrent && "page" }, page.title({}));
  });
}

/** @param {string | undefined} value */
function searchBox(value) {
  const box = el("input", { type: "search", "aria-label": "Search", placeholder: "Search", value });
  box.oninput = () => amendAddress({ search: box.value, offset: "" });
  return box;
}

async function navigate() {
  const earlier = token();
  try {
    await redeemCode();
    if (!token()) return showSignIn();
    if (!holder || token() !== earlier) await identify();
  } catch (error) {
    const hasEnded = earlier && !token();
    return showSignIn(hasEnded ? SESSION_ENDED : messageOf(error));
  }
  const { path, query } = currentAddress();
  const page = currentPage();
  const search = page.hasSearch?.(query) && searchBox(query.search);
  fill(part("nav"), menu(path));
  showFrame(page.title(query) ?? "Unknown", search, el("p.faint", "Loading…"));
  part("h1").focus();
  resumeDialog();
  await Promise.all([refresh(), learnControlHosts()]);
}

addEventListener("hashchange", ({ oldURL }) => {
  if (askToCloseDialog()) navigate();
  else history.pushState(null, "", oldURL);
});
addEventListener("refresh", refresh);
addEventListener("sessionended", () => showSignIn(SESSION_ENDED));
navigate();
follow();
