// The list of jobs, newest first.

import { get } from "./api.js";
import { el } from "./dom.js";
import { prose } from "./prose.js";
import { offsetOf, PAGE_SIZE, pageQuery, pager, table } from "./table.js";
import { badge, card, link, time } from "./widgets.js";

/** @param {api.Job} job */
export const hasEnded = ({ state }) => state !== "queued" && state !== "running";

/** @param {api.Job} job */
export function jobBadge(job) {
  if (job.dry_run) return badge(job.state === "failed" ? "preview, refused" : "preview", "idle");
  return badge(job.paused && !hasEnded(job) ? "paused" : job.state);
}

/**
 * Why the job has failed, or what it waits for.
 * @param {api.Job} job
 */
export function obstaclesOf({ error, waits, work }) {
  const blockers = Object.values(work?.blocked ?? {}).map((blocker) => blocker.why);
  return [error ?? "", waits ?? "", ...blockers].filter(Boolean);
}

/** @param {api.Job} job */
const jobRow = (job) => ({
  Job: link("job", job.id, `Job\u00a0${job.id}`),
  State: jobBadge(job),
  Asked: time(job.submitted),
  By: job.who,
  What: [
    `${job.operation} ${job.subject}`,
    obstaclesOf(job).map((why) => el("div.faint", prose(why))),
  ],
  Reason: job.why,
});

/** @type {Page} */
export const jobsPage = {
  title: () => "Jobs",
  hasSearch: () => true,
  async load(query) {
    // The API lists the oldest first, and counts a negative offset from the end.
    const newer = offsetOf(query);
    const { value, total } = await get("jobs", { ...pageQuery(query), offset: -newer - PAGE_SIZE });
    const shown = value.slice(0, Math.max(total - newer, 0)).reverse();
    return { body: [card(null, table(shown.map(jobRow))), pager(total)] };
  },
};
