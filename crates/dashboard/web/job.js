// The job page: request, gauges, findings, next request and graphs.

import { renderFindingsAndAdvice } from "./advice.js";
import { loadDetail, isUnfinished } from "./data.js";
import { createElement, createSvgElement } from "./dom.js";
import { capitalize, formatTimestamp, formatPercent } from "./format.js";
import { BANDS, renderCodeBlock, renderDefinitionList, renderHint, renderOverviewLink } from "./parts.js";
import { renderPageHeader, renderSection, renderStateBadge } from "./parts.js";
import { renderRecordingSection } from "./recording.js";

/**
 * Formats the SVG coordinates at `fraction` along the semicircular gauge.
 * @param {number} fraction @param {number} radius
 */
function formatGaugePoint(fraction, radius) {
  const angle = Math.PI * Math.min(1, Math.max(0, fraction));
  return `${(70 - radius * Math.cos(angle)).toFixed(1)} ${(68 - radius * Math.sin(angle)).toFixed(1)}`;
}

/** @param {Gauge} gauge */
function renderGauge({ label, text, detail, share: fraction, rating: band, target }) {
  const formatArcPath = (/** @type {number} */ endFraction) =>
    `M${formatGaugePoint(0, 54)}A54 54 0 0 1 ${formatGaugePoint(endFraction, 54)}`;
  const statusLabel = band && `${BANDS[band].icon} ${BANDS[band].label}`;
  const visibleTarget = fraction && band !== "exceeded" && target !== null ? target : null;
  return createElement("div", { class: `gauge ${band ?? ""}` },
    createSvgElement("svg",
      { viewBox: "0 0 140 74", role: "img", "aria-label": `${label}: ${fraction ? text : "not measured"}` },
      createSvgElement("path", { class: "track", d: formatArcPath(1) }),
      fraction && createSvgElement("path", { class: "arc", d: formatArcPath(fraction.value) }),
      visibleTarget !== null && createSvgElement("path",
        { class: "target", d: `M${formatGaugePoint(visibleTarget, 44)}L${formatGaugePoint(visibleTarget, 64)}` }),
      createSvgElement("text", { x: 70, y: 66 }, text === "-" ? "–" : text)),
    createElement("h3", {}, capitalize(label)),
    createElement("p", {}, detail.replace(/(\d) (?=\wiB)/g, "$1\u00a0")),
    createElement("p", { class: "hint" }, statusLabel && createElement("strong", {}, statusLabel),
      statusLabel && visibleTarget !== null && " · ",
      visibleTarget !== null && `target ${formatPercent(visibleTarget)}`));
}

/** @param {JobRow} row @param {JobDetail} detail */
function renderRecordingHelp(row, detail) {
  if (detail.hasRecording) {
    return renderSection("Over time", null, renderHint(`For this job's graphs, run \`jobsize dashboard ${row.id}\`.`));
  }
  return row.state !== "pending" && detail.owner !== "workflow" && renderSection("Over time", null,
    createElement("p", {}, "The scheduler keeps only totals. For graphs of CPU, memory, I/O and GPUs, " +
      "put this line in the job script, below its directives:"),
    renderCodeBlock(["jobsize record"]),
    renderHint("It returns at once and records the rest of the job. Then run `jobsize dashboard` again."));
}

/** @param {JobRow} row @param {JobDetail} detail @param {JobArray | null} array @returns {ChildContent} */
function explainMissingAdvice(row, { owner }, array) {
  if (owner === "workflow") {
    return ["The workflow sets each step's request. ", createElement("a", { href: "#/workflow" }, "See its steps.")];
  }
  if (owner === "array") {
    return ["One request covers every task of an array. ",
      array && createElement("a", { href: `#/array/${array.key}` }, `See array ${array.id}.`)];
  }
  if (isUnfinished(row)) return "This comes when the job has ended.";
  return row.state === "completed" ? "This record does not show enough of the request, or of the need, to size one."
    : "A run that stopped early does not show what the work needs.";
}

/** @param {JobCatalog} catalog @param {JobRow} row @returns {Promise<Page>} */
export async function renderJobPage(catalog, row) {
  /** @type {JobDetail} */
  const detail = await loadDetail(catalog, row.detailIndex);
  const array = row.arrayIndex === null ? null : catalog.arrays[row.arrayIndex];
  const workload = row.workloadIndex === null ? null : catalog.workloads[row.workloadIndex];
  const breadcrumbs = [
    catalog.rows.length > 1 && renderOverviewLink(),
    array && createElement("a", { href: `#/array/${array.key}` }, `Array ${array.id}`),
    workload && workload.jobs.length > 1 &&
      createElement("a", { href: `#/workload/${workload.key}` }, `Workload ${workload.name}`),
  ];
  const hasName = row.name !== "" && row.name !== row.id;
  const title = hasName ? [createElement("bdi", {}, row.name), createElement("small", {}, ` ${row.id}`)]
    : `Job ${row.id}`;
  const metadata = renderDefinitionList("facts", [
    ["User", row.user], ["Account", detail.account], ["Queue", row.queue], ["On", detail.hosts],
    [row.startTime === null ? "Submitted" : "Started", row.time !== null && formatTimestamp(row.time)],
    ["Waited", detail.waited], ["Exit code", detail.exit !== null && String(detail.exit)],
  ]);
  return {
    title: hasName ? `${row.name} (${row.id})` : `Job ${row.id}`,
    content: [
      renderPageHeader(breadcrumbs.some(Boolean) && breadcrumbs, title, renderStateBadge(row.state), metadata),
      detail.gauges.length > 0 && renderSection("Used against given", renderDefinitionList("request", detail.request),
        createElement("div", { class: "gauges" }, detail.gauges.map(renderGauge))),
      renderFindingsAndAdvice(detail.findings, detail.next, explainMissingAdvice(row, detail, array)),
      detail.recorded ? renderRecordingSection(row.key, detail.recorded, detail.gpuDiagnosis)
        : renderRecordingHelp(row, detail),
    ],
  };
}
