// Builds and updates elements.
//
// Invariant: text becomes text nodes. Nothing is ever parsed as HTML.

/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/**
 * Makes an element from a tag with its classes, such as "a.host.good".
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag | `${Tag}.${string}`} selector
 * @param {Attributes | Child} [first] The attributes, or else the first child.
 * @param {Child[]} rest
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(selector, first, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(/** @type {Tag} */ (tag));
  if (classes.length) element.className = classes.join(" ");
  if (isAttributes(first)) setAttributes(element, first);
  else rest.unshift(first);
  fill(element, rest);
  return element;
}

/**
 * @param {Attributes | Child} value
 * @returns {value is Attributes}
 */
const isAttributes = (value) => Boolean(value) && value?.constructor === Object;

/**
 * @param {HTMLElement} element
 * @param {Attributes} attributes
 */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === false) continue;
    // The content security policy forbids a `style` attribute, but allows this.
    if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else element.setAttribute(name, value === true ? "" : String(value));
  }
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
export function nodesOf(child) {
  if (!child) return [];
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  return [child instanceof Node ? child : new Text(child)];
}

/**
 * @param {Element} parent
 * @param {Child} children
 */
export function fill(parent, children) {
  parent.replaceChildren();
  for (const node of nodesOf(children)) parent.append(node);
}

/**
 * Like `fill`, but replaces only what differs, so that focus, selections and scrolling stay.
 * @param {Element} parent
 * @param {Child} children
 */
export function patch(parent, children) {
  const nodes = nodesOf(children);
  const oldNodes = [...parent.childNodes];
  for (const surplus of oldNodes.slice(nodes.length)) surplus.remove();
  for (const [index, node] of nodes.entries()) {
    const old = oldNodes[index];
    if (!old) {
      parent.append(node);
    } else if (!old.cloneNode().isEqualNode(node.cloneNode())) {
      old.replaceWith(node);
    } else if (old instanceof HTMLElement && node instanceof HTMLElement) {
      // A button that looks the same may now stand for another row, or a newer state.
      old.onclick = node.onclick;
      patch(old, [...node.childNodes]);
    }
  }
}

/**
 * One of the fixed elements of index.html.
 * @param {string} selector
 */
export const part = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
