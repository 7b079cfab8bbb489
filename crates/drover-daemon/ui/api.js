// Calls the API with this tab's token.

/** The daemon gives a leader up to a minute, and its own refusal says more than a timeout. */
const USUAL_PATIENCE = 70_000;
/** The stream has a pulse each second. */
const LONGEST_SILENCE = 4000;

export const token = () => sessionStorage.getItem("token");

/** @param {string | null} value */
export function setToken(value) {
  if (value) sessionStorage.setItem("token", value);
  else sessionStorage.removeItem("token");
}

/** The daemon answered, and said no. */
export class Refusal extends Error {
  /**
   * @param {api.Problem} problem
   * @param {number} [status]
   */
  constructor({ message, help, code, flaws = [] }, status) {
    const details = flaws.map((flaw) => [flaw.message, flaw.help].filter(Boolean).join("; "));
    super([message, ...details, help].filter(Boolean).join("\n"));
    this.code = code;
    this.status = status;
  }
}

/** The daemon gave no answer. */
export class Unreachable extends Error {
  constructor() {
    super(`The daemon at ${location.host} does not answer. Try again once it is back.`);
  }
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @returns {never} */
function failAsUnreachable() {
  throw new Unreachable();
}

/**
 * @param {string} path
 * @param {RequestInit} options
 * @param {string | null} bearer
 */
async function call(path, options, bearer) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${bearer ?? ""}` };
  const response = await fetch(`/v1/${path}`, { ...options, headers }).catch(failAsUnreachable);
  if (response.ok) return response;
  // A late refusal of an earlier token must not end the session that has replaced it.
  if (response.status === 401 && bearer && bearer === token()) {
    setToken(null);
    dispatchEvent(new Event("sessionended"));
  }
  throw new Refusal(await response.json().catch(failAsUnreachable), response.status);
}

/**
 * @template {keyof api.Reads} Path
 * @param {Path} path
 * @param {Record<string, string | number | boolean | undefined>} query
 * @param {number} patience In milliseconds.
 * @returns {Promise<api.Reads[Path]>}
 */
export async function get(path, query = {}, patience = USUAL_PATIENCE) {
  const given = new URLSearchParams();
  for (const [key, value] of Object.entries(query)) {
    if (value !== undefined && value !== "") given.set(key, String(value));
  }
  const signal = AbortSignal.timeout(patience);
  const response = await call(`${path}?${given}`, { signal }, token());
  return response.json().catch(failAsUnreachable);
}

/**
 * @template {keyof api.Writes} Path
 * @param {Path} path
 * @param {object} body
 * @returns {Promise<api.Writes[Path]>}
 */
export async function post(path, body, bearer = token()) {
  const signal = AbortSignal.timeout(USUAL_PATIENCE);
  const response = await call(path, { method: "POST", body: JSON.stringify(body), signal }, bearer);
  return response.json().catch(failAsUnreachable);
}

/**
 * Passes on each pulse of the event stream, until the stream ends or falls silent.
 * @param {(pulse: api.Pulse) => void} onPulse
 */
export async function listen(onPulse) {
  const silence = new AbortController();
  const startTimer = () => setTimeout(() => silence.abort(), LONGEST_SILENCE);
  let timer = startTimer();
  const response = await call("events/stream", { signal: silence.signal }, token());
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (reader) {
    const { done, value } = await reader.read();
    if (done) return;
    clearTimeout(timer);
    timer = startTimer();
    const messages = (unfinished + value).split("\n\n");
    unfinished = messages.pop() ?? "";
    for (const message of messages) {
      if (message.startsWith("event: pulse")) onPulse(JSON.parse(message.split("data: ")[1]));
    }
  }
}

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
