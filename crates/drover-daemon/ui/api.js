// Calls the API with this tab's token.

export const session = {
  get token() { return sessionStorage.getItem("token"); },
  set token(value) { value ? sessionStorage.setItem("token", value) : sessionStorage.removeItem("token"); },
};

export class Refusal extends Error {
  constructor(status, { message, help, flaws = [] }) {
    super([message, ...flaws.map((it) => it.message), help].filter(Boolean).join("\n"));
    this.status = status;
  }
}

async function call(path, options = {}, token = session.token) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${token ?? ""}` };
  const response = await fetch(`/v1/${path}`, { signal: AbortSignal.timeout(70_000), ...options, headers });
  if (response.ok) return response;
  const refusal = new Refusal(response.status, await response.json());
  if (response.status === 401 && session.token) {
    session.token = null;
    dispatchEvent(new CustomEvent("signedout", { detail: refusal.message }));
  }
  throw refusal;
}

export async function get(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return (await call(`${path}?${new URLSearchParams(given)}`)).json();
}

export const post = async (path, body, token) => (await call(path, { method: "POST", body: JSON.stringify(body) }, token)).json();

/** Calls `hear` with each pulse of the event stream, until it ends or falls silent. */
export async function listen(hear) {
  const silence = new AbortController();
  const wind = () => setTimeout(() => silence.abort(), 5000);
  let [rest, timer] = ["", wind()];
  const response = await call("events/stream", { signal: silence.signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let read; !(read = await reader.read()).done; ) {
    clearTimeout(timer);
    timer = wind();
    const messages = (rest + read.value).split("\n\n");
    rest = messages.pop();
    for (const it of messages.filter((it) => it.startsWith("event: pulse"))) hear(JSON.parse(it.split("data: ")[1]));
  }
}
