// One service: how it stands and why, its instances, and where else it could run.

import { href } from "./address.js";
import { get } from "./api.js";
import { el } from "./dom.js";
import { duration, listed } from "./format.js";
import { instanceTable } from "./instances.js";
import { HOST_PATIENCE, logCard } from "./page-logs.js";
import { hostsOf } from "./page-services.js";
import { notice, prose } from "./prose.js";
import { rolloutWarning } from "./rollout.js";
import { serviceActions } from "./service-actions.js";
import { eventTable, longTable, table } from "./table.js";
import { badge, card, link, links, pre, time, toneOf, verdict } from "./widgets.js";

const DRIVERS = [
  "process",
  "container",
  "postgres",
  "ocf",
  "ip",
  "filesystem",
  "systemd",
  "script",
  "task",
  "sync",
  "volume",
];
/** Of a driver's keys, the first of these that it has says best what the resource is. */
const TELLING_KEYS = ["image", "command", "start", "agent", "address", "mount", "unit", "path"];

/** @param {api.Failure} failure */
function failureView({ host, action, resource, summary, stderr }) {
  return [
    el("p", `On ${host}, ${action} of ${resource} failed: `, prose(summary)),
    stderr && pre(`What ${resource} printed on ${host}`, stderr),
  ];
}

/** @param {api.Why} why */
function stateCard({ service, failures }) {
  const hosts = hostsOf(service);
  const place = hosts.length > 0 && ["It runs on ", links("host", hosts), "."];
  return verdict(
    "",
    toneOf(service.state),
    listed([service.state, service.frozen && "frozen"]),
    el("p", service.reason ? prose(service.reason) : place),
    failures.map(failureView),
  );
}

/** @param {api.Why} why */
function fitTable({ service, hosts }) {
  const current = hostsOf(service);
  /** @param {api.HostFit} fit */
  function answer({ host, refusals, unfit, costs }) {
    if (current.includes(host)) return ["It is here", unfit && [": ", prose(unfit)]];
    if (refusals.length) return prose(refusals.join("; "));
    return costs ? [badge("at a cost"), " ", prose(costs.join("; "))] : badge("yes");
  }
  return longTable(hosts, 25, (fit) => ({
    Host: link("host", fit.host),
    "Could take it": answer(fit),
  }));
}

/** @param {api.Resource} resource */
function resourceRow(resource) {
  const driver = DRIVERS.find((key) => resource[key]);
  const settings = /** @type {Record<string, unknown>} */ (driver ? resource[driver] : {});
  const telling = TELLING_KEYS.map((key) => settings[key]).find(Boolean) ?? settings.name;
  const { tcp, http, exec } = resource.check ?? {};
  return {
    Resource: resource.name,
    Driver: driver,
    Check: String(tcp ?? http ?? exec?.join(" ") ?? ""),
    Runs: Boolean(telling) && el("code", [telling].flat().join(" ")),
  };
}

/** @param {api.Run} run */
const runRow = (run) => ({
  Began: time(run.began),
  Task: run.resource,
  Host: link("host", run.host),
  Took: duration(run.seconds),
  Result: run.failure ? [badge("failed"), " ", prose(run.failure)] : badge("done"),
});

/**
 * @param {string} service
 * @param {api.Resource[]} resources
 */
async function runsCard(service, resources) {
  if (!resources.some((resource) => resource.task || resource.sync)) return null;
  const runs = await get("runs", { service }, HOST_PATIENCE).catch(() => null);
  if (!runs?.value.length) return null;
  return card("Scheduled runs", longTable(runs.value.toReversed(), 10, runRow));
}

/** @type {Page} */
export const servicePage = {
  title: ({ name }) => name,
  // Logs and usage change without any event.
  every: 2000,
  async load({ name }) {
    const id = `service/${name}`;
    const [why, stored] = await Promise.all([
      get("why", { service: name }),
      // A service that is being deleted has no spec any more.
      get("spec", { id }).catch(() => null),
    ]);
    const spec = stored?.value.spec;
    const resources = spec?.resources ?? [];
    const halt = rolloutWarning(why.service);
    const [instances, runs, log] = await Promise.all([
      instanceTable(why.service),
      runsCard(name, resources),
      logCard(why.service, {}),
    ]);
    const incidents = el("a", { href: href("incidents", { service: name }) }, "Its incidents");
    const specLink = el("p", link("spec", id, "Its spec and revisions"));
    const body = [
      stateCard(why),
      halt && notice("busy", halt),
      card("Instances", instances),
      el(
        "div.pair",
        card("Why", eventTable(why.events.slice(-10)), el("p", incidents)),
        card("Where it could go", fitTable(why)),
      ),
      spec && card("Resources", table(resources.map(resourceRow)), specLink),
      runs,
      log,
    ];
    return { actions: spec && serviceActions(why, spec, Boolean(halt)), body };
  },
};
