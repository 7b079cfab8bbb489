// Gets a session in one of three ways: a one-time link, single sign-on, or a pasted token.

import { get, messageOf, post, Refusal, setToken, token } from "./api.js";
import { el, fill } from "./dom.js";
import { notice, prose } from "./prose.js";
import { button, card, input } from "./widgets.js";

const PENDING = "pending-sign-in";
const redirectUri = () => `${location.origin}/`;

/** Uses up the code in the address, if a link or the provider has put one there. */
export async function redeemCode() {
  const code = location.hash.match(/^#code=(\w+)/)?.[1];
  const answer = new URLSearchParams(location.search);
  if (code) {
    history.replaceState(null, "", "/#/");
    setToken((await post("ui/session", { code }, null)).token);
  } else if (answer.has("state")) {
    await finishSingleSignOn(answer);
  }
}

async function beginSingleSignOn() {
  const { url, state, verifier } = await post("oidc/begin", { redirect_uri: redirectUri() }, null);
  sessionStorage.setItem(PENDING, JSON.stringify({ state, verifier, hash: location.hash }));
  location.assign(url);
}

/** @param {URLSearchParams} answer */
async function finishSingleSignOn(answer) {
  /** @type {{state?: string, verifier?: string, hash?: string}} */
  const { state, verifier, hash } = JSON.parse(sessionStorage.getItem(PENDING) ?? "{}");
  sessionStorage.removeItem(PENDING);
  history.replaceState(null, "", `/${hash || "#/"}`);
  // Without this check, another site could sign this tab in as a person of its choice.
  if (answer.get("state") !== state) throw new Error("That sign-in did not begin in this tab.");
  const code = answer.get("code");
  if (!code) {
    const why = answer.get("error_description") ?? answer.get("error") ?? "it gave no code";
    throw new Error(`The provider refused: ${why}`);
  }
  const ending = { redirect_uri: redirectUri(), code, verifier, session: true };
  setToken((await post("oidc/finish", ending, null)).token);
}

/**
 * @param {string | undefined} why Why the person is not signed in.
 * @param {() => void} onSignedIn
 */
export function signInCard(why, onSignedIn) {
  const problem = el("div", { role: "alert" }, why && notice("bad", why));
  /** @param {unknown} error */
  const complain = (error) => fill(problem, notice("bad", messageOf(error)));

  const singleSignOn = el("p");
  const begin = button("Use single sign-on", () => beginSingleSignOn().catch(complain));
  get("oidc").then((isOffered) => fill(singleSignOn, isOffered && begin), complain);

  const attributes = { name: "token", type: "password", required: true, autocomplete: "off" };
  const form = el("form", input("Token", attributes), el("button.primary", "Sign in"));
  form.onsubmit = (event) => {
    event.preventDefault();
    const pasted = String(new FormData(form).get("token")).trim();
    // A header cannot carry other characters, and the daemon's refusal is clearer than fetch's.
    post("ui/sign-in", {}, pasted.replace(/[^!-~]/g, "?")).then((session) => {
      setToken(session.token);
      onSignedIn();
    }, complain);
  };
  const advice = "Run `drover ui` for a link that signs you in, or paste a token.";
  return card(null, problem, singleSignOn, el("p", prose(advice)), form);
}

/** Returns a warning if the session may still be valid at the daemon. */
export async function signOut() {
  const ending = token();
  setToken(null);
  try {
    await post("ui/sign-out", {}, ending);
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) return undefined;
    return `This tab is signed out, but the daemon has not ended its session. ${messageOf(error)}`;
  }
  return undefined;
}
