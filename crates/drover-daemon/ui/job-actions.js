// The buttons of a job. Each is offered only if the role and the job's state allow it.

import { action, actionButton, propose } from "./action.js";
import { specId } from "./address.js";
import { el } from "./dom.js";
import { hasEnded } from "./page-jobs.js";
import { dryRun } from "./preview.js";
import { hasRole } from "./rights.js";

const EFFECTS = {
  Pause: "It and its children would begin nothing new until it is resumed.",
  Resume: "It would go on from where it was paused.",
  Cancel: "It would end, and its remaining steps would not run.",
};

/** The operations that an operator may ask for. Any other takes an admin. */
const FOR_OPERATORS = [
  /^service\.(start|stop|shutdown|restart|move|giveback|scale|provision|abort|clear)$/,
  /^service\.(rollout|rollback|freeze|thaw)$/,
  /^host\.(drain|undrain|maintenance\.\w+|fence|freeze|thaw|hand-over)$/,
  /^(rebalance|cluster\.\w+)$/,
];

/**
 * @param {api.Role} role
 * @param {api.Job} job
 */
function hasRoleOver(role, { objects = [] }) {
  if (!objects.length) return hasRole(role);
  return objects.every((object) => hasRole(role, specId(object)));
}

/** @param {api.Job} job */
function mayRetry(job) {
  const isRepeatable = job.request && !job.dry_run && job.operation !== "lock";
  // An edit of a spec that has changed since would only be refused again.
  const isStale = job.refusal?.code === "version_changed";
  if (!["failed", "cancelled"].includes(job.state) || !isRepeatable || isStale) return false;
  // A request that may hold secrets is sealed, and only the cluster's admin may repeat it.
  if (!job.request?.plain) return hasRole("admin");
  const isForOperators = FOR_OPERATORS.some((pattern) => pattern.test(job.operation));
  return hasRoleOver(isForOperators ? "operator" : "admin", job);
}

/**
 * @param {api.Job} job
 * @param {keyof typeof EFFECTS} label
 */
function steerAction({ id, operation, subject }, label) {
  const request = { operation: { steer: { job: id, steering: label.toLowerCase() } } };
  async function preview() {
    await dryRun("jobs", request);
    return { view: el("p", `This is ${operation} ${subject}. ${EFFECTS[label]}`), request };
  }
  const title = `${label}: job ${id}`;
  const hasNoReason = label !== "Cancel";
  return actionButton(label, () => propose({ title, path: "jobs", preview, hasNoReason }));
}

/**
 * @param {api.Job} job
 * @returns {Child}
 */
export function jobActions(job) {
  if (mayRetry(job)) {
    const explain = () => el("p", `This asks again for ${job.operation} ${job.subject}.`);
    return action("Retry", `job ${job.id}`, () => ({ retry: { job: job.id } }), { explain });
  }
  if (hasEnded(job) || job.ending || !hasRoleOver("operator", job)) return null;
  return [steerAction(job, job.paused ? "Resume" : "Pause"), steerAction(job, "Cancel")];
}
