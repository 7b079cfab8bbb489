// The disks of each host.

import { get, messageOf } from "./api.js";
import { size } from "./format.js";
import { notice, prose } from "./prose.js";
import { offsetOf, PAGE_SIZE, pager, table } from "./table.js";
import { badge, card, link } from "./widgets.js";

/** @param {api.Disk} disk */
function diskRow(disk) {
  const obstacles = [...disk.in_use, ...disk.withheld];
  return {
    Path: disk.path,
    Size: size(disk.size),
    Type: disk.rotational ? "hdd" : "ssd",
    Model: `${disk.vendor} ${disk.model}`.trim(),
    Health:
      disk.health !== "unknown" && badge(disk.health, disk.health === "good" ? "good" : "bad"),
    Available: obstacles.length ? prose(obstacles.join("; ")) : badge("yes"),
  };
}

/** @param {string} host */
export async function diskTable(host) {
  try {
    const { disks } = await get("disks", { host });
    return table(disks.map(diskRow), "It has no disks that Drover may touch.");
  } catch (error) {
    return notice("busy", messageOf(error));
  }
}

/** @type {Page} */
export const disksPage = {
  title: () => "Disks",
  isClusterWide: true,
  hasSearch: () => true,
  // Each load makes up to fifty hosts look at their disks.
  isLive: () => false,
  async load(query) {
    const hosts = (await get("overview")).hosts.filter(({ name, status }) => {
      return (
        status?.state === "up" && status.role !== "witness" && name.includes(query.search ?? "")
      );
    });
    const shown = hosts.slice(offsetOf(query)).slice(0, PAGE_SIZE);
    const cards = shown.map(async ({ name }) => card(link("host", name), await diskTable(name)));
    return { body: [await Promise.all(cards), pager(hosts.length)] };
  },
};
