// The pages about the whole cluster, its hosts, their disks and Ceph.

import { action, input } from "./actions.js";
import { get, post } from "./api.js";
import * as d from "./dom.js";
import { incident, serviceTable } from "./work.js";

const { badge, card, count, el, link, links, list, table } = d;
/** Above this many hosts, the map shows each as a dot. */
const MOST_TILES = 200;

const stateOf = ({ status }) => (!status ? "agentless" : status.aside ?? status.state);
const verdict = (question, tone, answer, ...more) => el(`section.verdict.${tone}`, el("h2", question), el("strong", answer), more);
const first = (items, total = items.length) => [list(items.slice(0, 8)), total > 8 && el("p.faint", `and ${total - 8} more`)];

export const overview = {
  title: () => "Overview",
  async body() {
    const [it, incidents, events] = await Promise.all([get("overview"), get("incidents", { limit: 1 }), get("events", { limit: 8 })]);
    const members = it.hosts.filter((host) => host.status);
    const down = members.filter(({ status }) => status.state !== "up" && !status.aside);
    const faults = [
      it.stale && "The cluster has no quorum.",
      ...it.troubled.value.map((one) => [link("service", one.name), " ", badge(one.state), " ", one.reason]),
      ...down.map((host) => [link("host", host.name), " ", badge(host.status.state)]),
    ].filter(Boolean);
    const wrong = [it.stale && "no quorum", it.troubled.total && `${count(it.troubled.total, "service")} in trouble`, down.length && `${count(down.length, "host")} down`];
    const services = Object.entries(it.services).map(([state, number]) => `${number.toLocaleString()} ${state}`).join(", ");
    const freezes = it.freezes.map(({ scope, who, why }) => `${who} froze ${scope.host ?? scope.service ?? scope.instance?.service ?? "the cluster"}${why ? `: ${why}` : ""}`);
    const warnings = [...it.warnings, ...freezes];
    const exposed = it.exposed.value.map((one) => [link("service", one.name), `: ${one.failover.obstacles.join("; ")}`]);
    const voters = members.filter(({ status }) => status.role !== "agent" && status.state === "up").length;
    return [
      el("div.pair",
        faults.length
          ? verdict("Is anything wrong?", "bad", `Yes: ${wrong.filter(Boolean).join(", ")}`, first(faults, it.troubled.total + down.length))
          : verdict("Is anything wrong?", "good", "No", el("p", `${count(members.length, "host")}, led by ${it.leader}. Services: ${services || "none"}.`)),
        it.stale ? verdict("Would failover work now?", "bad", "No: nothing moves without a quorum")
          : exposed.length ? verdict("Would failover work now?", "busy", `Not for ${count(it.exposed.total, "service")}`, first(exposed, it.exposed.total))
          : it.protected && voters < 3 ? verdict("Would failover work now?", "busy", "Not if a control host is lost", el("p", `With ${count(voters, "control host")} up, losing one ends the quorum, and nothing fails over until it is back.`))
          : it.protected ? verdict("Would failover work now?", "good", "Yes", el("p", `${count(it.protected, "service")} would survive the loss of any one host. `, el("a", { href: "#/what-if" }, "Try it")))
          : verdict("Would failover work now?", "idle", "Nothing is up that could fail over")),
      warnings.length > 0 && card("Warnings", first(warnings)),
      incidents.value.map((one) => incident(one, "Last incident: ")),
      card("Latest events", d.events(events.value)),
    ];
  },
};

function tile(host, to) {
  const loads = Object.entries(host.status?.role === "witness" ? {} : host.load).map(([name, percent]) => [
    el("span", `${name} ${Math.round(percent)}%`),
    el("span.load", { "--share": Math.min(percent / 100, 1) }),
  ]);
  const state = stateOf(host);
  const work = host.status?.role === "witness" ? "witness" : count(host.instances, "instance");
  return el(`a.host.${d.tone(state)}`, { href: to("host", host.name) }, el("strong", host.name), el("span", `${state}, ${work}`), loads);
}

