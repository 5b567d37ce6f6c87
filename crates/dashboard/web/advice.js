// The next request: its amounts with their reasons, and the lines to paste.

import { createElement } from "./dom.js";
import { UNKNOWN } from "./format.js";
import { renderCodeBlock, renderFindings, renderHint, renderInlineCode, renderSection } from "./parts.js";
import { createTable } from "./table.js";

const RESOURCE_LABELS = { time: "Time", nodes: "Nodes", gpus: "GPUs", cpus: "CPUs", memory: "Memory" };

/** @param {RequestChange} change */
const hasChanges = (change) => change.lines.some((line) => line.verdict !== "keep");

/** @param {string} id of the table @param {RequestChange} change */
export function renderRequestChange(id, { lines, directives, note }) {
  /** @type {Column<AdviceLine>[]} */
  const columns = [
    {
      title: "Resource",
      cell: (line) => RESOURCE_LABELS[line.resource] + (line.part === null ? "" : `, part ${line.part}`),
    },
    { title: "Asked", cell: (line) => line.asked, className: "labelled" },
    { title: "Used", cell: (line) => line.used ?? UNKNOWN, className: "labelled" },
    {
      title: "Next", className: "labelled",
      cell: ({ verdict, next }) => verdict === "keep" ? "keep"
        : createElement("strong", { class: verdict }, { lower: "↓ ", raise: "↑ ", state: "" }[verdict], next),
    },
    { title: "Why", cell: (line) => renderInlineCode(line.reason), className: "why" },
  ];
  const table = createTable(id, columns, lines);
  table.classList.add("advice");
  return [table, directives.length > 0 && renderCodeBlock(directives), note && renderHint(note)];
}

/** @param {NextRequest} next @param {boolean} hasFindings whether the page has any beside it */
function renderNextRequest(next, hasFindings) {
  const conclusion = hasChanges(next)
    ? "This holds for the work that was measured. Remove the script's other lines for the same resources, in any " +
      "form. `jobsize advise SCRIPT` also weighs the script, and edits it."
    : hasFindings || next.findings.length > 0 ? "These amounts stay. The findings say what else to try."
      : "Nothing to change.";
  return renderSection("Next request", `from ${next.basis}`, renderRequestChange("next", next),
    renderFindings(next.findings), renderHint(conclusion));
}

/**
 * Renders `findings` beside the `next` request.
 * @param {Finding[]} findings @param {NextRequest | null} next @param {ChildContent} substitute for a missing `next`
 */
export function renderFindingsAndAdvice(findings, next, substitute) {
  const emptyText = next && !hasChanges(next) ? "Nothing stands out." : "None.";
  return createElement("div", { class: "pair" },
    renderSection("Findings", null, renderFindings(findings) || createElement("p", {}, emptyText)),
    next ? renderNextRequest(next, findings.length > 0)
      : substitute && renderSection("Next request", null, createElement("p", {}, substitute)));
}
