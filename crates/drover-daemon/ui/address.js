// Reads and writes the part of the address that names a page, such as `#/service?name=db`.

export function currentAddress() {
  const [path, query] = location.hash.slice(2).split("?");
  return { path, query: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * @param {string} path
 * @param {Fields} query
 */
export function href(path, query = {}) {
  return `#/${path}?${new URLSearchParams(query)}`.replace(/\?$/, "");
}

/**
 * Changes some keys of the address, and loads the page again without losing the reader's place.
 * @param {Fields} changes An empty value removes its key.
 */
export function amendAddress(changes) {
  const { path, query } = currentAddress();
  const kept = Object.entries({ ...query, ...changes }).filter(([, value]) => value);
  history.replaceState(null, "", href(path, Object.fromEntries(kept)));
  dispatchEvent(new Event("refresh"));
}

/**
 * A spec's id as the API takes it, such as `service/db` or `cluster`.
 * @param {api.SpecId} spec
 */
export function specId({ kind, name }) {
  const lowered = kind.toLowerCase();
  return lowered === "cluster" ? lowered : `${lowered}/${name}`;
}
