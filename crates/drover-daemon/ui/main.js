// Signs in, shows the page that the address names, and keeps it current.

import { input } from "./actions.js";
import { get, listen, post, Refusal, session } from "./api.js";
import { button, card, el, faint, flat, notice } from "./dom.js";
import { ceph, disks, host, hosts, overview, whatIf } from "./fleet.js";
import { incidents, job, jobs, service, services, spec, specs } from "./work.js";

const MENU = { "": overview, hosts, services, incidents, jobs, disks, ceph, specs, "what-if": whatIf };
const PAGES = new Map(Object.entries({ ...MENU, host, service, job, spec }));
const $ = (selector) => document.querySelector(selector);
const fill = (selector, nodes) => $(selector).replaceChildren(...flat(nodes));
const sleep = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

function address() {
  const [path, query] = location.hash.slice(2).split("?");
  return { path, page: PAGES.get(path) ?? overview, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** Replaces only what differs, so that focus, selections and scroll positions stay. */
function patch(parent, nodes) {
  const old = [...parent.childNodes];
  old.slice(nodes.length).forEach((it) => it.remove());
  nodes.forEach((node, index) => {
    const it = old[index];
    if (!it) return parent.append(node);
    // A button's listener cannot be compared, so it stays only in a row that is wholly the same.
    const mayKeep = it.nodeType === Node.ELEMENT_NODE && !it.matches("tr:has(button)") && it.cloneNode().isEqualNode(node.cloneNode());
    if (!it.isEqualNode(node)) mayKeep ? patch(it, [...node.childNodes]) : it.replaceWith(node);
  });
}

let drawn = { at: 0, took: 0, turn: 0 };

async function draw() {
  const [{ page, query }, began, turn] = [address(), Date.now(), drawn.turn + 1];
  drawn = { ...drawn, at: Infinity, turn };
  const failed = (error) => (error instanceof TypeError && $("#page section") ? null : notice("bad", error.message));
  const nodes = await page.body(query).catch(failed);
  if (drawn.turn !== turn || !session.token) return;
  if (nodes) patch($("#page"), flat(nodes));
  drawn = { at: Date.now(), took: Date.now() - began, turn, hasFailed: !nodes || nodes.matches?.(".notice") };
}

function show(title, tools, nodes) {
  document.title = `${title} · Drover`;
  fill("h1", title);
  fill("#tools", tools);
  fill("#page", nodes);
}

function signIn(why) {
  const onsubmit = async (event) => {
    event.preventDefault();
    const pasted = new FormData(event.target).get("token").trim().replace(/[^!-~]/g, "?");
    try {
      session.token = (await post("ui/sign-in", {}, pasted)).token;
    } catch (error) {
      return signIn(error.message);
    }
    navigate();
  };
  ["nav", "#account", "#stale"].forEach((it) => fill(it, []));
  show("Sign in", [], card(null,
    why && notice("bad", why),
    el("p", "Run ", el("code", "drover ui"), " for a link that signs you in, or paste a token."),
    el("form", { onsubmit }, input("Token", { name: "token", type: "password", required: "", autocomplete: "off" }), el("button.primary", "Sign in"))));
}

async function signOut() {
  const token = session.token;
  session.token = null;
  const unended = (error) => error.status !== 401 && `This tab is signed out, but the daemon has not ended its session: ${error.message}`;
  signIn(await post("ui/sign-out", {}, token).then(() => null, unended));
}

async function navigate() {
  $("dialog").close();
  try {
    const code = location.hash.match(/^#code=(\w+)/)?.[1];
    if (code) {
      history.replaceState(null, "", "#/");
      session.token = (await post("ui/session", { code })).token;
      fill("#account", []);
    }
    if (!session.token) return $("#page form") ? undefined : signIn();
    if (!$("#account").firstChild) {
      const { name, rights } = await get("access/self");
      const roles = [rights.cluster, ...Object.entries(rights.namespaces).map(([namespace, role]) => `${role} of ${namespace}`)];
      fill("#account", [faint(`${name}, ${roles.filter(Boolean).join(", ")}`), button("Sign out", signOut)]);
    }
  } catch (error) {
    if (error instanceof Refusal || !session.token) return signIn(error.message);
  }
  const { path, page, query } = address();
  const item = ([to, it]) => el("a", { href: `#/${to}`, "aria-current": (to === path || to === `${path}s`) && "page" }, it.title({}));
  fill("nav", Object.entries(MENU).map(item));
  show(page.title(query) ?? "Unknown", page.tools?.(query), el("p.faint", "Loading…"));
  $("h1").focus();
  await draw();
}

async function follow() {
  let [shown, heard] = [null, new Date()];
  const warn = (text) => $("#stale").textContent !== text && fill("#stale", text);
  const hear = ({ stale, stamp }) => {
    if (!session.token) return;
    heard = new Date();
    warn(stale ? "Stale: this host reaches no leader, and shows what it last knew." : "");
    const [{ page, query }, age] = [address(), Date.now() - drawn.at];
    const isDue = shown !== stamp + stale || age > (drawn.hasFailed ? 3000 : page.every ?? 15_000);
    // A large cluster is asked less often.
    if (isDue && age > 3 * drawn.took && (page.isLive?.(query) ?? true) && !document.hidden) {
      shown = stamp + stale;
      draw();
    }
  };
  for (;;) {
    if (session.token) await listen(hear).catch(() => {});
    if (session.token && Date.now() - heard > 2500) warn(`Stale: the daemon has not answered since ${heard.toLocaleTimeString()}.`);
    if (!session.token) heard = new Date();
    await sleep(500);
  }
}

addEventListener("hashchange", navigate);
addEventListener("refresh", draw);
addEventListener("signedout", ({ detail }) => signIn(detail));
navigate().then(follow);
