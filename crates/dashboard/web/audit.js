// The audit page.

import { renderRequestChange } from "./advice.js";
import { createElement } from "./dom.js";
import { createSearchPredicate, renderInput } from "./filters.js";
import { UNKNOWN, capitalize, formatCount, formatDecimal, formatInteger, formatOptional } from "./format.js";
import { formatPercent, formatTimestamp } from "./format.js";
import { HOUR_UNIT_LABELS, RECLAIMABLE_HINT, createMetricColumns } from "./metrics.js";
import { renderHint, renderInlineCode, renderMeter, renderPageHeader, renderSection } from "./parts.js";
import { renderTruncated } from "./parts.js";
import { getParameter, setFilters, setParameters } from "./route.js";
import { createExpander, createTable } from "./table.js";

const GROUPING_LEVELS = /** @type {const} */ (["user", "account", "queue"]);
const EMPTY_AUDIT_HINT = "No job ran in that period, or none passed --user, --name or --state. To look further " +
  "back, try `jobsize dashboard --audit --since 52w`.";

/** @typedef {typeof GROUPING_LEVELS[number]} GroupingLevel */

/** @param {Audit} audit */
function renderAuditTotals({ total, billingUnit }) {
  const tiles = [...HOUR_UNIT_LABELS, billingUnit].map((name, index) => {
    const [current, previous] = [total.now.measures[index], total.before?.measures[index]];
    if (!current) return null;
    const [allocated, reclaimable] = current;
    return createElement("div", {},
      createElement("h3", {}, capitalize(name)),
      createElement("p", { class: "total" }, createElement("strong", {}, formatOptional(reclaimable, formatDecimal)),
        reclaimable === null ? " not measured" : " to give back"),
      renderMeter((reclaimable ?? 0) / allocated),
      createElement("p", {}, reclaimable !== null && `${formatPercent(reclaimable / allocated)} of `,
        `${formatDecimal(allocated)} held`),
      previous && previous[1] !== null &&
        renderHint(`Period before: ${formatDecimal(previous[1])} (${formatPercent(previous[1] / previous[0])})`));
  });
  return createElement("div", { class: "tiles" }, tiles);
}

/** @param {Audit} audit @param {GroupingLevel} level @param {(entry: AuditEntry) => boolean} matchesSearch */
function renderRankingSection(audit, level, matchesSearch) {
  const tabs = GROUPING_LEVELS.map((tab) => createElement("button", {
    id: `by-${tab}s`, "aria-pressed": String(tab === level), onclick: () => setFilters({ by: tab, only: "" }),
  }, `${capitalize(tab)}s`));
  const selectEntry = (/** @type {string} */ name) => {
    setFilters({ only: getParameter("only") === name ? "" : name });
    document.getElementById("workload-list")?.scrollIntoView({ block: "nearest" });
  };
  /** @type {Column<AuditEntry>} */
  const nameColumn = {
    title: capitalize(level), sortKey: (entry) => entry.name,
    cell: ({ name }) => !name ? UNKNOWN : createElement("button",
      { class: "link", "aria-current": getParameter("only") === name && "true", onclick: () => selectEntry(name) },
      renderTruncated(name)),
  };
  const entries = audit[`${level}s`].filter(matchesSearch);
  const columns = [nameColumn, ...createMetricColumns(entries, audit.billingUnit)];
  return renderSection(`To give back, by ${level}`, createElement("span", { class: "buttons" }, tabs),
    entries.length > 0 ? createTable(`${level}s`, columns, entries, { sortColumn: "To give back", pageSize: 10 })
      : renderHint("None that fits."));
}