/** `to` gives the address behind a host, a rack or a zone. */
function map(all, query, to) {
  const words = (host) => `${host.name} ${stateOf(host)} ${d.pairs(host.location)}, ${d.pairs(host.labels)},`.toLowerCase();
  const hosts = all.filter((host) => words(host).includes((query.search ?? "").toLowerCase()));
  const isDense = hosts.length > MOST_TILES;
  const dot = (host) => el(`span.dot.${d.tone(stateOf(host))}`, { title: host.name, "--share": host.status && stateOf(host) !== "up" ? 1 : Math.max(0, ...Object.values(host.load)) / 100 });
  const by = (level, hosts) => [...Map.groupBy(hosts, (it) => it.location[level])].sort(([a], [b]) => !a - !b || `${a}`.localeCompare(b, undefined, { numeric: true }));
  const heading = (level, name) => el("a", { href: to(level, name) }, `${level} ${name}`);
  const rack = ([name, hosts]) => {
    const down = hosts.filter((it) => it.status && it.status.state !== "up").length;
    const tiles = el("div.hosts", hosts.map((host) => (isDense ? dot(host) : tile(host, to))));
    return name ? el("div.rack", el("h3", heading("rack", name), down > 0 && [" ", badge(`${down} down`, "bad")]), tiles) : tiles;
  };
  const zones = by("zone", hosts).map(([name, hosts]) =>
    card(name ? heading("zone", name) : "In no zone", el(isDense ? "div.racks.dense" : "div.racks", by("rack", hosts).map(rack))));
  return [
    isDense && el("p.faint", `${count(hosts.length, "host")}. A darker dot is a fuller host. Search for a name or a rack to see single ones.`),
    !hosts.length && el("p.faint", "No host fits."),
    isDense ? zones : el("div.pair", zones),
  ];
}

export const hosts = {
  title: () => "Hosts",
  tools: (query) => d.search("hosts", query),
  async body(query) {
    const to = (level, name) => (level === "host" ? d.href("host", { name }) : d.href("hosts", { search: `${level}=${name},` }));
    return map((await get("overview")).hosts, query, to);
  },
};

export const whatIf = {
  title: ({ lose }) => (lose ? `What if ${lose.replace("=", " ")} is lost?` : "What if"),
  tools: (query) => (query.lose ? el("a", { href: "#/what-if" }, "Choose another") : d.search("what-if", query)),
  isLive: ({ lose }) => !lose,
  async body(query) {
    if (!query.lose) {
      const to = (level, name) => d.href("what-if", { lose: `${level}=${name}` });
      return [el("p", "Choose a host, a rack or a zone to lose. It is only simulated."), map((await get("overview")).hosts, query, to)];
    }
    const { services, timeline } = await post("what-if", { lose: [query.lose] });
    const hit = services.filter((it) => it.downtime_seconds !== 0 || (it.state !== "stopped" && it.reason)).sort((a, b) => (b.downtime_seconds ?? 1e9) - (a.downtime_seconds ?? 1e9));
    const stranded = hit.filter((it) => it.downtime_seconds == null).length;
    const recovering = hit.filter((it) => it.downtime_seconds > 0).length;
    const weakened = hit.filter((it) => it.downtime_seconds != null && it.reason).length;
    const parts = [stranded && `${count(stranded, "service")} would stay down`, recovering && `${count(recovering, "service")} would go down and recover`, weakened && `${count(weakened, "service")} would be left weaker`];
    const row = (it) => [link("service", it.name), badge(it.state), links("host", it.hosts), it.downtime_seconds == null ? "stays down" : `${it.downtime_seconds.toFixed(1)} s`, it.reason];
    return [
      verdict("Simulated, with the code that would decide it", stranded ? "bad" : weakened ? "busy" : "good",
        parts.filter(Boolean).join(", ") || "No service would go down",
        hit.length > 0 && table(["Service", "State", "Hosts", "Downtime", "Why"], hit.slice(0, 200).map(row))),
      card("Timeline", table(["After", "Event"], timeline.slice(0, 200).map((it) => [`${it.seconds.toFixed(1)}\u00a0s`, it.text]))),
    ];
  },
};

async function disksOf(host) {
  const row = (it) => [it.path, d.size(it.size), it.rotational ? "hdd" : "ssd", `${it.vendor} ${it.model}`.trim(),
    it.health !== "unknown" && badge(it.health, it.health === "good" ? "good" : "bad"), [...it.in_use, ...it.withheld].join("; ") || badge("yes")];
  const show = ({ disks }) => table(["Path", "Size", "Type", "Model", "Health", "Available"], disks.map(row), "It has no disks that Drover may touch.");
  return get("disks", { host }).then(show, (error) => d.notice("busy", error.message));
}

