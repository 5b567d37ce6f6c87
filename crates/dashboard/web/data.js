// Unpacks job rows and decompresses job details.

/** Job IDs can be reused, and attempts share one ID, so each duplicate gets a suffix in its URL key. */
function createKeyGenerator() {
  /** @type {Map<string, number>} */
  const occurrenceCounts = new Map();
  return (/** @type {string} */ id) => {
    const count = (occurrenceCounts.get(id) ?? 0) + 1;
    occurrenceCounts.set(id, count);
    return encodeURIComponent(id) + (count > 1 ? `/${count}` : "");
  };
}

/**
 * @param {PackedRow} packed @param {number} detailIndex @param {string} key @param {string[]} rules
 * @returns {JobRow}
 */
function unpackRow(packed, detailIndex, key, rules) {
  const [[id, name, user, queue], [state, startTime, elapsed, submitTime], amounts, utilizations, hours] = packed;
  const [cpus, memory, gpus, timeLimit, peakMemory, inputSize] = amounts;
  const [ruleIndexes, primaryIndex, [arrayIndex, workloadIndex]] = packed[5];
  const identifiers = [user, id, id.split(/[_+.[]/)[0]].map((text) => text.toLowerCase());
  return {
    detailIndex, key, id, name, user, queue, state, startTime, elapsed, cpus, memory, gpus, timeLimit, peakMemory,
    inputSize, utilizations, hours, arrayIndex, workloadIndex, identifiers,
    time: startTime ?? submitTime,
    finding: primaryIndex === null ? "" : rules[primaryIndex],
    waitReason: packed[6] ?? "",
    searchFields: [...identifiers, name.toLowerCase(), ...ruleIndexes.map((index) => rules[index])],
  };
}

/** @param {PackedJobs} jobs @returns {JobCatalog} */
export function unpackJobs(jobs) {
  const [generateRowKey, generateArrayKey] = [createKeyGenerator(), createKeyGenerator()];
  const rows = jobs.rows.map((packed, index) => unpackRow(packed, index, generateRowKey(packed[0][0]), jobs.rules));
  /** @type {Workload[]} */
  const workloads = jobs.workloads.map((workload, index) => {
    const key = [workload.user, workload.name].map(encodeURIComponent).join("/");
    return { ...workload, detailIndex: rows.length + index, key, jobs: [] };
  });
  /** @type {JobArray[]} */
  const arrays = jobs.arrays.map((id, index) =>
    ({ detailIndex: rows.length + workloads.length + index, key: generateArrayKey(id), id, tasks: [] }));
  const identifiers = new Set();
  for (const row of rows) {
    if (row.arrayIndex !== null) arrays[row.arrayIndex].tasks.push(row);
    if (row.workloadIndex !== null) workloads[row.workloadIndex].jobs.push(row);
    for (const identifier of row.identifiers) identifiers.add(identifier);
  }
  return { ...jobs, rows, arrays, workloads, identifiers };
}

/** @param {JobCatalog} catalog @param {number} detailIndex of a row, a workload or an array */
export async function loadDetail(catalog, detailIndex) {
  const [batch] = catalog.details.filter(({ first }) => first <= detailIndex).slice(-1);
  const compressedBlob = new Blob([Uint8Array.from(atob(batch.packed), (character) => character.charCodeAt(0))]);
  const details = await new Response(compressedBlob.stream().pipeThrough(new DecompressionStream("gzip"))).json();
  return details[detailIndex - batch.first];
}

/** @param {JobRow} row */
export const isUnfinished = (row) => row.state === "running" || row.state === "pending";
