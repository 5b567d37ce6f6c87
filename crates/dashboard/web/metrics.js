// The table columns that say what a user, account, queue or workload could give back.

import { capitalize, formatDecimal, formatInteger, formatOptional, formatPercent } from "./format.js";
import { renderMeter } from "./parts.js";

export const HOUR_UNIT_LABELS = ["core-hours", "GiB-hours", "GPU-hours"];
export const RECLAIMABLE_HINT = "To give back: what advice, with its room, would have freed in the runs that " +
  "completed. Share: that as a part of all that was held, with cores, memory and GPUs weighed together.";

/** @param {AuditEntry[]} entries @param {string} billingUnit @returns {(Column<AuditEntry> | false)[]} */
export function createMetricColumns(entries, billingUnit) {
  const maxWeight = entries.reduce((max, entry) => Math.max(max, entry.now.weight), 0);
  const resourceColumns = [...HOUR_UNIT_LABELS, billingUnit].map((name, index) => {
    const getReclaimable = (/** @type {AuditEntry} */ entry) => entry.now.measures[index]?.[1] ?? null;
    return name !== "" && entries.some((entry) => getReclaimable(entry) !== null) && {
      title: capitalize(name),
      cell: (/** @type {AuditEntry} */ entry) => formatOptional(getReclaimable(entry), formatDecimal),
      sortKey: getReclaimable,
      className: index < HOUR_UNIT_LABELS.length ? "number" : "number wider",
    };
  });
  const getWeight = (/** @type {AuditEntry} */ entry) => entry.now.weight;
  const getTopPattern = (/** @type {AuditEntry} */ entry) => entry.patterns[0] ?? null;
  const getPreviousFraction = (/** @type {AuditEntry} */ entry) => entry.before?.share ?? null;
  return [
    {
      title: "Jobs", cell: ({ now }) => formatInteger(now.jobs), sortKey: ({ now }) => now.jobs,
      className: "number wide",
    },
    { title: "To give back", cell: (entry) => renderMeter(getWeight(entry) / (maxWeight || 1)), sortKey: getWeight },
    ...resourceColumns,
    {
      title: "Share", cell: ({ now }) => formatOptional(now.share, formatPercent), sortKey: ({ now }) => now.share,
      className: "number",
    },
    entries.some((entry) => entry.before) &&
      {
        title: "Before", cell: (entry) => formatOptional(getPreviousFraction(entry), formatPercent),
        sortKey: getPreviousFraction, className: "number wide",
      },
    { title: "Mostly", cell: getTopPattern, sortKey: getTopPattern, className: "wider soft" },
  ];
}
