// Polls the server for new data, and says when the page is out of date.

import { queryElement } from "./dom.js";
import { formatTimestamp } from "./format.js";

const POLL_INTERVAL_MS = 5000;
const REQUEST_TIMEOUT_MS = 15000;

/** Rendering would clear a selection or cancel a drag. */
const isUserBusy = () => document.querySelector("main :active") !== null || getSelection()?.isCollapsed === false;

/** @param {string} cause empty if the page is current @param {number} time at which it last was */
function showStatus(cause, time) {
  // Rewriting the same text would clear a selection in it, and be announced again.
  const writeText = (/** @type {string} */ selector, /** @type {string} */ text) => {
    if (queryElement(selector).textContent !== text) queryElement(selector).textContent = text;
  };
  writeText("#made", cause ? "Stale" : "Live");
  writeText("#trouble", cause && `Stale since ${formatTimestamp(time)}: ${cause}`);
}

/** Runs for the life of the page. @param {PageData} data @param {(data: PageData) => Promise<void>} showData */
export async function followServer(data, showData) {
  let [version, isShown, isReachable, currentAt] = ["", true, true, data.made];
  for (;;) {
    const cause = !isReachable ? "the server is out of reach."
      : !isShown ? "updates wait while text is selected."
        : data.jobs?.stale ? "the records could not be read. The server's terminal says why." : "";
    if (!cause && !document.hidden) currentAt = Date.now() / 1000;
    showStatus(cause, currentAt);
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    if (document.hidden) continue;
    try {
      const response = await fetch(`data?${version}`, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
      isReachable = response.ok;
      if (response.status === 200) {
        const update = await response.json();
        isShown &&= JSON.stringify(update.data) === JSON.stringify(data);
        ({ version, data } = update);
      }
    } catch {
      isReachable = false;
    }
    if (!isShown && !isUserBusy()) {
      await showData(data);
      isShown = true;
    }
  }
}
