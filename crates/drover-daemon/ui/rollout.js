// Finds out whether a service's rollout has halted.

import { get } from "./api.js";
import { hasRole } from "./rights.js";

/**
 * @param {string} service
 * @returns {Promise<string | undefined>}
 */
export async function rolloutWarning(service) {
  if (hasRole("viewer")) {
    const { warnings } = await get("status", { brief: true });
    return warnings.find((warning) => warning.startsWith(`the rollout of ${service} is halted`));
  }
  // A role in a namespace gets no warnings, so the revisions have to tell.
  const revisions = (await get("history", { service })).value;
  if (revisions.length < 2 || revisions.at(-1)?.sound) return undefined;
  return "The newest revision is not sound: its rollout has halted, has failed, or has just begun.";
}
