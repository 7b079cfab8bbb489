// One job and its children, step by step.

import { get } from "./api.js";
import { el } from "./dom.js";
import { jobActions } from "./job-actions.js";
import { hasEnded, jobBadge, obstaclesOf } from "./page-jobs.js";
import { notice, prose } from "./prose.js";
import { table } from "./table.js";
import { badge, card, link, links, time } from "./widgets.js";

const PREVIEW = "This was only a preview. It ran the pre-hooks, and changed nothing.";

/**
 * @param {api.Job} job
 * @param {number} index
 */
function stepBadge(job, index) {
  const isPreHook = job.steps[index].step === "hook" && job.steps[index].phase === "pre";
  // A preview that has ended counts all its steps as done, although it has run only these.
  if (job.dry_run && !isPreHook) return badge("not run", "idle");
  if (index < job.done) return badge("done");
  if (index === job.done && job.state !== "queued") return jobBadge({ ...job, dry_run: false });
  return badge(hasEnded(job) ? "not run" : "to do", "idle");
}

/** @param {api.Job} job */
function stepTable(job) {
  const rows = job.titles.map((title, index) => {
    const notes = (job.log ?? []).filter((note) => note.step === index);
    return {
      State: stepBadge(job, index),
      Step: [prose(title), notes.map((note) => el("div.faint", prose(note.text)))],
    };
  });
  return table(rows, "It has no steps.");
}

/**
 * @param {api.Job} job
 * @param {boolean} isChild
 */
function jobCard(job, isChild) {
  const objects = (job.objects ?? []).filter(({ kind }) => kind === "service");
  const services = objects.flatMap(({ name }) => name ?? []);
  const number = isChild && [link("job", job.id, `Job ${job.id}`), ": "];
  return card(
    [number, `${job.operation} ${job.subject} `, jobBadge(job)],
    job.dry_run && notice("idle", PREVIEW),
    el("p", `Asked by ${job.who} at `, time(job.submitted), job.why && `: ${job.why}`),
    services.length > 0 && el("p", "See ", links("service", services), "."),
    obstaclesOf(job).map((why) => notice(job.error ? "bad" : "busy", why)),
    stepTable(job),
  );
}

/** @type {Page} */
export const jobPage = {
  title: ({ name }) => `Job ${name}`,
  async load({ name }) {
    const { value: family, total } = await get("jobs", { id: name, family: true, limit: 100 });
    if (!family.length) throw new Error(`There is no job ${name}.`);
    const more = total - family.length;
    const body = [
      family.map((job, index) => jobCard(job, index > 0)),
      more > 0 && el("p.faint", `It has ${more} more children, which the list of jobs shows.`),
    ];
    return { actions: jobActions(family[0]), body };
  },
};
