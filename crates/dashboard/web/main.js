// Renders the page that the URL names, whenever the URL or the data changes.

import { renderArrayPage } from "./array.js";
import { renderAuditPage } from "./audit.js";
import { unpackJobs } from "./data.js";
import { queryElement, replaceContent } from "./dom.js";
import { formatTimestamp } from "./format.js";
import { renderJobPage } from "./job.js";
import { followServer } from "./live.js";
import { renderOverviewPage } from "./overview.js";
import { renderOverviewLink, renderPageHeader } from "./parts.js";
import { getPath, readRoute, replacePath, viewListeners } from "./route.js";
import { renderStudyPage } from "./study.js";
import { initThemeToggle } from "./theme.js";
import { renderWorkflowPage } from "./workflow.js";
import { renderWorkloadPage } from "./workload.js";

/** @type {PageData} */
let pageData = JSON.parse(queryElement("#data").textContent ?? "");
let pageCatalog = pageData.jobs && unpackJobs(pageData.jobs);
let renderCount = 0;

/** Skips the overview where one job, array or workflow makes up the page. @param {JobCatalog} catalog */
function chooseDefaultPath({ rows, arrays, workflow }) {
  if (workflow && 2 * workflow.steps.reduce((sum, step) => sum + step.tasks, 0) >= rows.length) return "#/workflow";
  if (rows.length === 1) return `#/job/${rows[0].key}`;
  return arrays[0]?.tasks.length === rows.length ? `#/array/${arrays[0].key}` : "#/jobs";
}

/** @returns {Page | Promise<Page>} */
function renderCurrentRoute() {
  // Once it is in the URL, the path no longer changes with the data.
  if (!readRoute().kind) replacePath(pageCatalog ? chooseDefaultPath(pageCatalog) : "#/all");
  if (pageData.audit) return renderAuditPage(pageData.audit);
  if (!pageCatalog) return renderStudyPage(/** @type {Study} */ (pageData.study));
  const [catalog, { kind, key }] = [pageCatalog, readRoute()];
  const hasKey = (/** @type {{ key: string }} */ item) => item.key === key;
  const row = kind === "job" && catalog.rows.find(hasKey);
  const array = kind === "array" && catalog.arrays.find(hasKey);
  const workload = kind === "workload" && catalog.workloads.find(hasKey);
  if (kind === "jobs") return renderOverviewPage(catalog, pageData.made);
  if (kind === "workflow" && catalog.workflow) return renderWorkflowPage(catalog.workflow);
  if (row) return renderJobPage(catalog, row);
  if (array) return renderArrayPage(catalog, array);
  if (workload) return renderWorkloadPage(catalog, workload);
  return { title: "Not here", content: renderPageHeader(renderOverviewLink(), "Not on this page", null) };
}

async function renderPage() {
  const renderId = ++renderCount;
  const { title, content } = await renderCurrentRoute();
  if (renderId !== renderCount) return;
  document.title = `${title} · jobsize`;
  replaceContent(queryElement("main"), content);
}

/** @param {PageData} data */
function showData(data) {
  [pageData, pageCatalog] = [data, data.jobs && unpackJobs(data.jobs)];
  return renderPage();
}

/** By path. @type {Map<string, number>} */
const scrollPositions = new Map();

/** @param {HashChangeEvent} event */
async function handleHashChange({ oldURL, newURL }) {
  const [oldPath, newPath] = [oldURL, newURL].map((url) => getPath(new URL(url).hash));
  scrollPositions.set(oldPath, scrollY);
  await renderPage();
  if (oldPath === newPath) return;
  queryElement("#title").focus({ preventScroll: true });
  scrollTo(0, scrollPositions.get(newPath) ?? 0);
}

history.scrollRestoration = "manual";
addEventListener("hashchange", handleHashChange);
viewListeners.push(renderPage);
initThemeToggle();
queryElement("#site").textContent = pageData.site;
queryElement("#made").textContent = `Made ${formatTimestamp(pageData.made)}`;
renderPage();
if (document.documentElement.dataset.live === "true") followServer(pageData, showData);
