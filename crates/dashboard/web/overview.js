// The overview page: filters, usage over time, workloads ranked by reclaimable hours, and job tables.

import { isUnfinished } from "./data.js";
import { createElement } from "./dom.js";
import { createSearchPredicate, renderInput, renderSelect } from "./filters.js";
import { DAY, capitalize, formatCount, formatOptional, formatTimestamp, formatInteger } from "./format.js";
import { renderBandLegend, renderJobTable } from "./job-table.js";
import { RECLAIMABLE_HINT, createMetricColumns } from "./metrics.js";
import { countStates, formatState, renderHint, renderPageHeader, renderSection } from "./parts.js";
import { renderStateBadges, renderTruncated } from "./parts.js";
import { getParameter, setFilters } from "./route.js";
import { createTable } from "./table.js";
import { renderUsageSection } from "./usage.js";

/** @type {[string, string][]} */
const TIME_RANGE_OPTIONS = [
  ["", "All"], ["1", "Last 24 hours"], ["7", "Last 7 days"], ["30", "Last 30 days"], ["90", "Last 90 days"],
  ["dates", "Between dates"],
];
/** Tasks of arrays above this size are omitted from the table of finished jobs, which they would dominate. */
const MAX_LISTED_TASKS = 10;
const FIELD_FILTERS = /** @type {const} */ (["state", "user", "queue"]);
const EMPTY_FILTERS = { search: "", range: "", from: "", to: "", state: "", user: "", queue: "" };

/** @param {number} now */
function resolvePeriod(now) {
  const [range, from, to] = ["range", "from", "to"].map(getParameter);
  const parseTimestamp = (/** @type {string} */ text) => new Date(text).getTime() / 1000;
  if (range !== "dates") return [now - Number(range || Infinity) * DAY || -Infinity, Infinity];
  return [parseTimestamp(`${from}T00:00`) || -Infinity, parseTimestamp(`${to}T23:59:59`) || Infinity];
}

/** @param {JobCatalog} catalog @param {number} since @param {number} until */
function filterRows(catalog, since, until) {
  const matchesSearch = createSearchPredicate(catalog.identifiers);
  const fieldFilters =
    FIELD_FILTERS.map((field) => ({ field, value: getParameter(field) })).filter(({ value }) => value);
  const isInPeriod = (/** @type {JobRow} */ row) =>
    row.time === null || (row.time <= until && (isUnfinished(row) || row.time + (row.elapsed ?? 0) >= since));
  return catalog.rows.filter((row) => isInPeriod(row) &&
    fieldFilters.every(({ field, value }) => row[field] === value) && matchesSearch(row.searchFields));
}

/** @param {JobCatalog} catalog */
function renderFilterBar({ rows }) {
  const renderFieldFilter = (/** @type {typeof FIELD_FILTERS[number]} */ field) => {
    const values = field === "state" ? countStates(rows).map(([state]) => state)
      : [...new Set(rows.map((row) => row[field]))].filter(Boolean).sort();
    /** @type {[string, string][]} */
    const options = values.map((value) => [value, field === "state" ? formatState(value) : value]);
    return (values.length > 1 || getParameter(field) !== "") &&
      renderSelect(field, capitalize(field), [["", "All"], ...options]);
  };
  return createElement("div", { class: "filters" },
    renderInput("search", 'Job, name, user or finding; "quotes" for a whole one', "search"),
    renderSelect("range", "Time range", TIME_RANGE_OPTIONS),
    getParameter("range") === "dates" && [renderInput("from", "From", "date"), renderInput("to", "To", "date")],
    FIELD_FILTERS.map(renderFieldFilter));
}

/** @param {Workload[]} workloads those of the jobs that are shown */
function renderGainSection(workloads) {
  const entries = workloads.flatMap((workload) => (workload.now ? [{ ...workload, now: workload.now }] : []));
  /** @type {(Column<typeof entries[number]> | false)[]} */
  const columns = [
    {
      title: "Workload", sortKey: (entry) => entry.name,
      cell: ({ key, name }) => createElement("a", { href: `#/workload/${key}` }, renderTruncated(name || "(no name)")),
    },
    entries.some((entry) => entry.user !== entries[0].user) &&
      { title: "User", cell: (entry) => renderTruncated(entry.user), sortKey: (entry) => entry.user },
    ...createMetricColumns(entries, ""),
  ];
  return entries.length === 0
    ? renderSection("Most to gain", null,
      renderHint("None of these jobs is in a workload with much to give back. Only measured, completed runs count."))
    : renderSection("Most to gain", "each workload over all its jobs on this page",
      createTable("workloads", columns, entries, { sortColumn: "To give back", pageSize: 5 }),
      renderHint(RECLAIMABLE_HINT));
}

