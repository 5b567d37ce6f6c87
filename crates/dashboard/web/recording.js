// The section of a job's page that lays out its recording: graphs, commands and the GPU's diagnosis.

import { renderCommands } from "./commands.js";
import { createElement } from "./dom.js";
import { renderSelect } from "./filters.js";
import { UNITS, formatCount } from "./format.js";
import { renderGraph } from "./graphs.js";
import { renderFindings, renderHint, renderSection } from "./parts.js";
import { getParameter } from "./route.js";
import { Timeline, renderZoomControls } from "./timeline.js";

/** @typedef {{ title: string, unit: Unit, metrics: string[] }} Panel */

/** @type {Panel[]} */
const NODE_PANELS = [
  { title: "CPU", unit: UNITS.cores, metrics: ["busy_cores"] },
  { title: "Memory", unit: UNITS.bytes, metrics: ["memory", "cache"] },
  { title: "Processes and threads", unit: UNITS.count, metrics: ["threads", "processes", "runnable_threads"] },
  { title: "I/O", unit: UNITS.rate, metrics: ["read", "written"] },
  { title: "Waiting for I/O", unit: UNITS.fraction, metrics: ["io_wait"] },
];
/** @type {Panel[]} */
const GPU_PANELS = [
  { title: "compute", unit: UNITS.fraction, metrics: ["gpu_busy", "gpu_sm_activity", "gpu_tensor"] },
  { title: "load", unit: UNITS.fraction, metrics: ["gpu_occupancy", "gpu_dram_activity"] },
  { title: "memory", unit: UNITS.bytes, metrics: ["gpu_memory"] },
  { title: "power", unit: UNITS.watts, metrics: ["gpu_power"] },
  { title: "transfers", unit: UNITS.rate, metrics: ["gpu_pcie"] },
];

/** The last one rendered, whose cursor a refresh retains. @type {{ key: string, timeline: Timeline } | undefined} */
let lastView;

/** @param {string} jobKey @param {Recording} recording @param {Finding | null} gpuDiagnosis */
export function renderRecordingSection(jobKey, { nodes, moreNodes, commands }, gpuDiagnosis) {
  const node = nodes[Number(getParameter("node"))] ?? nodes[0];
  const timeline = new Timeline(node.duration, lastView?.key === jobKey ? lastView.timeline.cursor : null);
  lastView = { key: jobKey, timeline };
  /** @type {(panel: Panel, gpuIndex: NullableNumber, title: string) => ChildContent} */
  const renderPanel = ({ unit, metrics }, gpuIndex, title) => {
    const tracks =
      metrics.flatMap((metric) => node.tracks.filter((track) => track.metric === metric && track.gpu === gpuIndex));
    return tracks.length > 0 &&
      renderGraph(title, gpuIndex === null ? "" : node.gpus[gpuIndex], unit, tracks, timeline);
  };
  const gpuGraphs = node.gpus.map((_, gpuIndex) => GPU_PANELS.map((panel) =>
    renderPanel(panel, gpuIndex, `GPU ${node.gpus.length > 1 ? `${gpuIndex} ` : ""}${panel.title}`)));
  const [cpu, memory, ...otherGraphs] = NODE_PANELS.map((panel) => renderPanel(panel, null, panel.title));
  const hasCommands = commands.length > 1 || commands.some((command) => command.line !== null);
  const renderGrid = (/** @type {ChildContent} */ figures, className = "figures") =>
    createElement("div", { class: className }, figures);
  /** @type {[string, string][]} */
  const hostOptions = nodes.map(({ host }, index) => [index ? String(index) : "", host]);
  return renderSection("Over time",
    [
      nodes.length > 1 && renderSelect("node", "Node", hostOptions),
      createElement("span", { class: "controls" }, renderZoomControls(timeline)),
    ],
    hasCommands ? renderGrid([cpu, memory, renderCommands(commands, node.started, timeline)], "figures stacked")
      : renderGrid([cpu, memory]),
    node.gpus.length > 0 && [gpuDiagnosis && renderFindings([gpuDiagnosis]), renderGrid(gpuGraphs)],
    renderGrid(otherGraphs),
    renderHint(
      "Drag across a graph to zoom them all. By keyboard: ← and → move the cursor, + and − zoom, Esc shows all."),
    moreNodes > 0 && renderHint(`${formatCount(moreNodes, "more node")} can be seen with \`jobsize report --json\`.`));
}
