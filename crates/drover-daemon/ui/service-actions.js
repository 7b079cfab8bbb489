// The buttons of a service. Each is offered only if the role and the service's state allow it.

import { action } from "./action.js";
import { get } from "./api.js";
import { el } from "./dom.js";
import { count } from "./format.js";
import { hostsOf } from "./page-services.js";
import { notice } from "./prose.js";
import { hasRole } from "./rights.js";
import { choice, input } from "./widgets.js";

/** @param {api.Why} why */
function moveFields({ service, hosts }) {
  const current = hostsOf(service);
  const isPromotable = service.topology === "promotable";
  const sources = current.map((host) => ({ value: host, text: host }));
  if (isPromotable) sources.unshift({ value: "", text: "Its primary" });
  const others = hosts.filter(({ host }) => isPromotable || !current.includes(host));
  const targets = others.map(({ host, refusals, costs }) => {
    const disabled = refusals.length > 0 && !current.includes(host);
    const remark = disabled ? " (does not fit)" : costs && " (breaks a soft rule)";
    return { value: host, text: host + (remark ?? ""), disabled };
  });
  return [
    service.instances.length > 1 && choice("From", "from", sources),
    choice("To", "to", [{ value: "", text: "The best host" }, ...targets]),
  ];
}

/** @param {api.Why} why */
function moveAction(why) {
  const service = why.service.name;
  /** @param {api.Receipt} receipt */
  function explain({ steps }) {
    const chosen = why.hosts.filter(({ host }) => steps.some((step) => step.host === host));
    return chosen.map(({ host, costs }) => {
      return costs && notice("busy", `On ${host} it breaks a soft rule: ${costs.join("; ")}`);
    });
  }
  /** @param {Fields} values */
  const operation = ({ from, to }) => ({ move: { service, from: from || null, to: to || null } });
  return action("Move", service, operation, { fields: () => moveFields(why), explain });
}

/**
 * @param {api.Service} service
 * @param {api.Spec} spec
 */
function scaleAction({ name, instances }, { replicas }) {
  const range = typeof replicas === "object" ? replicas : { min: 0, max: undefined };
  const attributes = { name: "replicas", type: "number", required: true, value: instances.length };
  /** @param {Fields} values */
  const operation = (values) => ({ scale: { service: name, replicas: Number(values.replicas) } });
  return action("Scale", name, operation, {
    fields: () => input("Replicas", { ...attributes, min: range.min, max: range.max }),
    explain: (_, values) => {
      return el("p", `From ${count(instances.length, "instance")} to ${Number(values.replicas)}.`);
    },
  });
}

/**
 * @param {string} service
 * @param {number} [to] The default is the last revision that was sound.
 */
export function rollbackAction(service, to) {
  async function explain() {
    const current = (await get("history", { service })).value.at(-1)?.number;
    const target = to === undefined ? "the last sound one" : `revision ${to}`;
    return el("p", `From revision ${current} back to ${target}.`);
  }
  return action("Roll back", service, () => ({ rollback: { service, to } }), { explain });
}

/**
 * @param {api.Why} why
 * @param {api.Spec} spec
 * @param {boolean} isHalted
 * @returns {Child}
 */
export function serviceActions(why, spec, isHalted) {
  const { name: service, state, frozen, topology, optimal, instances } = why.service;
  if (!hasRole("operator", `service/${service}`)) return null;
  /** @param {string} label */
  const plain = (label) => action(label, service, () => ({ [label.toLowerCase()]: { service } }));
  const isStopped = state === "stopped";
  const isPlaced = !isStopped && hostsOf(why.service).length > 0;
  const hasOtherHost = why.hosts.some(({ host, refusals }) => {
    return !refusals.length && !hostsOf(why.service).includes(host);
  });
  const canMove = hasOtherHost || (topology === "promotable" && instances.length > 1);
  const canScale = spec.replicas !== undefined || topology === "flex" || topology === "promotable";
  const canStart = !spec.disabled && ["stopped", "failed", "blocked", "degraded"].includes(state);
  const hasFailures = why.failures.length > 0 || ["failed", "degraded"].includes(state);
  return [
    isPlaced && topology !== "span" && canMove && moveAction(why),
    optimal === false && action("Give back", service, () => ({ place: { service } })),
    canScale && scaleAction(why.service, spec),
    isPlaced && plain("Restart"),
    canStart && plain("Start"),
    !isStopped && plain("Stop"),
    plain(frozen ? "Thaw" : "Freeze"),
    (hasFailures || isHalted) && plain("Clear"),
    isHalted && rollbackAction(service),
  ];
}
