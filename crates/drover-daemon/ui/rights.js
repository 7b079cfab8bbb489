// Knows who has signed in, so that pages offer only what that person may do.
//
// The daemon checks every request again, so a mistake here gives no access.

import { listed } from "./format.js";

/** @type {(api.Role | null | undefined)[]} */
const ROLES = ["viewer", "operator", "admin"];
const KINDS_WITH_NAMESPACES = ["service", "secret", "config", "volume"];

/** @type {api.Holder | null} */
export let holder = null;

/** @param {api.Holder | null} value */
export function setHolder(value) {
  holder = value;
}

/**
 * @param {api.Role | null | undefined} held
 * @param {api.Role} needed
 */
const isEnough = (held, needed) => ROLES.indexOf(held) >= ROLES.indexOf(needed);

/** @param {string} id Such as `service/shop/web`. */
function namespaceOf(id) {
  const [kind, ...name] = id.split("/");
  if (!KINDS_WITH_NAMESPACES.includes(kind)) return null;
  return name.length > 1 ? name[0] : "default";
}

/**
 * Whether the person has the role over a spec or, with none given, over the whole cluster.
 * @param {api.Role} role
 */
export function hasRole(role, id = "cluster") {
  const namespace = namespaceOf(id);
  const inNamespace = namespace ? holder?.rights.namespaces[namespace] : null;
  return isEnough(holder?.rights.cluster, role) || isEnough(inNamespace, role);
}

/** A namespace in which the person may create specs, if there is one. */
export function writableNamespace() {
  if (hasRole("admin", "service/any")) return "default";
  return Object.entries(holder?.rights.namespaces ?? {}).find(([, role]) => role === "admin")?.[0];
}

/** @param {api.Holder} person */
export function describeHolder({ name, rights }) {
  const roles = Object.entries(rights.namespaces).map(([space, role]) => `${role} of ${space}`);
  return listed([name, rights.cluster ?? "", ...roles]);
}
