// The array page: histograms of task usage, and one recommended request for all tasks.

import { renderFindingsAndAdvice, renderRequestChange } from "./advice.js";
import { createChart, createPlotArea, createRangeAxis, createValueAxis, getMaxLabelCount } from "./chart.js";
import { renderFigure } from "./chart.js";
import { isUnfinished, loadDetail } from "./data.js";
import { createElement, createSvgElement } from "./dom.js";
import { UNITS, formatCount } from "./format.js";
import { renderBandLegend, renderJobTable } from "./job-table.js";
import { renderDefinitionList, renderHint, renderOverviewLink } from "./parts.js";
import { renderPageHeader, renderSection, renderStateBadges } from "./parts.js";

const HISTOGRAM_PANELS = {
  time: { title: "Time", unit: UNITS.time },
  cpu: { title: "Busy cores", unit: UNITS.cores },
  memory: { title: "Peak memory", unit: UNITS.bytes },
  gpu: { title: "GPU busy", unit: UNITS.fraction },
};
const HISTOGRAM_HEIGHT = 160;
const MAX_OUTLIER_COUNT = 20;

/** @param {Distribution} distribution */
function renderHistogram({ resource, histogram: bins, median, max, count, figures: quantiles }) {
  const { title, unit } = HISTOGRAM_PANELS[resource];
  const renderPlot = (/** @type {number} */ width) => {
    const xAxis = createRangeAxis(0, max || 1, unit, getMaxLabelCount(width, 72));
    const plot = createPlotArea(width, HISTOGRAM_HEIGHT, xAxis, createValueAxis(Math.max(...bins), UNITS.count));
    const binWidth = (plot.right - plot.left) / bins.length;
    const bars = bins.map((taskCount, binIndex) => {
      const [from, to] = [binIndex, binIndex + 1].map((edge) => unit.format((max * edge) / bins.length));
      const geometry = {
        x: plot.left + binIndex * binWidth + 1, y: plot.y(taskCount), width: binWidth - 2,
        height: plot.bottom - plot.y(taskCount),
      };
      return createSvgElement("rect", { class: "used", ...geometry },
        createSvgElement("title", {}, `${formatCount(taskCount, "task")}, ${from} to ${to}`));
    });
    const x = plot.x(median);
    return [
      plot.grid,
      bars,
      createSvgElement("line", { class: "cursor", x1: x, x2: x, y1: plot.top - 2, y2: plot.bottom }),
      createSvgElement("text", { x: Math.min(x, width - 24), y: plot.top - 6, "text-anchor": "middle" }, "median"),
    ];
  };
  const labels = ["Least", "Median", "9 in 10", "Most", "Given"];
  return renderFigure([title, createElement("span", {}, formatCount(count, "task"))],
    createChart(`Tasks by ${title.toLowerCase()}`, HISTOGRAM_HEIGHT, renderPlot).element,
    renderDefinitionList("quantiles", labels.map((label, index) => [label, quantiles[index]])));
}

/** @param {JobCatalog} catalog @param {JobArray} array @returns {Promise<Page>} */
export async function renderArrayPage(catalog, array) {
  /** @type {ArrayDetail} */
  const detail = await loadDetail(catalog, array.detailIndex);
  const { name } = array.tasks[0];
  const sharedFindings = detail.shared.map(({ tasks: taskCount, example, finding }) => {
    const taskLabel = taskCount === 1 ? `Task ${example}` : `${formatCount(taskCount, "task")}, such as ${example}`;
    return { ...finding, message: `${taskLabel}: ${finding.message}` };
  });
  // The attempts of a requeued task share its ID.
  const outlierTasks = detail.outliers.slice(0, MAX_OUTLIER_COUNT).flatMap(({ id, resource, value }) =>
    array.tasks.find((task) =>
      task.id === id && (resource === "time" ? task.elapsed : task.peakMemory) === value) ?? []);
  const outliers = [...new Set(outlierTasks)];
  const emptyText = array.tasks.every(isUnfinished) ? "No task has ended yet."
    : "No task has completed, and one that stopped early does not show what the work needs.";
  const title = [
    createElement("bdi", {}, name || "Array"), createElement("small", {}, ` ${name && "array "}${array.id}`),
  ];
  return {
    title: `Array ${array.id}`,
    content: [
      renderPageHeader(renderOverviewLink(), title, renderStateBadges(array.tasks),
        detail.hidden > 0 &&
          renderHint(`The figures also cover ${formatCount(detail.hidden, "task")} not listed here.`)),
      renderSection("What each task used", renderDefinitionList("request", detail.request),
        createElement("div", { class: "figures" }, detail.distributions.map(renderHistogram)),
        detail.distributions.length === 0 && renderHint(emptyText),
        outliers.length > 0 && createElement("p", { class: "badges" }, "Far above the rest:",
          outliers.map((task) => createElement("a", { href: `#/job/${task.key}` }, task.id)))),
      renderFindingsAndAdvice([...detail.findings, ...sharedFindings], detail.next, null),
      detail.split && renderSection("Without the outliers", `from ${detail.split.basis}`,
        renderRequestChange("split", detail.split),
        renderHint(`Submit the outliers (${detail.split.outliers}) apart, with the array's request.`)),
      renderSection("Tasks", renderBandLegend(), renderJobTable("tasks", array.tasks, "Time")),
    ],
  };
}
