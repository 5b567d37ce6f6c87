// The study page: conclusion, scaling curves and a table of points.

import { createChart, createLogAxis, createPlotArea, createRangeAxis, createValueAxis } from "./chart.js";
import { formatPath, getMaxLabelCount, renderFigure, renderSwatch } from "./chart.js";
import { createElement, createSvgElement } from "./dom.js";
import { UNITS, UNKNOWN, capitalize, formatCount, formatPercent } from "./format.js";
import { renderCodeBlock, renderFindings, renderHint, renderInlineCode, renderPageHeader } from "./parts.js";
import { renderSection } from "./parts.js";
import { createTable } from "./table.js";

/**
 * @typedef {{ title: string, unit: Unit, kinds: string[], getValue: (point: StudyPoint) => NullableNumber,
 *   getIdeal?: (point: StudyPoint) => number, getPrediction?: (prediction: Prediction) => Estimate | null,
 *   hasTarget?: boolean }} Curve
 */

/** @type {Unit} */
const RATIO_UNIT = { ...UNITS.cores, format: (value) => `${UNITS.cores.format(value)}×` };
/** @type {Curve[]} */
const CURVES = [
  {
    title: "Speedup", unit: RATIO_UNIT, kinds: ["count", "choice"],
    getValue: (point) => point.speedup, getIdeal: (point) => point.speedup / point.efficiency,
  },
  {
    title: "Efficiency", unit: UNITS.fraction, kinds: ["count"], getValue: (point) => point.efficiency,
    getIdeal: () => 1, hasTarget: true,
  },
  {
    title: "Time", unit: UNITS.time, kinds: ["count", "size", "choice"], getValue: (point) => point.seconds,
    getPrediction: ({ seconds, low, high }) => ({ value: seconds, low, high }),
  },
  { title: "Cost", unit: RATIO_UNIT, kinds: ["count"], getValue: (point) => point.cost },
  {
    title: "Peak memory", unit: UNITS.bytes, kinds: ["size"], getValue: (point) => point.mem_bytes,
    getPrediction: (prediction) => prediction.mem_bytes,
  },
];
const CURVE_HEIGHT = 210;
/** Values that span more than this ratio would crowd at the left of a linear axis. */
const MAX_LINEAR_RATIO = 20;
const MAX_IDEAL_RATIO = 3;

/**
 * Returns a linear or logarithmic axis for numeric values, or a categorical axis for kind "choice".
 * @param {Study} study @param {number} width @returns {Axis}
 */
function createStudyAxis({ kind, points, predicted }, width) {
  const lastIndex = points.length - 1;
  if (kind !== "choice") {
    const unit = kind === "size" ? UNITS.compact : UNITS.count;
    const values =
      [...points, ...(predicted ? [predicted] : [])].map(({ value }) => Number(value)).sort((a, b) => a - b);
    const [maxValue, maxLabelCount] = [values[values.length - 1], getMaxLabelCount(width, 40)];
    return values[0] > 0 && maxValue > values[0] * MAX_LINEAR_RATIO ? createLogAxis(values, unit, maxLabelCount)
      : createRangeAxis(0, maxValue * 1.04, unit, maxLabelCount);
  }
  const maxLabelLength = Math.max(2, getMaxLabelCount(width, 7 * points.length));
  const formatTick = (/** @type {number} */ index) => {
    const name = String(points[index].value);
    return name.length > maxLabelLength ? `${name.slice(0, maxLabelLength - 1)}…` : name;
  };
  return { from: -0.5, to: lastIndex + 0.5, ticks: points.map((_, index) => index), format: formatTick };
}

/** @param {PlotArea} plot @param {number} value @param {Estimate} estimate */
function renderPrediction(plot, value, { value: expected, low, high }) {
  const [x, top, bottom] = [plot.x(value), plot.y(high), plot.y(low)];
  return [
    createSvgElement("path", { class: "interval", d: `M${x - 5} ${top}h10m-5 0V${bottom}m-5 0h10` }),
    createSvgElement("circle", { class: "predicted", cx: x, cy: plot.y(expected), r: 4 }),
  ];
}

/** @param {PlotArea} plot @param {number} target */
const renderTarget = (plot, target) => [
  createSvgElement("line", { class: "target", x1: plot.left, x2: plot.right, y1: plot.y(target), y2: plot.y(target) }),
  createSvgElement("text", { class: "limit", x: plot.right, y: plot.y(target) - 5 }, `target ${formatPercent(target)}`),
];

