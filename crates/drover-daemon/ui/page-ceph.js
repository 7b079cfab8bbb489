// Ceph's own health, and the services and daemons that Drover runs for it.

import { get } from "./api.js";
import { el } from "./dom.js";
import { listed, size } from "./format.js";
import { prose } from "./prose.js";
import { longTable, table } from "./table.js";
import { badge, card, link, links, list, toneOf, verdict } from "./widgets.js";

/** @param {api.Ceph} ceph */
function healthCard({ cluster, status, error }) {
  const title = `Cluster ${cluster.fsid}`;
  if (!status) {
    const why = el("p", prose(error?.message ?? "No mon is up."));
    return verdict(title, "bad", "Ceph does not answer", why);
  }
  const { health, quorum, monmap, osdmap, pgmap } = status;
  const checks = Object.entries(health.checks ?? {});
  const problems = checks.map(([name, check]) => `${check.summary.message} (${name})`);
  const groups = (pgmap.pgs_by_state ?? []).map((state) => `${state.count} ${state.state_name}`);
  const figures = {
    "Mons in quorum": `${quorum.length} of ${monmap.num_mons}`,
    "OSDs up": `${osdmap.num_up_osds} of ${osdmap.num_osds}`,
    Used: `${size(pgmap.bytes_used)} of ${size(pgmap.bytes_total)}`,
    "Placement groups": listed(groups),
  };
  return verdict(title, toneOf(health.status), health.status, list(problems), table([figures]));
}

/** @param {api.Ceph["services"][number]} service */
const serviceRow = (service) => ({
  Service: service.name,
  Up: `${service.running} of ${service.size}`,
  Spec: service.state,
  Hosts: links("host", service.hosts),
});

/** @param {api.Ceph["daemons"][number]} daemon */
const daemonRow = ({ name, state, host, memory, reason }) => ({
  Daemon: link("service", `ceph/${name}`, name),
  State: state && badge(state),
  Host: link("host", host),
  Memory: memory ? size(memory) : "",
  Why: prose(reason),
});

/** @type {Page} */
export const cephPage = {
  title: () => "Ceph",
  isClusterWide: true,
  // Ceph's health changes without any event in Drover.
  every: 10_000,
  async load() {
    const ceph = await get("ceph");
    if (!ceph.cluster.fsid) {
      const advice = "There is no Ceph cluster. `drover ceph bootstrap` makes one.";
      return { body: card(null, el("p", prose(advice))) };
    }
    const troubledFirst = ceph.daemons.toSorted(
      (left, right) => Number(left.state === "up") - Number(right.state === "up"),
    );
    const body = [
      healthCard(ceph),
      card("Services", table(ceph.services.map(serviceRow))),
      card("Daemons", longTable(troubledFirst, 200, daemonRow)),
    ];
    return { body };
  },
};
