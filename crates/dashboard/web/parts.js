// UI components shared by several pages.

import { createElement } from "./dom.js";
import { capitalize, formatInteger } from "./format.js";
import { getOverviewHash } from "./route.js";

/** The icon and label of each utilization band, so that colour is not the only indicator. */
export const BANDS = {
  red: { icon: "○", label: "low" },
  yellow: { icon: "◔", label: "modest" },
  orange: { icon: "◕", label: "high" },
  green: { icon: "●", label: "full" },
  exceeded: { icon: "✕", label: "ran out" },
};

/** @type {Record<string, string>} */
const STATE_ICONS = { completed: "✓", running: "▸", pending: "…", cancelled: "–", requeued: "↻", unknown: "?" };
const MAX_UNSCROLLED_LINE_COUNT = 16;

/** @param {string} state */
export const formatState = (state) => state.replaceAll("-", " ");

/** @param {string} state @param {string} label */
export function renderStateBadge(state, label = formatState(state)) {
  const icon = createElement("span", { "aria-hidden": "true" }, `${STATE_ICONS[state] ?? "✕"} `);
  return createElement("span", { class: `state ${state in STATE_ICONS ? state : "bad"}` }, icon, label);
}

/** Returns (state, count) pairs in descending order of count. @param {JobRow[]} rows */
export function countStates(rows) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const { state } of rows) counts.set(state, (counts.get(state) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]);
}

/** @param {JobRow[]} rows */
export function renderStateBadges(rows) {
  const badges =
    countStates(rows).map(([state, count]) => renderStateBadge(state, `${formatInteger(count)} ${formatState(state)}`));
  return createElement("span", { class: "badges" }, badges);
}

/** @param {string} title @param {ChildContent} headerControls @param {ChildContent[]} content */
export function renderSection(title, headerControls, ...content) {
  const header = createElement("header", {}, createElement("h2", {}, title),
    headerControls && createElement("div", { class: "aside" }, headerControls));
  return createElement("section", {}, header, content);
}

/**
 * @param {ChildContent} breadcrumbs
 * @param {ChildContent} title
 * @param {ChildContent} titleSuffix
 * @param {ChildContent[]} lines
 */
export function renderPageHeader(breadcrumbs, title, titleSuffix, ...lines) {
  return createElement("div", { class: "masthead" },
    breadcrumbs && createElement("nav", { "aria-label": "Back" }, breadcrumbs),
    createElement("div", { class: "title" }, createElement("h1", { id: "title", tabindex: -1 }, title), titleSuffix),
    lines);
}

/** Omits `entries` with an empty value. @param {string} className @param {[string, string | null | false][]} entries */
export function renderDefinitionList(className, entries) {
  const pairs = entries.map(([label, value]) =>
    value && createElement("div", {}, createElement("dt", {}, label), createElement("dd", {}, value)));
  return createElement("dl", { class: className }, pairs);
}

/** Renders backtick-delimited substrings of `text` as code elements. @param {string} text */
export function renderInlineCode(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? createElement("code", {}, part) : part));
}

/** @param {string} text */
export const renderHint = (text) => createElement("p", { class: "hint" }, renderInlineCode(text));

/** @param {Finding[]} findings */
export function renderFindings(findings) {
  const renderFinding = (/** @type {Finding} */ { severity, rule, message, help }) =>
    createElement("li", { class: severity },
      createElement("p", { class: "rule" }, createElement("strong", {}, capitalize(severity)), ` ${rule}`),
      createElement("p", {}, renderInlineCode(message)), help && renderHint(help));
  return findings.length > 0 && createElement("ul", { class: "findings" }, findings.map(renderFinding));
}

/** @param {string[]} lines */
export function renderCodeBlock(lines) {
  const codeElement = createElement("pre", { tabindex: lines.length > MAX_UNSCROLLED_LINE_COUNT ? 0 : null },
    lines.join("\n"));
  const button = createElement("button", { "aria-live": "polite", onclick: copyToClipboard }, "Copy");
  async function copyToClipboard() {
    try {
      await navigator.clipboard.writeText(`${lines.join("\n")}\n`);
      button.textContent = "Copied";
    } catch {
      getSelection()?.selectAllChildren(codeElement);
      button.textContent = "Press Ctrl-C";
    }
  }
  return createElement("div", { class: "copy" }, codeElement, button);
}

/** @param {string} text */
export const renderTruncated = (text) => createElement("bdi", { class: "clipped", title: text }, text);

export const renderOverviewLink = () => createElement("a", { href: getOverviewHash() }, "← All jobs");

/** @param {number} fraction */
export function renderMeter(fraction) {
  const bar = createElement("span");
  bar.style.width = `${Math.min(1, fraction) * 100}%`;
  return createElement("span", { class: "meter", "aria-hidden": "true" }, bar);
}