/** @param {AuditWorkload[]} workloads @param {string} billingUnit */
function renderWorkloadSection(workloads, billingUnit) {
  const getKey = (/** @type {AuditWorkload} */ { user, name }) => `${user} ${name}`;
  const renderDetail = (/** @type {AuditWorkload} */ workload) => getParameter("open") === getKey(workload) && [
    createElement("ul", {}, workload.issues.map((issue) => createElement("li", {}, renderInlineCode(issue)))),
    workload.next && [renderRequestChange("next", workload.next), renderHint(workload.next.basis)],
  ];
  /** @type {(Column<AuditWorkload> | false)[]} */
  const columns = [
    {
      title: "Workload", sortKey: (entry) => entry.name,
      cell: (entry) => createExpander(getKey(entry), renderTruncated(entry.name || "(no name)")),
    },
    workloads.some((entry) => entry.user !== workloads[0].user) &&
      { title: "User", cell: (entry) => renderTruncated(entry.user), sortKey: (entry) => entry.user },
    ...createMetricColumns(workloads, billingUnit),
  ];
  const selectedName = getParameter("only");
  const section = renderSection(selectedName ? `Workloads of ${selectedName}` : "Workloads",
    selectedName ? createElement("button", { onclick: () => setParameters({ only: "" }) }, "Show all")
      : "open one for the lines to change",
    workloads.length === 0 ? renderHint("None that fits has anything to give back.")
      : createTable("workloads", columns, workloads, { sortColumn: "To give back", pageSize: 10, renderDetail }));
  return Object.assign(section, { id: "workload-list" });
}

/** @param {Audit["patterns"]} patterns */
function renderPatternSection(patterns) {
  /** @type {(title: string, index: 2 | 3) => Column<Audit["patterns"][number]>} */
  const createCountColumn = (title, index) => ({
    title, cell: (pattern) => formatInteger(pattern[index]), sortKey: (pattern) => pattern[index], className: "number",
  });
  const searchForPattern = (/** @type {string} */ name) => {
    document.getElementById("search")?.focus();
    setFilters({ search: name });
  };
  return patterns.length > 0 && renderSection("Patterns", null, createTable("patterns", [
    {
      title: "Pattern",
      cell: ([name]) => createElement("button", { class: "link", onclick: () => searchForPattern(name) }, name),
    },
    createCountColumn("Jobs", 2),
    createCountColumn("Users", 3),
    { title: "Meaning", cell: (pattern) => renderInlineCode(pattern[1]), className: "why" },
  ], patterns));
}

/** @param {Audit} audit @returns {Page} */
export function renderAuditPage(audit) {
  const { period, total } = audit;
  const periodText = period
    ? `, ${formatTimestamp(period.since).slice(0, 10)} to ${formatTimestamp(period.until).slice(0, 10)}` : "";
  const summary = `${formatCount(total.now.jobs, "job")} of ${formatCount(audit.users.length, "user")}${periodText}.`;
  if (total.now.jobs === 0) {
    const hint = renderHint(`${summary} ${EMPTY_AUDIT_HINT}`);
    return { title: "Audit", content: renderPageHeader(null, "Audit", null, hint) };
  }
  const level = GROUPING_LEVELS.find((candidate) => candidate === getParameter("by")) ?? "user";
  const matchesFields = createSearchPredicate(new Set(audit.users.map((user) => user.name.toLowerCase())));
  const matchesSearch = (/** @type {AuditEntry & { user?: string }} */ { name, user = "", patterns }) =>
    matchesFields([name.toLowerCase(), user.toLowerCase(), ...patterns]);
  const selectedName = getParameter("only");
  const workloads =
    audit.workloads.filter((entry) => matchesSearch(entry) && (!selectedName || entry[level] === selectedName));
  return {
    title: "Audit",
    content: [
      renderPageHeader(null, "Audit", null, renderHint(`${summary} ${RECLAIMABLE_HINT}`),
        audit.approximate &&
          renderHint("With so many different requests, the rarest were judged on a part of their runs.")),
      renderAuditTotals(audit),
      createElement("div", { class: "filters" }, renderInput("search", "Name, user or pattern", "search")),
      renderRankingSection(audit, level, matchesSearch),
      renderWorkloadSection(workloads, audit.billingUnit),
      renderPatternSection(audit.patterns),
    ],
  };
}
