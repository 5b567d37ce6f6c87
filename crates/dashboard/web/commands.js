// A job's commands: a bar for each on the graphs' time axis, and a table of what each used.

import { renderFigure } from "./chart.js";
import { createElement, createSvgElement } from "./dom.js";
import { UNKNOWN } from "./format.js";
import { renderTruncated } from "./parts.js";
import { createTable } from "./table.js";
import { createTimelineChart } from "./timeline.js";

/** @typedef {import("./timeline.js").Timeline} Timeline */

const MAX_BAR_ROW_COUNT = 24;
const BAR_ROW_HEIGHT = 30;
const AXIS_HEIGHT = 38;
const CHARACTER_WIDTH = 6.6;
const COMMAND_FIGURE_TITLES = ["Time", "Busy cores", "Peak memory", "Busy GPUs"];

/** @param {Command[]} commands @param {number} origin the Unix time of second 0 @param {Timeline} timeline */
function renderCommandChart(commands, origin, timeline) {
  const spans = commands.flatMap((command) =>
    (command.period ? [{ ...command, from: command.period[0] - origin, to: command.period[1] - origin }] : []));
  const longest = [...spans].sort((a, b) => b.to - b.from - (a.to - a.from)).slice(0, MAX_BAR_ROW_COUNT);
  const bars = spans.filter((span) => longest.includes(span));
  const renderBars = (/** @type {PlotArea} */ plot) => bars.map(({ line, program, from, to, figures }, index) => {
    const [start, end] = [Math.max(plot.left, plot.x(from)), Math.min(plot.right, plot.x(to))];
    const [y, label] = [plot.top + index * BAR_ROW_HEIGHT, [program, figures[2]].filter(Boolean).join(", ")];
    const labelX = Math.max(plot.left, Math.min(start, plot.right - label.length * CHARACTER_WIDTH));
    return [
      createSvgElement("text", { x: plot.left - 8, y: y + 22, "text-anchor": "end" }, line ? `line ${line}` : UNKNOWN),
      start <= end && [
        createSvgElement("text", { x: labelX, y: y + 10 }, label),
        createSvgElement("rect",
          { class: "used", x: start, y: y + 14, width: Math.max(2, end - start), height: 9, rx: 2 }),
      ],
    ];
  });
  return bars.length > 0 && createTimelineChart("Commands", bars.length * BAR_ROW_HEIGHT + AXIS_HEIGHT, timeline,
    () => ({ from: 0, to: 1, ticks: [], format: String }), renderBars);
}

/** @param {Command[]} commands @param {number} origin the Unix time of second 0 @param {Timeline} timeline */
export function renderCommands(commands, origin, timeline) {
  const renderProgram = (/** @type {Command} */ { program, period }) => !period ? renderTruncated(program)
    : createElement("button",
      { class: "link", onclick: () => timeline.setRange(period[0] - origin, period[1] - origin) },
      renderTruncated(program));
  /** @type {(Column<Command> | false)[]} */
  const columns = [
    { title: "Line", cell: ({ line }) => String(line ?? UNKNOWN), className: "labelled" },
    { title: "Program", cell: renderProgram },
    ...COMMAND_FIGURE_TITLES.map((title, index) => commands.some(({ figures }) => figures[index] !== null) &&
      { title, cell: (/** @type {Command} */ { figures }) => figures[index] ?? UNKNOWN, className: "number" }),
  ];
  return renderFigure(["Commands", createElement("span", {}, "choose a program to zoom to it")],
    renderCommandChart(commands, origin, timeline), createTable("commands", columns, commands, { pageSize: 12 }));
}
