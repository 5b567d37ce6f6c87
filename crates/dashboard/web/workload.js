// The workload page: one user's runs of a like name over time, and their need against the size of their input.

import { renderFindingsAndAdvice } from "./advice.js";
import { createCalendarAxis, createChart, createPlotArea, createRangeAxis, createValueAxis } from "./chart.js";
import { getMaxLabelCount, renderFigure, renderSwatch } from "./chart.js";
import { loadDetail } from "./data.js";
import { createElement, createSvgElement } from "./dom.js";
import { HOUR, UNITS, formatCount } from "./format.js";
import { renderBandLegend, renderJobTable } from "./job-table.js";
import { renderOverviewLink, renderPageHeader, renderSection, renderStateBadges } from "./parts.js";

/**
 * `ratingIndex` is the resource's index in a row's utilizations.
 * @typedef {{ title: string, unit: Unit, used: "peakMemory" | "elapsed", limit: "memory" | "timeLimit",
 *   ratingIndex: number }} ScatterPanel
 */

/** @type {ScatterPanel[]} */
const SCATTER_PANELS = [
  { title: "Peak memory", unit: UNITS.bytes, used: "peakMemory", limit: "memory", ratingIndex: 2 },
  { title: "Time", unit: UNITS.time, used: "elapsed", limit: "timeLimit", ratingIndex: 0 },
];
const SCATTER_HEIGHT = 200;
/** Path commands that draw a mark around the current point. */
const MARK_PATHS = { asked: "m-4 0h8", dot: "h0", cross: "m-4 -4l8 8m0 -8l-8 8" };

/** @param {JobRow[]} rows @param {ScatterPanel} panel @param {"time" | "inputSize"} xField */
function renderScatter(rows, { title, unit, used, limit, ratingIndex }, xField) {
  const points = rows.flatMap((row) => {
    const [x, y] = [row[xField], row[used]];
    return x === null || y === null || row.state === "pending" ? [] : [{ x, y, row }];
  });
  const [minX, maxX] = [Math.min, Math.max].map((select) => points.reduce((a, { x }) => select(a, x), points[0]?.x));
  // Requests would flatten the relation to the input's size.
  const getLimit = (/** @type {JobRow} */ row) => (xField === "time" ? row[limit] : null);
  const maxY = points.reduce((max, { y, row }) => Math.max(max, y, getLimit(row) ?? 0), 0);
  const renderPlot = (/** @type {number} */ width) => {
    const [labelCount, margin] = [getMaxLabelCount(width, 70), (maxX - minX) * 0.03 || HOUR];
    const xAxis = xField === "time" ? createCalendarAxis(minX - margin, maxX + margin, labelCount)
      : createRangeAxis(0, maxX * 1.04 || 1, UNITS.bytes, labelCount);
    const plot = createPlotArea(width, SCATTER_HEIGHT, xAxis, createValueAxis(maxY, unit));
    // One path for each kind of mark, since there may be thousands.
    const paths = { asked: "", dot: "", cross: "" };
    /** @type {(kind: keyof typeof paths, x: number, y: number) => string} */
    const addMark = (kind, x, y) =>
      (paths[kind] += `M${plot.x(x).toFixed(1)} ${plot.y(y).toFixed(1)}${MARK_PATHS[kind]}`);
    for (const { x, y, row } of points) {
      const requested = getLimit(row);
      if (requested !== null) addMark("asked", x, requested);
      addMark(row.utilizations[ratingIndex][1] === "exceeded" ? "cross" : "dot", x, y);
    }
    return [plot.grid, Object.entries(paths).map(([kind, d]) => d && createSvgElement("path", { class: kind, d }))];
  };
  const axisLabel = xField === "time" ? "over time" : "by input size";
  return points.length > (xField === "time" ? 0 : 1) && renderFigure([title, createElement("span", {}, axisLabel)],
    createChart(`${title} ${axisLabel}`, SCATTER_HEIGHT, renderPlot).element);
}

/** @param {JobCatalog} catalog @param {Workload} workload @returns {Promise<Page>} */
export async function renderWorkloadPage(catalog, { detailIndex, name, user, jobs }) {
  /** @type {WorkloadDetail} */
  const { issues, job, next } = await loadDetail(catalog, detailIndex);
  const figures = /** @type {const} */ (["time", "inputSize"]).flatMap((xField) =>
    SCATTER_PANELS.map((panel) => renderScatter(jobs, panel, xField)));
  const legend = [
    createElement("span", {}, renderSwatch("asked", "line"), "asked"),
    createElement("span", { class: "share dots" }, createElement("span", {}, "●"), "used"),
    createElement("span", { class: "share exceeded" }, createElement("span", {}, "✕"), "ran out"),
  ];
  const title = [
    createElement("bdi", {}, name || "(no name)"),
    createElement("small", {}, ` ${formatCount(jobs.length, "job")}${user && ` of ${user}`}`),
  ];
  /** @type {Finding[]} */
  const findings = issues.map((message) => ({ rule: "", severity: "note", message }));
  return {
    title: `Workload ${name}`,
    content: [
      renderPageHeader(renderOverviewLink(), title, renderStateBadges(jobs)),
      figures.some(Boolean) &&
        renderSection("Runs", legend, createElement("div", { class: "figures curves" }, figures)),
      renderFindingsAndAdvice(findings, next && { ...next, basis: `${next.basis}, for the request of job ${job}` },
        catalog.workflow && createElement("a", { href: "#/workflow" }, "See the workflow's steps.")),
      renderSection("Jobs", renderBandLegend(), renderJobTable("runs", jobs)),
    ],
  };
}
