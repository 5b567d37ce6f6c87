// Time series graphs of a recording.

import { createValueAxis, formatPath, renderFigure, renderSwatch } from "./chart.js";
import { createElement, setChildren, createSvgElement } from "./dom.js";
import { UNITS, UNKNOWN, formatElapsed } from "./format.js";
import { createTimelineChart } from "./timeline.js";

/** @typedef {import("./timeline.js").Timeline} Timeline */

const GRAPH_HEIGHT = 168;

/**
 * Returns the buckets of `track` that overlap `range`, clipped to its bounds.
 * @param {Track} track @param {[number, number]} range @returns {Bucket[]}
 */
function clipBuckets(track, [from, to]) {
  const overlapping = track.points.filter((bucket) => bucket[1] > from && bucket[0] < to);
  return overlapping.map(([start, end, ...values]) => [Math.max(start, from), Math.min(end, to), ...values]);
}

/** @param {Bucket[]} buckets */
const getPeak = (buckets) => buckets.reduce((peak, bucket) => Math.max(peak, bucket[4]), 0);

/**
 * Formats the time-weighted mean, the max and the last value of `buckets`.
 * @param {Bucket[]} buckets @param {Unit} unit
 */
function formatStatistics(buckets, unit) {
  const lastBucket = buckets.at(-1);
  if (!lastBucket) return [UNKNOWN, UNKNOWN, UNKNOWN];
  const totalSeconds = buckets.reduce((sum, [from, to]) => sum + to - from, 0);
  const weightedSum = buckets.reduce((sum, [from, to, , mean]) => sum + (to - from) * mean, 0);
  const weightedMean = totalSeconds > 0 ? weightedSum / totalSeconds : lastBucket[3];
  return [weightedMean, getPeak(buckets), lastBucket[3]].map(unit.format);
}

/**
 * Renders the mean of `buckets` as a line over a min-to-max band.
 * @param {Bucket[]} buckets @param {PlotArea} plot @param {number} seriesIndex
 */
function renderSeries(buckets, plot, seriesIndex) {
  /** @type {Bucket[][]} */
  const segments = [];
  buckets.forEach((bucket, index) => {
    if (bucket[0] !== buckets[index - 1]?.[1]) segments.push([]);
    segments.at(-1)?.push(bucket);
  });
  /** @type {(segment: Bucket[], fieldIndex: number) => [number, number][]} */
  const getStepPoints = (segment, fieldIndex) => segment.flatMap((bucket) => [0, 1].map((edgeIndex) =>
    /** @type {[number, number]} */ ([plot.x(bucket[edgeIndex]), plot.y(bucket[fieldIndex])])));
  const formatSegmentPaths = (/** @type {(segment: Bucket[]) => [number, number][]} */ getOutline) =>
    segments.map((segment) => formatPath(getOutline(segment))).join("");
  /** @type {(segment: Bucket[]) => [number, number][]} */
  const getAreaOutline = (segment) => [
    [plot.x(segment[0][0]), plot.bottom],
    ...getStepPoints(segment, 3),
    [plot.x(segment[segment.length - 1][1]), plot.bottom],
  ];
  return [
    seriesIndex === 0 && createSvgElement("path", { class: "under s0", d: formatSegmentPaths(getAreaOutline) }),
    createSvgElement("path", {
      class: `spread s${seriesIndex}`,
      d: formatSegmentPaths((segment) => [...getStepPoints(segment, 4), ...getStepPoints(segment, 2).reverse()]),
    }),
    createSvgElement("path",
      { class: `line s${seriesIndex}`, d: formatSegmentPaths((segment) => getStepPoints(segment, 3)) }),
  ];
}

/** @param {Track[]} tracks @param {Unit} unit @param {Timeline} timeline */
function renderStatisticsTable(tracks, unit, timeline) {
  const element = createElement("table", { class: "readings" });
  const renderRows = () => {
    const { cursor, zoom } = timeline;
    const rows = tracks.map((track, seriesIndex) => {
      const statistics = zoom ? formatStatistics(clipBuckets(track, zoom), unit) : track.figures;
      const cursorBucket = cursor !== null && track.points.find(([from, to]) => from <= cursor && cursor <= to + 1e-3);
      return createElement("tr", {},
        createElement("th", { scope: "row" }, renderSwatch(`line s${seriesIndex}`, "line"),
          track.label.replace(/^GPU (\d+ )?/, "")),
        createElement("td", { class: "here" }, cursorBucket && unit.format(cursorBucket[3])),
        statistics.map((text) => createElement("td", {}, text)));
    });
    const titles = [cursor === null ? "" : `at ${formatElapsed(cursor)}`, "Mean", "Max", "Last"];
    const head = createElement("tr", {}, createElement("td"),
      titles.map((title) => createElement("th", { scope: "col" }, title)));
    setChildren(element, createElement("thead", {}, head), createElement("tbody", {}, rows));
  };
  timeline.cursorListeners.push(renderRows);
  renderRows();
  return element;
}

/**
 * @param {string} title @param {string} subtitle @param {Unit} unit @param {Track[]} tracks @param {Timeline} timeline
 */
export function renderGraph(title, subtitle, unit, tracks, timeline) {
  const { limit } = tracks[0];
  const listVisibleSeries = () => tracks.map((track) => clipBuckets(track, timeline.visibleRange));
  const getMaxValue = () => Math.max(...listVisibleSeries().map(getPeak), timeline.isScaledToLimit ? (limit ?? 0) : 0);
  const renderShapes = (/** @type {PlotArea} */ plot) => [
    listVisibleSeries().map((buckets, seriesIndex) => renderSeries(buckets, plot, seriesIndex)),
    limit && limit <= getMaxValue() && unit !== UNITS.fraction ? [
      createSvgElement("line", { class: "limit", x1: plot.left, x2: plot.right, y1: plot.y(limit), y2: plot.y(limit) }),
      createSvgElement("text", { class: "limit", x: plot.right, y: plot.y(limit) - 5 }, `limit ${unit.format(limit)}`),
    ] : null,
  ];
  return renderFigure([title, subtitle && createElement("span", {}, subtitle)],
    createTimelineChart(title, GRAPH_HEIGHT, timeline, () => createValueAxis(getMaxValue(), unit), renderShapes),
    renderStatisticsTable(tracks, unit, timeline));
}
