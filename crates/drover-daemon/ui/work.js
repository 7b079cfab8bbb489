// The pages about services, their incidents, their specs and jobs.

import { action, choice, edit, input } from "./actions.js";
import { get } from "./api.js";
import * as d from "./dom.js";

const { badge, card, el, link, links, table } = d;
const DRIVERS = ["process", "container", "ocf", "ip", "filesystem", "systemd", "script", "task", "sync", "volume"];

const hostsOf = (service) => [...new Set(service.instances.map((it) => it.host).filter(Boolean))];
const seconds = (number) => (number < 1 ? `${Math.round(number * 1000)} ms` : `${number.toFixed(1)} s`);

/** A page that lists what `path` gives. */
const listing = (title, path, show) => ({
  title: () => title,
  tools: (query) => d.search(path, query),
  async body(query) {
    const { value, total } = await get(path, d.paged(query));
    return [show(value), d.pager(path, query, total)];
  },
});

export function serviceTable(all) {
  const row = (it) => [
    link("service", it.name),
    [badge(it.state), it.frozen && [" ", badge("frozen")]],
    `${it.instances.filter((one) => one.state === "up").length} of ${it.instances.length}`,
    [links("host", hostsOf(it).slice(0, 4)), hostsOf(it).length > 4 && ` and ${hostsOf(it).length - 4} more`],
    it.failover && (it.failover.ready ? badge("ready") : badge("not ready")),
    it.state === "up" ? it.failover?.obstacles.join("; ") : it.reason,
  ];
  return table(["Service", "State", "Up", "Hosts", "Failover", "Why"], all.map(row));
}

export const services = listing("Services", "services", (all) => card(null, serviceTable(all)));

export function incident(it, prefix = "") {
  const total = it.phases.reduce((sum, phase) => sum + phase.seconds, 0);
  const bar = it.phases.map((phase) => el(`span.${phase.name}`, { "--share": (100 * phase.seconds) / (total || 1), title: phase.name }));
  const row = (phase) => [[el(`span.swatch.${phase.name}`), phase.name], seconds(phase.seconds), phase.ended_by];
  return card([prefix, link("service", it.service), it.over ? ` recovered in ${seconds(total)}` : [" ", badge("not over", "bad")]],
    el("p", d.time(it.began), ": ", it.cause),
    el("div.phases", { "aria-hidden": "true" }, bar),
    table(["Phase", "Took", "Until"], it.phases.slice(0, 40).map(row)));
}

export const incidents = listing("Incidents", "incidents", (all) =>
  all.length ? all.map((it) => incident(it)) : card(null, el("p.faint", "No service has failed, nor lost its host.")));

async function logsOf(service, { host, number }) {
  const show = ({ lines }) => d.pre("Log", lines.map(([resource, line]) => [d.faint(`${resource} `), `${line}\n`]), !lines.length && "It has printed nothing.");
  return get("logs", { service, host, number, lines: 30 }).then(show, (error) => d.notice("busy", error.message));
}

function resourceRow(it) {
  const driver = DRIVERS.find((key) => it[key]);
  const { command, start, image, agent, address, mount, unit, path, name } = it[driver] ?? {};
  const check = it.check?.tcp ?? it.check?.http ?? it.check?.exec?.join(" ");
  return [it.name, driver, check, el("code", [image ?? command ?? start ?? agent ?? address ?? mount ?? unit ?? path ?? name].flat().join(" "))];
}

export const service = {
  title: ({ name }) => name,
  tools({ name: service }) {
    const plain = (label) => action(label, service, () => ({ [label.toLowerCase()]: { service } }));
    const destinations = async () => {
      const why = await get("why", { service }).catch(() => null);
      const others = (why?.hosts ?? []).filter((it) => !hostsOf(why.service).includes(it.host));
      const from = why && why.service.instances.length > 1 && choice("From", "from", [["", "Its primary"], ...hostsOf(why.service).map((it) => [it, it])].slice(why.service.topology === "promotable" ? 0 : 1));
      const all = why?.service.topology === "promotable" ? why.hosts : others;
      return d.flat([from, choice("To", "to", [["", "The best host"], ...all.map((it) => [it.host, it.refusals.length ? `${it.host} (does not fit)` : it.host])])]);
    };
    return [
      action("Move", service, ({ from, to }) => ({ move: { service, from: from || null, to: to || null } }), destinations),
      action("Scale", service, ({ replicas }) => ({ scale: { service, replicas: Number(replicas) } }), () => [input("Replicas", { name: "replicas", type: "number", min: 0, required: "" })]),
      ["Restart", "Start", "Stop", "Freeze", "Thaw", "Clear"].map(plain),
    ];
  },
  every: 3000,
  async body({ name, logs }) {
    const id = `service/${name}`;
    const [why, spec] = await Promise.all([get("why", { service: name }), get("spec", { id }).catch(() => null)]);
    const it = why.service;
    const placed = it.instances.filter((one) => one.host);
    const watched = placed.find((one) => `${one.number}` === logs) ?? placed[0];
    const instance = (one) => [el("a", { href: d.href("service", { name, logs: one.number }) }, `#${one.number}`), badge(one.state), link("host", one.host), one.role, `${one.restarts}`, one.reason];
    const fit = (one) => [link("host", one.host), hostsOf(it).includes(one.host) ? "It is here" : (one.unfit ?? one.refusals.join("; ")) || badge("yes")];
    return [
      el(`section.verdict.${d.tone(it.state)}`,
        el("strong", it.state, it.frozen && ", frozen"),
        el("p", it.reason || `It runs on ${hostsOf(it).slice(0, 12).join(", ")}.`),
        d.list(why.failures.map((one) => `On ${one.host}, ${one.action} of ${one.resource} failed: ${one.summary}`))),
      card("Instances", table(["Instance", "State", "Host", "Role", "Restarts", "Why"], it.instances.slice(0, 100).map(instance))),
      el("div.pair", card("Why", d.events(why.events.slice(-10))), card("Where it could go", table(["Host", "Could take it"], why.hosts.slice(0, 25).map(fit)))),
      spec && card("Resources", table(["Resource", "Driver", "Check", "Runs"], (spec.value.spec.resources ?? []).map(resourceRow)), el("p", link("spec", id, "Its spec and revisions"))),
      watched && card(`Logs of #${watched.number} on ${watched.host}`, await logsOf(name, watched)),
    ];
  },
};

