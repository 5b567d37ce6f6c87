// Charts allocated and used resources over time. Each job's hours are distributed uniformly over its run time.

import { createCalendarAxis, createChart, createPlotArea, createValueAxis, getMaxLabelCount } from "./chart.js";
import { renderFigure, renderSwatch } from "./chart.js";
import { createElement, createSvgElement } from "./dom.js";
import { HOUR, UNITS, formatDecimal, formatTimestamp, formatPercent, getUtcOffset } from "./format.js";
import { renderHint, renderSection } from "./parts.js";

const USAGE_RESOURCES = [
  { title: "Cores", hoursLabel: "core-hours", unit: UNITS.compact, scaleFactor: 1 },
  { title: "Memory", hoursLabel: "GiB-hours", unit: UNITS.bytes, scaleFactor: 2 ** 30 },
  { title: "GPUs", hoursLabel: "GPU-hours", unit: UNITS.compact, scaleFactor: 1 },
];
const LAYERS = [["used", "used"], ["unused", "held, not used"], ["unmeasured", "held, not measured"]];
const MAX_BAR_COUNT = 48;
const USAGE_HEIGHT = 170;

/** Splits `hours` into used, unused and unmeasured hours. @param {ResourceHours | undefined} hours */
const splitIntoLayers = ([allocated, measured, unused] = [0, 0, 0]) =>
  [measured - unused, unused, Math.max(0, allocated - measured)];

/**
 * Returns the mean value of each layer in `barCount` intervals of `step` seconds from `start`.
 * @param {JobRow[]} rows
 * @param {number} resourceIndex
 * @param {number} start
 * @param {number} step
 * @param {number} barCount
 */
function computeBars(rows, resourceIndex, start, step, barCount) {
  const bars = Array.from({ length: barCount }, () => [0, 0, 0]);
  for (const { startTime, elapsed, hours } of rows) {
    if (startTime === null || !elapsed) continue;
    const layers = splitIntoLayers(hours[resourceIndex]);
    const [from, to] = [(startTime - start) / step, (startTime + elapsed - start) / step];
    for (let barIndex = Math.max(0, Math.floor(from)); barIndex < Math.min(barCount, to); barIndex++) {
      const overlapFraction = Math.min(to, barIndex + 1) - Math.max(from, barIndex);
      layers.forEach((layer, index) => (bars[barIndex][index] += (layer * HOUR * overlapFraction) / elapsed));
    }
  }
  return bars;
}

/** @param {JobRow[]} rows @param {number} resourceIndex @param {[number, number]} span */
function renderUsageChart(rows, resourceIndex, [from, to]) {
  const { title, unit, scaleFactor } = USAGE_RESOURCES[resourceIndex];
  const step = UNITS.time.roundStep(Math.max(1, (to - from) / MAX_BAR_COUNT));
  const start = Math.floor((from + getUtcOffset(from)) / step) * step - getUtcOffset(from);
  const barCount = Math.max(1, Math.ceil((to - start) / step));
  const bars =
    computeBars(rows, resourceIndex, start, step, barCount).map((layers) => layers.map((layer) => layer * scaleFactor));
  const yAxis = createValueAxis(Math.max(...bars.map(([used, unused, unmeasured]) => used + unused + unmeasured)),
    unit);
  const renderPlot = (/** @type {number} */ width) => {
    const plot = createPlotArea(width, USAGE_HEIGHT,
      createCalendarAxis(start, start + barCount * step, getMaxLabelCount(width, 62)), yAxis);
    const barWidth = (plot.right - plot.left) / barCount;
    return [plot.grid, bars.map((layers, index) => {
      let stackedTotal = 0;
      const rectangles = layers.map((layer, layerIndex) => {
        const [bottom, top] = [plot.y(stackedTotal), plot.y((stackedTotal += layer))];
        const geometry = {
          x: plot.left + index * barWidth + 0.5, y: top, width: barWidth * 0.82, height: bottom - top,
        };
        return layer > 0 && createSvgElement("rect", { class: LAYERS[layerIndex][0], ...geometry });
      });
      const tooltipLines = layers.map((layer, layerIndex) => `${unit.format(layer)} ${LAYERS[layerIndex][1]}`);
      return createSvgElement("g", {},
        createSvgElement("title", {}, [formatTimestamp(start + index * step), ...tooltipLines].join("\n")), rectangles);
    })];
  };
  return createChart(`${title} held and used over time`, USAGE_HEIGHT, renderPlot).element;
}

/** @param {JobRow[]} rows @param {number} since @param {number} until */
export function renderUsageSection(rows, since, until) {
  let [from, to] = [Infinity, -Infinity];
  for (const { startTime, elapsed } of rows) {
    if (startTime !== null && elapsed) [from, to] = [Math.min(from, startTime), Math.max(to, startTime + elapsed)];
  }
  [from, to] = [Math.max(from, since), Math.min(to, until)];
  // Only the part of each run within the period counts, as in the charts.
  const fractions = rows.map(({ startTime, elapsed }) => startTime === null || !elapsed ? 1
    : Math.max(0, Math.min(until, startTime + elapsed) - Math.max(since, startTime)) / elapsed);
  const figures = USAGE_RESOURCES.map(({ title, hoursLabel }, resourceIndex) => {
    const [allocated, measured, unused] = [0, 1, 2].map((fieldIndex) => rows.reduce((sum, row, rowIndex) =>
      sum + (row.hours[resourceIndex]?.[fieldIndex] ?? 0) * fractions[rowIndex], 0));
    const unusedText = measured > 0 ? `${formatDecimal(unused)} unused (${formatPercent(unused / measured)})`
      : "use not measured";
    const unmeasuredText = measured > 0 && allocated - measured > allocated * 1e-4
      ? `, ${formatDecimal(allocated - measured)} not measured` : "";
    return allocated > 0 && renderFigure(title,
      createElement("p", { class: "total" }, createElement("strong", {}, formatDecimal(allocated)),
        ` ${hoursLabel} held`),
      createElement("p", { class: "hint" }, unusedText, unmeasuredText),
      from < to && renderUsageChart(rows, resourceIndex, [from, to]));
  });
  const legend = LAYERS.map(([className, label]) => createElement("span", {}, renderSwatch(className, "rect"), label));
  return figures.some(Boolean) && renderSection("Held against used", legend,
    createElement("div", { class: "figures usage" }, figures),
    renderHint("A job's use is spread evenly over its run. For memory, it is the job's peak."));
}
