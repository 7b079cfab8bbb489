// The buttons of a host. Each is offered only if the role and the host's state allow it.

import { action } from "./action.js";
import { get, messageOf, post } from "./api.js";
import { el } from "./dom.js";
import { count } from "./format.js";
import { downtimeOf } from "./page-what-if.js";
import { notice } from "./prose.js";
import { hasRole } from "./rights.js";
import { table } from "./table.js";
import { choice, input } from "./widgets.js";

/** In a cluster with more services, those to give back are looked for only on request. */
const MOST_SERVICES_SCANNED = 500;

/**
 * The space keeps a search for h1 from finding h10.
 * @param {string} host
 */
export const onHost = (host) => `@${host} `;

/**
 * A receipt names no destinations, since they are chosen as the job runs. A simulation does.
 * @param {string} host
 * @param {boolean} isAbrupt Whether the host goes off with its services still on it.
 * @returns {Promise<Child>}
 */
async function affectedServices(host, isAbrupt) {
  const here = (await get("services", { search: onHost(host) })).value;
  const names = new Set(here.filter(({ state }) => state !== "stopped").map(({ name }) => name));
  if (!names.size) return el("p", `No service runs on ${host}.`);
  const heading = el("h3", `${count(names.size, "service")} on ${host}`);
  try {
    const { services } = await post("what-if", { lose: [`host=${host}`] });
    const affected = services.filter(({ name, downtime_seconds }) => {
      return names.has(name) || (isAbrupt && downtime_seconds !== 0);
    });
    const rows = affected.map((outlook) => ({
      Service: outlook.name,
      "Likely to run on": outlook.hosts.filter((other) => other !== host).join(", ") || "not known",
      Downtime: isAbrupt && downtimeOf(outlook),
    }));
    return [heading, table(rows), el("p.faint", `This is from simulating the loss of ${host}.`)];
  } catch (error) {
    const why = `Where they would go could not be simulated: ${messageOf(error)}`;
    return [heading, el("p", [...names].join(", ")), notice("busy", why)];
  }
}

/**
 * The services that have left the host, and that are not where they prefer to be.
 * @param {string} host
 */
async function strays(host) {
  const { value } = await get("services");
  return value.filter(({ optimal, instances }) => {
    return optimal === false && instances.some((each) => each.earlier_hosts?.includes(host));
  });
}

/**
 * @param {string} host
 * @param {api.Overview} overview
 */
async function giveBackAction(host, overview) {
  const total = Object.values(overview.services).reduce((sum, number) => sum + number, 0);
  if (total <= MOST_SERVICES_SCANNED && !(await strays(host)).length) return null;
  async function fields() {
    const options = (await strays(host)).map(({ name }) => ({ value: name, text: name }));
    if (!options.length) throw new Error(`No service that has left ${host} wants to move.`);
    return choice("Service", "service", options);
  }
  return action("Give back", host, ({ service }) => ({ place: { service } }), { fields });
}

/** @param {string} host */
function confirmOffAction(host) {
  const risk = "its services will run twice and can destroy their data";
  const fields = () => [
    notice("bad", `If ${host} is not really off, ${risk}.`),
    input(`Type ${host} to go on`, { required: true, pattern: host.replace(/[.]/g, "\\.") }),
  ];
  const explain = () => affectedServices(host, true);
  const operation = () => ({ fence: { host, confirm: true } });
  return action("Confirm off", host, operation, { fields, explain });
}

/**
 * @param {api.Host} subject
 * @param {api.Overview} overview
 * @returns {Promise<Child>}
 */
export async function hostActions({ name: host, status }, overview) {
  if (!status || !hasRole("operator")) return null;
  /** @type {(label: string, aside: string) => Child} */
  const setAside = (label, aside) => {
    const operation = () => ({ host: { host, change: { set_aside: { aside, force: false } } } });
    return action(label, host, operation, { explain: () => affectedServices(host, false) });
  };
  /** @param {string} label */
  const recall = (label) => {
    return action(label, host, () => ({ host: { host, change: { recall: status.aside } } }));
  };
  const fence = action("Fence", host, () => ({ fence: { host, confirm: false } }), {
    explain: () => affectedServices(host, true),
  });
  const runsServices = status.role !== "witness";
  const isFrozen = overview.freezes.some(({ scope }) => scope !== "cluster" && scope.host === host);
  return [
    !status.aside && setAside("Enter maintenance", "maintenance"),
    status.aside === "maintenance" && recall("Exit maintenance"),
    runsServices && !status.aside && setAside("Drain", "drained"),
    status.aside === "drained" && recall("Undrain"),
    runsServices &&
      status.state === "up" &&
      !status.aside &&
      (await giveBackAction(host, overview)),
    isFrozen && action("Thaw", host, () => ({ thaw_scope: { scope: { host } } })),
    status.fence.length > 0 && status.state !== "fenced" && fence,
    !["up", "fenced"].includes(status.state) && confirmOffAction(host),
  ];
}
