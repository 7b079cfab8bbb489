// The table of a service's instances, with what each uses and how far its data reaches.

import { get } from "./api.js";
import { duration, size } from "./format.js";
import { HOST_PATIENCE, logLinks } from "./page-logs.js";
import { prose } from "./prose.js";
import { longTable } from "./table.js";
import { badge, faint, link } from "./widgets.js";

/** Two measurements that are further apart than this say little about the present. */
const LONGEST_GAP_SECONDS = 60;

/**
 * The daemon gives CPU time as a total, so a rate takes the measurement before too.
 * @type {{service: string, usage: api.Usage[]}}
 */
let previous = { service: "", usage: [] };

/**
 * @param {api.Usage[]} measurements
 * @param {api.Instance} instance
 */
function usageOf(measurements, { number, host }) {
  return measurements.find((usage) => usage.instance === number && usage.host === host);
}

/**
 * @param {api.Usage} now
 * @param {api.Usage | undefined} before
 */
function cpuView(now, before) {
  const total = faint(`${duration(now.cpu_seconds)} in all`);
  if (!before) return total;
  const seconds = (Date.parse(now.time) - Date.parse(before.time)) / 1000;
  const used = now.cpu_seconds - before.cpu_seconds;
  const isComparable = seconds > 0 && seconds < LONGEST_GAP_SECONDS && used >= 0;
  return [isComparable && `${Math.round((100 * used) / seconds)}% `, total];
}

/** @param {api.Service} service */
export async function instanceTable(service) {
  const gathered = await get("usage", { service: service.name }, HOST_PATIENCE).catch(() => null);
  const measured = gathered?.value ?? [];
  const earlier = previous.service === service.name ? previous.usage : [];
  previous = { service: service.name, usage: measured };
  return longTable(service.instances, 100, (instance) => {
    const usage = usageOf(measured, instance);
    return {
      Instance: `#${instance.number}`,
      State: badge(instance.state),
      Host: link("host", instance.host),
      Role: instance.role,
      Timeline: instance.position?.term.toString(),
      Lag: instance.lag?.toLocaleString(),
      CPU: usage && cpuView(usage, usageOf(earlier, instance)),
      Memory: usage && size(usage.memory_bytes),
      Restarts: String(instance.restarts),
      Logs: logLinks(service.name, instance),
      Why: prose(instance.reason),
    };
  });
}
