// The workflow page: each step's request against its use, and the config to copy.

import { createElement } from "./dom.js";
import { UNKNOWN, formatDecimal, formatInteger, formatOptional } from "./format.js";
import { renderCodeBlock, renderDefinitionList, renderFindings, renderHint, renderMeter } from "./parts.js";
import { renderOverviewLink, renderPageHeader, renderSection, renderTruncated } from "./parts.js";
import { getParameter } from "./route.js";
import { createExpander, createTable } from "./table.js";

const STEP_RESOURCE_TITLES = ["Memory", "CPUs", "Time"];
const CONFIG_HINTS = {
  nextflow: "Save it as `sized.config`, and add `-c sized.config` to `nextflow run`.",
  snakemake: "These keys go in the workflow's profile. `jobsize advise --output profiles/default/config.yaml` merges " +
    "them with your own settings.",
};

/** @param {StepResource} resource */
function renderStepResource({ amounts: [requested, used, advised], texts }) {
  const isRaised = requested !== null && advised !== null && advised > requested;
  return [
    createElement("span", {}, texts[1] ?? UNKNOWN, texts[0] && ` of ${texts[0]}`),
    advised !== requested && createElement("strong", { class: isRaised ? "raise" : "lower" }, ` → ${texts[2]}`),
    requested !== null && used !== null && renderMeter(used / requested),
  ];
}

/** @param {Workflow} workflow @returns {Page} */
export function renderWorkflowPage({ engine, heading, saving, steps, findings, config }) {
  /** @type {Column<Step>[]} */
  const columns = [
    { title: "Step", cell: ({ name }) => createExpander(name, renderTruncated(name)), sortKey: ({ name }) => name },
    { title: "Tasks", cell: ({ tasks }) => formatInteger(tasks), sortKey: ({ tasks }) => tasks, className: "number" },
    ...STEP_RESOURCE_TITLES.map((title, index) => ({
      title, className: "labelled measured",
      cell: (/** @type {Step} */ step) => renderStepResource(step.resources[index]),
      sortKey: (/** @type {Step} */ step) => step.resources[index].amounts[1],
    })),
    {
      title: "Saves GiB-h", cell: ({ saved }) => formatOptional(saved, formatDecimal), sortKey: ({ saved }) => saved,
      className: "number",
    },
  ];
  const renderDetail = (/** @type {Step} */ { name, resources }) => getParameter("open") === name &&
    renderDefinitionList("reasons", STEP_RESOURCE_TITLES.map((title, index) => [title, resources[index].reason]));
  return {
    title: "Workflow",
    content: [
      renderPageHeader(renderOverviewLink(), heading, null, saving && renderHint(saving)),
      renderSection("Steps", "most used, of asked → next; open one for the reasons",
        createTable("steps", columns, steps, { renderDetail }), renderFindings(findings)),
      renderSection("Config", null, config
        ? [renderHint(CONFIG_HINTS[engine]), renderCodeBlock(config.trimEnd().split("\n"))]
        : createElement("p", {}, "No step changes.")),
    ],
  };
}