export const host = {
  title: ({ name }) => name,
  tools({ name: host }) {
    const change = (label, change) => action(label, host, () => ({ host: { host, change } }));
    const warning = `If ${host} is not really off, its services will run twice and can destroy their data.`;
    const confirmation = () => [d.notice("bad", warning), input(`Type ${host} to go on`, { required: "", pattern: host.replaceAll(".", "\\.") })];
    return [
      el("a", { href: d.href("what-if", { lose: `host=${host}` }) }, "What if it is lost?"),
      change("Enter maintenance", { set_aside: { aside: "maintenance", force: false } }),
      change("Exit maintenance", { recall: "maintenance" }),
      action("Fence", host, () => ({ fence: { host, confirm: false } })),
      action("Confirm off", host, () => ({ fence: { host, confirm: true } }), confirmation),
    ];
  },
  async body({ name }) {
    const [{ hosts }, services] = await Promise.all([get("overview"), get("services", { search: `@${name} `, limit: 200 })]);
    const it = hosts.find((host) => host.name === name);
    if (!it) throw new Error(`There is no host ${name}.`);
    const load = Object.entries(it.load).map(([name, percent]) => `${name} ${Math.round(percent)}%`).join(", ");
    return [
      card(null, table(["State", "Role", "Addresses", "Fencing", "Location", "Labels", "Given out"], [[
        badge(stateOf(it)), it.status?.role, it.status?.addresses.join(", "), it.status && (it.status.fence.join("; ") || "none"), d.pairs(it.location), d.pairs(it.labels), load,
      ]])),
      card("Services", serviceTable(services.value)),
      it.status?.state === "up" && card("Disks", await disksOf(name)),
    ];
  },
};

export const disks = {
  title: () => "Disks",
  tools: (query) => d.search("disks", query),
  isLive: () => false,
  async body(query) {
    const all = (await get("overview")).hosts.filter((it) => it.status?.state === "up" && it.status.role !== "witness" && it.name.includes(query.search ?? ""));
    const shown = all.slice(Number(query.offset ?? 0)).slice(0, d.PAGE);
    return [await Promise.all(shown.map(async ({ name }) => card(link("host", name), await disksOf(name)))), d.pager("disks", query, all.length)];
  },
};

export const ceph = {
  title: () => "Ceph",
  // Its health changes without a word to Drover.
  every: 10_000,
  async body() {
    const { cluster, status, error, services, daemons } = await get("ceph");
    if (!cluster.fsid) return card(null, el("p", "There is no Ceph cluster. ", el("code", "drover ceph bootstrap"), " makes one."));
    const checks = Object.entries(status?.health.checks ?? {}).map(([name, it]) => `${it.summary.message} (${name})`);
    const { osdmap, pgmap, monmap, quorum } = status ?? {};
    const troubled = daemons.toSorted((a, b) => (a.state === "up") - (b.state === "up")).slice(0, 200);
    return [
      status ? verdict(`Cluster ${cluster.fsid}`, d.tone(status.health.status), status.health.status, list(checks),
        table(["Mons in quorum", "OSDs up", "Used", "Placement groups"], [[
          `${quorum.length} of ${monmap.num_mons}`, `${osdmap.num_up_osds} of ${osdmap.num_osds}`, `${d.size(pgmap.bytes_used)} of ${d.size(pgmap.bytes_total)}`,
          (pgmap.pgs_by_state ?? []).map((it) => `${it.count} ${it.state_name}`).join(", "),
        ]]))
        : verdict(`Cluster ${cluster.fsid}`, "bad", "Ceph does not answer", el("p", error?.message ?? "No mon is up.")),
      card("Services", table(["Service", "Up", "Spec", "Hosts"], services.map((it) => [it.name, `${it.running} of ${it.size}`, it.state, links("host", it.hosts.slice(0, 12))]))),
      card("Daemons", table(["Daemon", "State", "Host", "Memory", "Why"], troubled.map((it) => [link("service", `ceph/${it.name}`, it.name), it.state && badge(it.state), link("host", it.host), it.memory && d.size(it.memory), it.reason]))),
    ];
  },
};
