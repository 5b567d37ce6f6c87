// Axes, grids, legends, and an SVG chart that renders at its pixel width so that text is not scaled.

import { createElement, setChildren, createSvgElement } from "./dom.js";
import { DAY, UNITS, formatTimestamp, getUtcOffset } from "./format.js";

const MARGIN = { left: 66, right: 14, top: 16, bottom: 22 };
const MONTH = 30.44 * DAY;

/** @param {number} from @param {number} to @param {number} step */
function listMultiples(from, to, step) {
  const firstMultiplier = Math.ceil(from / step - 1e-9);
  const count = Math.floor(to / step + 1e-9) - firstMultiplier + 1;
  return Array.from({ length: count > 0 && count < 100 ? count : 0 },
    (_, index) => (firstMultiplier + index) * step + 0);
}

/** @param {number} from @param {number} to @param {Unit} unit @param {number} maxStepCount @returns {Axis} */
export function createRangeAxis(from, to, unit, maxStepCount) {
  return {
    from, to, ticks: listMultiples(from, to, unit.roundStep((to - from) / Math.max(1, maxStepCount))),
    format: unit.format,
  };
}

/**
 * Returns an axis from 0 to `maxValue` plus 4% headroom.
 * @param {number} maxValue @param {Unit} unit @returns {Axis}
 */
export function createValueAxis(maxValue, unit) {
  const upperBound = maxValue > 0 ? maxValue : 1;
  return {
    from: 0, to: upperBound * 1.04, ticks: listMultiples(0, upperBound * 1.04, unit.roundStep(upperBound / 4)),
    format: unit.format,
  };
}

/** @param {number} from @param {number} to @param {number} monthStep months between ticks */
function listMonthStarts(from, to, monthStep) {
  const firstDate = new Date(from * 1000);
  const getMonthStart = (/** @type {number} */ monthOffset) =>
    new Date(firstDate.getFullYear(), firstDate.getMonth() + 1 + monthOffset).getTime() / 1000;
  return listMultiples(0, (to - from) / MONTH, monthStep).map(getMonthStart).filter((time) => time <= to);
}

/** @param {number} from @param {number} to @param {number} maxLabelCount @returns {Axis} */
export function createCalendarAxis(from, to, maxLabelCount) {
  const step = Math.max(60, UNITS.time.roundStep((to - from) / Math.max(1, maxLabelCount)));
  const isMonthly = step >= 50 * DAY;
  const ticks = isMonthly ? listMonthStarts(from, to, Math.ceil((to - from) / Math.max(1, maxLabelCount) / MONTH))
    : listMultiples(from + getUtcOffset(from), to + getUtcOffset(to), step).map((tick) => tick - getUtcOffset(tick));
  /** @type {Intl.DateTimeFormatOptions} */
  const dateFormat = isMonthly ? { month: "short", year: "numeric" } : { day: "numeric", month: "short" };
  const formatTick = (/** @type {number} */ time) => step >= DAY || formatTimestamp(time).endsWith("00:00")
    ? new Date(time * 1000).toLocaleDateString("en-GB", dateFormat) : formatTimestamp(time).slice(11);
  return { from, to, ticks, format: formatTick };
}

/**
 * Returns a base-2 logarithmic axis around `ticks`, which are positive and ascending. Labels are thinned to fit.
 * @param {number[]} ticks @param {Unit} unit @param {number} maxLabelCount @returns {Axis}
 */
export function createLogAxis(ticks, unit, maxLabelCount) {
  const [from, to] = [ticks[0] / 1.3, ticks[ticks.length - 1] * 1.3];
  const minRatio = (to / from) ** (1 / Math.max(1, maxLabelCount));
  let lastTick = 0;
  const spacedTicks = ticks.filter((tick) => tick >= lastTick * minRatio && (lastTick = tick));
  return { from, to, ticks: spacedTicks, format: unit.format, transform: Math.log2 };
}

/**
 * Returns how many labels of `labelWidth` pixels fit on the x axis.
 * @param {number} width @param {number} labelWidth
 */
export const getMaxLabelCount = (width, labelWidth) => Math.floor((width - MARGIN.left - MARGIN.right) / labelWidth);

/** @param {number} width @param {number} height @param {Axis} xAxis @param {Axis} yAxis @returns {PlotArea} */
export function createPlotArea(width, height, xAxis, yAxis) {
  const [left, right, top, bottom] = [MARGIN.left, width - MARGIN.right, MARGIN.top, height - MARGIN.bottom];
  const { transform = Number } = xAxis;
  const xRange = transform(xAxis.to) - transform(xAxis.from) || 1;
  const scaleX = (/** @type {number} */ value) =>
    left + ((transform(value) - transform(xAxis.from)) / xRange) * (right - left);
  const scaleY = (/** @type {number} */ value) =>
    bottom - ((value - yAxis.from) / (yAxis.to - yAxis.from)) * (bottom - top);
  const invertX = (/** @type {number} */ pixel) =>
    xAxis.from + xRange * Math.min(1, Math.max(0, (pixel - left) / (right - left)));
  const yTickElements = yAxis.ticks.flatMap((tick) => [
    createSvgElement("line",
      { class: tick === 0 ? "axis" : "grid", x1: left, x2: right, y1: scaleY(tick), y2: scaleY(tick) }),
    createSvgElement("text", { x: left - 8, y: scaleY(tick) + 4, "text-anchor": "end" },
      tick === 0 ? "0" : yAxis.format(tick)),
  ]);
  const xTickElements = xAxis.ticks.flatMap((tick) => {
    const label = xAxis.format(tick);
    const labelX = Math.min(scaleX(tick), width - 3.4 * label.length);
    return [
      createSvgElement("line", { class: "axis", x1: scaleX(tick), x2: scaleX(tick), y1: bottom, y2: bottom + 4 }),
      createSvgElement("text", { x: labelX, y: bottom + 17, "text-anchor": "middle" }, label),
    ];
  });
  return { x: scaleX, y: scaleY, invertX, left, right, top, bottom, grid: [...yTickElements, ...xTickElements] };
}

/** @param {[number, number][]} pixels */
export const formatPath = (pixels) => `M${pixels.map(([x, y]) => `${x.toFixed(1)} ${y.toFixed(1)}`).join("L")}`;

/** Renders a legend swatch for a line or fill style. @param {string} className @param {"line" | "rect"} shape */
export function renderSwatch(className, shape) {
  const geometry = shape === "line" ? { x1: 0, x2: 18, y1: 6, y2: 6 } : { x: 3, y: 0.5, width: 12, height: 11, rx: 2 };
  return createSvgElement("svg", { class: "swatch", width: 18, height: 12, "aria-hidden": "true" },
    createSvgElement(shape, { class: className, ...geometry }));
}

/**
 * @param {string} description the ARIA label @param {number} height
 * @param {(width: number) => ChildContent} renderContent @param {Attributes} attributes
 */
export function createChart(description, height, renderContent, attributes = {}) {
  const svgElement = createSvgElement("svg", { height, role: "img", "aria-label": description });
  const element = createElement("div", { class: "chart", ...attributes }, svgElement);
  const redraw = () => element.clientWidth > 0 && setChildren(svgElement, renderContent(element.clientWidth));
  const observer = new ResizeObserver(() => (element.isConnected ? redraw() : observer.disconnect()));
  observer.observe(element);
  return { element, redraw };
}

/** @param {ChildContent} title @param {ChildContent[]} content */
export const renderFigure = (title, ...content) =>
  createElement("figure", {}, createElement("figcaption", {}, title), content);