/** @param {JobArray[]} arrays */
function renderArrayTable(arrays) {
  const getStartTime = (/** @type {JobArray} */ array) =>
    array.tasks.find((task) => task.startTime !== null)?.startTime ?? null;
  /** @type {Column<JobArray>[]} */
  const columns = [
    {
      title: "Array", cell: ({ key, id }) => createElement("a", { href: `#/array/${key}` }, renderTruncated(id)),
      sortKey: ({ id }) => id,
    },
    { title: "Name", cell: ({ tasks }) => renderTruncated(tasks[0].name), sortKey: ({ tasks }) => tasks[0].name },
    {
      title: "Started", cell: (array) => formatOptional(getStartTime(array), formatTimestamp), sortKey: getStartTime,
      className: "wide",
    },
    {
      title: "Tasks", cell: ({ tasks }) => formatInteger(tasks.length), sortKey: ({ tasks }) => tasks.length,
      className: "number",
    },
    { title: "States", cell: ({ tasks }) => renderStateBadges(tasks), className: "fill" },
  ];
  return createTable("arrays", columns, arrays, { sortColumn: "Started", pageSize: 5 });
}

/** @param {JobCatalog} catalog @param {JobRow[]} rows @param {number} since @param {number} until */
function renderOverviewSections(catalog, rows, since, until) {
  const arrayIndexes = new Set(rows.map((row) => row.arrayIndex));
  const workloadIndexes = new Set(rows.map((row) => row.workloadIndex));
  const collapsesTasks = !getParameter("search") && !getParameter("state");
  const isCollapsedTask = (/** @type {JobRow} */ { arrayIndex }) =>
    collapsesTasks && arrayIndex !== null && catalog.arrays[arrayIndex].tasks.length > MAX_LISTED_TASKS;
  const unfinishedRows = rows.filter(isUnfinished);
  const finishedRows = rows.filter((row) => !isUnfinished(row) && !isCollapsedTask(row));
  const arrays = catalog.arrays.filter((_, index) => arrayIndexes.has(index));
  return [
    unfinishedRows.length > 0 && renderSection("Running and waiting", null, renderJobTable("running", unfinishedRows)),
    renderUsageSection(rows, since, until),
    renderGainSection(catalog.workloads.filter((_, index) => workloadIndexes.has(index))),
    arrays.length > 0 && renderSection("Arrays", null, renderArrayTable(arrays)),
    finishedRows.length > 0 && renderSection("Ended", renderBandLegend(), renderJobTable("ended", finishedRows),
      rows.some(isCollapsedTask) && renderHint("The tasks of a large array are on its own page.")),
  ];
}

/** @param {JobCatalog} catalog @param {number} now @returns {Page} */
export function renderOverviewPage(catalog, now) {
  if (catalog.rows.length === 0) {
    const emptyHint = renderHint("To look further back, try `jobsize dashboard --since 90d`.");
    return { title: "Jobs", content: renderPageHeader(null, "No jobs found", null, emptyHint) };
  }
  const [since, until] = resolvePeriod(now);
  const rows = filterRows(catalog, since, until);
  const countPrefix = rows.length < catalog.rows.length ? `${formatInteger(rows.length)} of ` : "";
  const summary = createElement("p", { id: "summary", role: "status" },
    createElement("strong", {}, countPrefix, formatCount(catalog.rows.length, "job")), renderStateBadges(rows));
  return {
    title: "Jobs",
    content: [
      renderPageHeader(null, "Overview", summary,
        catalog.workflow && createElement("a", { href: "#/workflow" }, catalog.workflow.heading),
        catalog.leftOut > 0 && renderHint(`${formatCount(catalog.leftOut, "older job")} did not fit on this page.`)),
      renderFilterBar(catalog),
      rows.length > 0 ? renderOverviewSections(catalog, rows, since, until) : renderSection("No job fits", null,
        createElement("button", { id: "clear", onclick: () => setFilters(EMPTY_FILTERS) }, "Clear the filters")),
    ],
  };
}