/** @param {Study} study @param {Curve} curve */
function renderCurve(study, { title, unit, getValue, getIdeal, getPrediction, hasTarget }) {
  const estimate = study.predicted && getPrediction?.(study.predicted);
  const isCategorical = study.kind === "choice";
  const dataPoints = study.points.flatMap((point, index) => {
    const y = getValue(point);
    return y === null ? [] : [{ point, x: isCategorical ? index : Number(point.value), y }];
  });
  const getIdealValue = isCategorical ? undefined : getIdeal;
  const maxMeasured = Math.max(...dataPoints.map(({ y }) => y));
  // Far above the measurements, the ideal would flatten them.
  const idealPoints = dataPoints.flatMap(({ point, x }) => (getIdealValue ? [{ x, y: getIdealValue(point) }] : []))
    .filter(({ y }) => y <= maxMeasured * MAX_IDEAL_RATIO);
  const maxValue = Math.max(maxMeasured, estimate?.high ?? 0, ...idealPoints.map(({ y }) => y));
  const renderPlot = (/** @type {number} */ width) => {
    const plot = createPlotArea(width, CURVE_HEIGHT, createStudyAxis(study, width), createValueAxis(maxValue, unit));
    const halfBarWidth = Math.min(36, (plot.x(1) - plot.x(0)) * 0.35);
    const shapes = dataPoints.map(({ point, x, y }) => {
      const tooltip = createSvgElement("title", {}, `${point.value}: ${unit.format(y)}`);
      const bar = {
        x: plot.x(x) - halfBarWidth, y: plot.y(y), width: 2 * halfBarWidth, height: plot.bottom - plot.y(y),
      };
      return [
        isCategorical ? createSvgElement("rect", { class: "used", ...bar }, tooltip)
          : createSvgElement("circle", { class: "used", cx: plot.x(x), cy: plot.y(y), r: 4 }, tooltip),
        point.value === study.recommended &&
          createSvgElement("text", { class: "star", x: plot.x(x), y: plot.y(y) - 7 }, "★"),
      ];
    });
    return [
      plot.grid,
      idealPoints.length > 0 && createSvgElement("path",
        { class: "limit", d: formatPath(idealPoints.map(({ x, y }) => [plot.x(x), plot.y(y)])) }),
      !isCategorical && createSvgElement("path",
        { class: "line s0", d: formatPath(dataPoints.map(({ x, y }) => [plot.x(x), plot.y(y)])) }),
      hasTarget && renderTarget(plot, study.target),
      estimate && renderPrediction(plot, Number(study.predicted?.value), estimate),
      shapes,
    ];
  };
  const axisLabel = `by ${study.axisName}`;
  return dataPoints.length > 0 &&
    renderFigure([title, createElement("span", {}, axisLabel)],
      createChart(`${title} ${axisLabel}`, CURVE_HEIGHT, renderPlot).element);
}

/** @param {Study} study */
function renderPointTable({ axisName, points, recommended, titles, cells }) {
  const renderLabel = (/** @type {number} */ index) => {
    const { value } = points[index];
    return value === recommended ? createElement("strong", { class: "lower" }, `${value} ★`) : String(value);
  };
  const figureColumns = titles.map((title, column) => cells.some((row) => row[column] !== null) &&
    {
      title: capitalize(title), cell: (/** @type {number} */ row) => cells[row][column] ?? UNKNOWN, className: "number",
    });
  const columns = [{ title: capitalize(axisName), cell: renderLabel, className: "labelled" }, ...figureColumns];
  return createTable("points", columns, points.map((_, index) => index));
}

/** @param {Study} study @returns {Page} */
export function renderStudyPage(study) {
  const curves = CURVES.filter(({ kinds }) => kinds.includes(study.kind)).map((curve) => renderCurve(study, curve));
  const legend = [
    study.kind === "count" && [
      createElement("span", {}, renderSwatch("line s0", "line"), "measured"),
      createElement("span", {}, renderSwatch("limit", "line"), "ideal"),
    ],
    study.predicted && createElement("span", {}, renderSwatch("interval", "line"), "predicted, with its 90% interval"),
    study.recommended !== null && createElement("span", {}, "★ recommended"),
  ];
  const trialCountText = formatCount(study.points.reduce((sum, point) => sum + point.runs, 0), "trial");
  return {
    title: study.name,
    content: [
      renderPageHeader(null, [
        createElement("bdi", {}, study.name), createElement("small", {}, ` ${trialCountText}, by ${study.axisName}`),
      ], null),
      renderSection("Conclusion", null,
        study.conclusion.map((paragraph, index) =>
          createElement("p", { class: index === 0 && "lead" }, renderInlineCode(paragraph))),
        study.directives.length > 0 && renderCodeBlock(study.directives),
        renderFindings(study.findings)),
      renderSection("Curves", legend, createElement("div", { class: "figures curves" }, curves)),
      renderSection("Points", null, renderPointTable(study),
        renderHint("Memory is the largest of a point's trials, and the other figures are medians." +
          (study.kind === "size" ? "" : " Ratios are relative to the first point."))),
    ],
  };
}