const idOf = ({ kind, name }) => (kind === "Cluster" ? "cluster" : `${kind.toLowerCase()}/${name}`);

export const specs = listing("Specs", "specs", (all) =>
  card(null, table(["Spec", "Kind"], all.map((it) => [link("spec", idOf(it), kindless(it)), it.kind]))));
const kindless = (it) => (it.kind === "Cluster" ? "cluster" : it.name);

/** The lines of `now`, with those that only one of the two has marked. */
function difference(before, now) {
  const [old, fresh] = [before, now].map((it) => it.trimEnd().split("\n"));
  const gone = (upTo) => old.splice(0, upTo).map((it) => el("del", `- ${it}\n`));
  const lines = fresh.map((line) => {
    const at = old.indexOf(line);
    return at < 0 ? el("ins", `+ ${line}\n`) : [gone(at), `  ${old.shift()}\n`];
  });
  return [lines, gone(old.length)];
}

export const spec = {
  title: ({ name }) => name,
  tools: ({ name: id }) => d.button("Edit", async () => edit(id, (await get("spec", { id })).value)),
  async body({ name: id, revision }) {
    const text = async (revision) => (await get("spec", { id, revision })).value.yaml;
    const service = id.match(/^service\/(.*)/)?.[1];
    if (!service) return card(null, d.pre("Spec", await text()), el("p.faint", "Only services keep revisions, with the Configs that they use."));
    const history = (await get("history", { service })).value.toReversed();
    const index = Math.max(history.findIndex((it) => `${it.number}` === revision), 0);
    const [shown, before] = history.slice(index);
    const row = (it, index) => [
      el("a", { href: d.href("spec", { name: id, revision: it.number }) }, `Revision ${it.number}`),
      badge(index === 0 ? "current" : it.sound ? "sound" : "unsound", it.sound ? (index ? "idle" : "good") : "bad"),
      it.made && d.time(it.made.time), it.made?.who, it.made?.why,
      index > 0 && action("Roll back", service, () => ({ rollback: { service, to: it.number } })),
    ];
    const now = await text(shown.number);
    return [
      card(`Revision ${shown.number}${before ? `, against ${before.number}` : ""}`, d.pre("Spec", before ? difference(await text(before.number), now) : now)),
      card("Revisions", table(["Revision", "State", "Made", "By", "Why", "Action"], history.map(row))),
    ];
  },
};

const jobState = (it) => (it.paused ? badge("paused") : badge(it.state, it.state === "running" ? "busy" : undefined));
const holdUps = (it) => [it.error, it.waits, ...Object.values(it.work?.blocked ?? {}).map((one) => one.why)].filter(Boolean);

export const jobs = {
  title: () => "Jobs",
  tools: (query) => d.search("jobs", query),
  async body(query) {
    const offset = Number(query.offset ?? 0);
    const { value, total } = await get("jobs", { ...d.paged(query), offset: -offset - d.PAGE });
    const row = (it) => [link("job", it.id, `Job\u00a0${it.id}`), jobState(it), d.time(it.submitted), it.who, [`${it.operation} ${it.subject}`, it.dry_run && " (preview)", holdUps(it).map((why) => el("div.faint", why))]];
    return [card(null, table(["Job", "State", "Asked", "By", "What"], value.slice(0, total - offset).toReversed().map(row))), d.pager("jobs", query, total)];
  },
};

export const job = {
  title: ({ name }) => `Job ${name}`,
  tools: ({ name: job }) => [
    ["Pause", "Resume", "Cancel"].map((label) => action(label, `job ${job}`, () => ({ steer: { job, steering: label.toLowerCase() } }))),
    action("Retry", `job ${job}`, () => ({ retry: { job } })),
  ],
  async body({ name }) {
    const family = (await get("jobs", { id: name, family: true, limit: 100 })).value;
    if (!family.length) throw new Error(`There is no job ${name}.`);
    return family.map((it, index) => {
      const step = (title, number) => [
        number < it.done ? badge("done") : number === it.done && it.state !== "queued" ? jobState(it) : badge("to do", "idle"),
        [title, (it.log ?? []).filter((note) => note.step === number).map((note) => el("div.faint", note.text))],
      ];
      const services = (it.objects ?? []).filter((one) => one.kind === "service").slice(0, 12).map((one) => one.name);
      return card([index > 0 && [link("job", it.id, `Job ${it.id}`), ": "], `${it.operation} ${it.subject} `, jobState(it)],
        el("p", `Asked by ${it.who} at `, d.time(it.submitted), it.why && `: ${it.why}`, services.length > 0 && [". See ", links("service", services)], "."),
        holdUps(it).map((why) => d.notice(it.error ? "bad" : "busy", why)),
        table(["State", "Step"], it.titles.map(step), "It has no steps."));
    });
  },
};
