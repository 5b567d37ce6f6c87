// The time range and cursor that a recording's graphs share, and the controls that change them.

import { createChart, createPlotArea, createRangeAxis, getMaxLabelCount } from "./chart.js";
import { createElement, createSvgElement, setChildren } from "./dom.js";
import { UNITS, formatElapsed } from "./format.js";
import { getParameter, setParameters, storeParameters } from "./route.js";

const MIN_RANGE_SECONDS = 0.5;
const MIN_DRAG_PIXELS = 6;

/** The visible time range and cursor position shared by all graphs of a node. */
export class Timeline {
  /** @param {number} duration @param {NullableNumber} cursor */
  constructor(duration, cursor) {
    this.duration = Math.max(duration, MIN_RANGE_SECONDS);
    const [from, to] = getParameter("zoom").split("-").map(Number);
    /** @type {[number, number] | null} */
    this.zoom = from < to && from < this.duration ? [from, to] : null;
    this.isScaledToLimit = getParameter("scale") !== "data";
    this.cursor = cursor;
    /** The time at which the current drag selection starts. @type {NullableNumber} */
    this.dragStart = null;
    /** @type {(() => unknown)[]} */
    this.zoomListeners = [];
    /** @type {(() => unknown)[]} */
    this.cursorListeners = [];
  }

  /** @returns {[number, number]} */
  get visibleRange() {
    return this.zoom ?? [0, this.duration];
  }

  /** @param {number} from @param {number} to */
  setRange(from, to) {
    const length = Math.max(to - from, MIN_RANGE_SECONDS);
    const start = Math.max(0, Math.min((from + to - length) / 2, this.duration - length));
    this.zoom = length >= this.duration * 0.999 ? null : [start, start + length];
    storeParameters({ zoom: this.zoom?.map((time) => Number(time.toFixed(2))).join("-") ?? "" });
    if (this.cursor !== null && (this.cursor < this.visibleRange[0] || this.cursor > this.visibleRange[1])) {
      this.cursor = null;
    }
    for (const redraw of [...this.zoomListeners, ...this.cursorListeners]) redraw();
  }

  /**
   * Scales the visible range by `factor` around the cursor, or the midpoint if there is no cursor.
   * @param {number} factor
   */
  zoomBy(factor) {
    const [from, to] = this.visibleRange;
    const center = this.cursor ?? (from + to) / 2;
    this.setRange(center - (center - from) * factor, center + (to - center) * factor);
  }

  /** @param {number} fraction of the visible range */
  panBy(fraction) {
    const [from, to] = this.visibleRange;
    this.setRange(from + (to - from) * fraction, to + (to - from) * fraction);
  }

  /** @param {NullableNumber} time */
  setCursor(time) {
    this.cursor = time;
    for (const redraw of this.cursorListeners) redraw();
  }

  /** Moves the cursor, and pans if it would leave the visible range. @param {number} fraction of the visible range */
  moveCursor(fraction) {
    const [from, to] = this.visibleRange;
    const time = (this.cursor ?? (from + to) / 2) + (to - from) * fraction;
    if (time < from || time > to) this.panBy(fraction);
    this.setCursor(Math.min(this.visibleRange[1], Math.max(this.visibleRange[0], time)));
  }
}

