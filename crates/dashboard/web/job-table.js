// A table of jobs.

import { createElement } from "./dom.js";
import { UNKNOWN, formatBytes, formatDecimal, formatDuration, formatInteger, formatOptional } from "./format.js";
import { formatTimestamp } from "./format.js";
import { BANDS, renderStateBadge, renderTruncated } from "./parts.js";
import { createTable } from "./table.js";

/** @param {string} title @param {number} index @param {string} className @returns {Column<JobRow>} */
function createUtilizationColumn(title, index, className) {
  const renderCell = (/** @type {JobRow} */ row) => {
    const [text, band] = row.utilizations[index];
    if (text === "-") return UNKNOWN;
    const icon = band && createElement("span", { role: "img", "aria-label": BANDS[band].label }, BANDS[band].icon);
    return createElement("span", { class: `share ${band ?? ""}` }, icon, text);
  };
  const getSortKey = (/** @type {JobRow} */ row) => {
    const [text] = row.utilizations[index];
    return text === "-" ? null : text.includes("<") ? 0.5 : Number(text.replace(/\D/g, ""));
  };
  return { title, cell: renderCell, sortKey: getSortKey, className: `number ${className}` };
}

/** @param {string} title @param {number} index @param {string} className @returns {Column<JobRow>} */
function createUnusedColumn(title, index, className) {
  const getUnusedHours = (/** @type {JobRow} */ { hours }) => (hours[index]?.[1] > 0 ? hours[index][2] : null);
  return {
    title, cell: (row) => formatOptional(getUnusedHours(row), formatDecimal), sortKey: getUnusedHours,
    className: `number ${className}`,
  };
}

export function renderBandLegend() {
  const labels = { red: "under 30%", yellow: "to 60%", orange: "to 90%", green: "above", exceeded: "ran out" };
  return /** @type {const} */ (["red", "yellow", "orange", "green", "exceeded"]).map((band) =>
    createElement("span", { class: `share ${band}` }, createElement("span", {}, BANDS[band].icon), labels[band]));
}

/** @param {string} id @param {JobRow[]} rows @param {string} sortColumn */
export function renderJobTable(id, rows, sortColumn = "Started") {
  const hasMultipleValues = (/** @type {"name" | "user"} */ field) => rows.some((row) => row[field] !== rows[0][field]);
  const hasGpus = rows.some((row) => row.gpus || row.hours.length > 2);
  /** @type {(Column<JobRow> | false)[]} */
  const columns = [
    {
      title: "Job", cell: (row) => createElement("a", { href: `#/job/${row.key}` }, renderTruncated(row.id)),
      sortKey: (row) => row.id,
    },
    id !== "tasks" && { title: "Name", cell: (row) => renderTruncated(row.name), sortKey: (row) => row.name },
    hasMultipleValues("user") && {
      title: "User", cell: (row) => renderTruncated(row.user), sortKey: (row) => row.user, className: "wider",
    },
    { title: "State", cell: (row) => renderStateBadge(row.state), sortKey: (row) => row.state },
    {
      title: "Started", cell: (row) => formatOptional(row.startTime, formatTimestamp), sortKey: (row) => row.time,
      className: "wider",
    },
    {
      title: "Time", cell: (row) => formatOptional(row.elapsed, formatDuration), sortKey: (row) => row.elapsed,
      className: "number",
    },
    createUtilizationColumn("Time %", 0, "widest"),
    {
      title: "CPUs", cell: (row) => formatOptional(row.cpus, formatInteger), sortKey: (row) => row.cpus,
      className: "number wider",
    },
    createUtilizationColumn("CPU %", 1, ""),
    {
      title: "Memory", cell: (row) => formatOptional(row.memory, formatBytes), sortKey: (row) => row.memory,
      className: "number wider",
    },
    createUtilizationColumn("Mem %", 2, ""),
    hasGpus &&
      {
        title: "GPUs", cell: (row) => formatOptional(row.gpus || null, formatInteger), sortKey: (row) => row.gpus,
        className: "number wider",
      },
    hasGpus && createUtilizationColumn("GPU %", 3, ""),
    createUnusedColumn("Unused core-h", 0, ""),
    createUnusedColumn("Unused GiB-h", 1, "widest"),
    rows.some((row) => row.hours.length > 2) && createUnusedColumn("Unused GPU-h", 2, "widest"),
    { title: "Finding", cell: (row) => row.finding, sortKey: (row) => row.finding || null, className: "wide soft" },
  ];
  const container = createTable(id, columns, rows, { sortColumn, renderDetail: (row) => row.waitReason });
  container.classList.add("jobs");
  return container;
}
