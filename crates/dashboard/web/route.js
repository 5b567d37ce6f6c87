// The URL's fragment holds the whole view, as in `#/jobs?text=fit&sort.ended=Time`. Pages are functions of it.

/** @type {(() => unknown)[]} */
export const viewListeners = [];
/** The overview's latest fragment, to which other pages link back. */
let overviewHash = "#/jobs";

/** Returns the part of `hash` before its parameters. @param {string} hash */
export const getPath = (hash) => hash.split("?")[0];

const readParameters = () => new URLSearchParams(location.hash.slice(getPath(location.hash).length));

export function readRoute() {
  const [, kind = "", key = ""] = getPath(location.hash).match(/^#\/(\w+)\/?(.*)$/) ?? [];
  if (kind === "jobs") overviewHash = location.hash;
  return { kind, key };
}

export const getOverviewHash = () => overviewHash;

/** @param {string} name */
export const getParameter = (name) => readParameters().get(name) ?? "";

/** @param {string} hash @param {boolean} isNewEntry whether the back button returns to the present view */
function writeHash(hash, isNewEntry) {
  try {
    history[isNewEntry ? "pushState" : "replaceState"](null, "", hash);
  } catch {
    // Safari limits the rate of those calls.
    location.replace(hash);
  }
}

/** Changes the path, without rendering or adding a history entry. @param {string} path */
export const replacePath = (path) => writeHash(path + location.hash.slice(getPath(location.hash).length), false);

/**
 * Writes `changes` to the URL without rendering. An empty value removes its parameter.
 * @param {Record<string, string>} changes @param {boolean} isNewEntry
 */
export function storeParameters(changes, isNewEntry = false) {
  const parameters = readParameters();
  for (const [name, value] of Object.entries(changes)) {
    if (value) parameters.set(name, value);
    else parameters.delete(name);
  }
  writeHash(getPath(location.hash) + (parameters.size > 0 ? `?${parameters}` : ""), isNewEntry);
}

/** Like `storeParameters`, and renders the page. @param {Record<string, string>} changes @param {boolean} isNewEntry */
export function setParameters(changes, isNewEntry = true) {
  storeParameters(changes, isNewEntry);
  for (const listener of viewListeners) listener();
}

/**
 * Like `setParameters`, and returns every table to its first page.
 * @param {Record<string, string>} changes @param {boolean} isNewEntry
 */
export function setFilters(changes, isNewEntry = true) {
  const pageNames = [...readParameters().keys()].filter((name) => name.startsWith("page."));
  setParameters({ ...Object.fromEntries(pageNames.map((name) => [name, ""])), ...changes }, isNewEntry);
}