/** @param {Timeline} timeline @param {(event: PointerEvent) => NullableNumber} getEventTime @returns {Attributes} */
function createInputHandlers(timeline, getEventTime) {
  let pointerDownX = 0;
  /** @type {Record<string, () => void>} */
  const keyHandlers = {
    ArrowLeft: () => timeline.moveCursor(-0.02),
    ArrowRight: () => timeline.moveCursor(0.02),
    "+": () => timeline.zoomBy(0.5),
    "=": () => timeline.zoomBy(0.5),
    "-": () => timeline.zoomBy(2),
    Escape: () => timeline.setRange(0, timeline.duration),
  };
  const clearCursor = () => {
    timeline.dragStart = null;
    timeline.setCursor(null);
  };
  return {
    tabindex: 0,
    onpointerdown: (event) => {
      if (event.button !== 0) return;
      event.currentTarget.setPointerCapture(event.pointerId);
      [pointerDownX, timeline.dragStart] = [event.clientX, getEventTime(event)];
      timeline.setCursor(timeline.dragStart);
    },
    onpointermove: (event) => timeline.setCursor(getEventTime(event)),
    onpointerup: (event) => {
      const [from, to] = [timeline.dragStart, getEventTime(event)];
      timeline.dragStart = null;
      const isClick = Math.abs(event.clientX - pointerDownX) < MIN_DRAG_PIXELS;
      if (from === null || to === null || isClick) timeline.setCursor(to);
      else timeline.setRange(Math.min(from, to), Math.max(from, to));
    },
    onpointercancel: clearCursor,
    onpointerleave: (event) => event.pointerType === "mouse" && clearCursor(),
    onblur: () => timeline.dragStart === null && clearCursor(),
    ondblclick: keyHandlers.Escape,
    onkeydown: (event) => {
      if (!keyHandlers[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      keyHandlers[event.key]();
    },
  };
}

/**
 * Returns a chart of `height` pixels whose x axis, cursor and input are those of `timeline`.
 * @param {string} title @param {number} height @param {Timeline} timeline @param {() => Axis} createYAxis
 * @param {(plot: PlotArea) => ChildContent} renderShapes
 */
export function createTimelineChart(title, height, timeline, createYAxis, renderShapes) {
  const overlay = createSvgElement("g");
  /** @type {PlotArea | undefined} */
  let plot;
  const renderCursor = () => {
    const { cursor, dragStart } = timeline;
    if (!plot || cursor === null) return setChildren(overlay);
    const [x, from] = [plot.x(cursor), plot.x(dragStart ?? cursor)];
    const selectionRect = {
      x: Math.min(x, from), y: plot.top, width: Math.abs(x - from), height: plot.bottom - plot.top,
    };
    return setChildren(overlay, createSvgElement("rect", { class: "dragged", ...selectionRect }),
      createSvgElement("line", { class: "cursor", x1: x, x2: x, y1: plot.top, y2: plot.bottom }));
  };
  const renderPlot = (/** @type {number} */ width) => {
    const xAxis = createRangeAxis(...timeline.visibleRange, UNITS.elapsed, getMaxLabelCount(width, 64));
    plot = createPlotArea(width, height, xAxis, createYAxis());
    return [plot.grid, renderShapes(plot), renderCursor()];
  };
  const getEventTime = (/** @type {PointerEvent} */ event) =>
    plot?.invertX(event.clientX - chart.element.getBoundingClientRect().left) ?? null;
  const id = `graph-${title.toLowerCase().replace(/\W+/g, "-")}`;
  const chart = createChart(`${title} over time`, height, renderPlot,
    { id, ...createInputHandlers(timeline, getEventTime) });
  timeline.zoomListeners.push(chart.redraw);
  timeline.cursorListeners.push(renderCursor);
  return chart.element;
}

/** @param {Timeline} timeline */
export function renderZoomControls(timeline) {
  /** @type {(id: string, icon: string, label: string, onClick: () => void) => ChildContent} */
  const renderButton = (id, icon, label, onClick) =>
    createElement("button", { id, title: label, "aria-label": label, onclick: onClick }, icon);
  const rangeLabel = createElement("output", { id: "span" });
  const updateRangeLabel = () => (rangeLabel.textContent = timeline.visibleRange.map(formatElapsed).join(" to "));
  timeline.zoomListeners.push(updateRangeLabel);
  updateRangeLabel();
  const toggleScaleToLimit = () => setParameters({ scale: timeline.isScaledToLimit ? "data" : "" });
  const checkbox = createElement("input",
    { id: "to-limit", type: "checkbox", checked: timeline.isScaledToLimit, onchange: toggleScaleToLimit });
  return [
    createElement("label", { class: "tick" }, checkbox, "Scale to limits"),
    rangeLabel,
    createElement("span", { class: "buttons" },
      renderButton("earlier", "←", "Earlier", () => timeline.panBy(-0.5)),
      renderButton("zoom-in", "+", "Zoom in", () => timeline.zoomBy(0.5)),
      renderButton("zoom-out", "−", "Zoom out", () => timeline.zoomBy(2)),
      renderButton("later", "→", "Later", () => timeline.panBy(0.5)),
      renderButton("zoom-reset", "All", "All of the run", () => timeline.setRange(0, timeline.duration))),
  ];
}
