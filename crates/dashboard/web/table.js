// A sortable, paginated table, whose order and page are parameters of the URL.

import { createElement } from "./dom.js";
import { formatInteger } from "./format.js";
import { getParameter, setParameters } from "./route.js";

const collator = new Intl.Collator("en", { numeric: true });

/**
 * Returns `items` sorted by `getSortKey`. Null keys sort last in both directions.
 * @template T @param {T[]} items @param {NonNullable<Column<T>["sortKey"]>} getSortKey @param {boolean} descending
 */
function sortItems(items, getSortKey, descending) {
  const keyedItems = items.map((item) => ({ item, sortKey: getSortKey(item) }));
  keyedItems.sort(({ sortKey: a }, { sortKey: b }) => {
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    const order = typeof a === "number" && typeof b === "number" ? a - b : collator.compare(String(a), String(b));
    return descending ? -order : order;
  });
  return keyedItems.map(({ item }) => item);
}

/** @param {string} id @param {number} pageIndex @param {number} pageSize @param {number} itemCount */
function renderPagination(id, pageIndex, pageSize, itemCount) {
  const [first, last] = [pageIndex * pageSize + 1, Math.min(itemCount, (pageIndex + 1) * pageSize)];
  // A disabled button would lose the focus.
  const renderButton = (/** @type {string} */ label, /** @type {number} */ step, /** @type {boolean} */ isDisabled) =>
    createElement("button", {
      id: `${id}-${label.toLowerCase()}`, "aria-disabled": String(isDisabled),
      onclick: () => isDisabled || setParameters({ [`page.${id}`]: pageIndex + step ? `${pageIndex + step + 1}` : "" }),
    }, label);
  return createElement("p", { class: "more" }, renderButton("Previous", -1, first === 1),
    `${formatInteger(first)}–${formatInteger(last)} of ${formatInteger(itemCount)}`,
    renderButton("Next", 1, last === itemCount));
}

/**
 * @template T
 * @param {string} id @param {(Column<T> | false)[]} optionalColumns @param {T[]} items
 * @param {{ sortColumn?: string, pageSize?: number, renderDetail?: (item: T) => ChildContent }} options
 *   `sortColumn` is the title of the initial sort column; `renderDetail` renders the content below a row
 */
export function createTable(id, optionalColumns, items, { sortColumn = "", pageSize = 50, renderDetail } = {}) {
  // A leading minus sign means descending order.
  const order = getParameter(`sort.${id}`) || `-${sortColumn}`;
  const [sortTitle, isDescending] = [order.replace(/^-/, ""), order.startsWith("-")];
  const columns = optionalColumns.filter((column) => column !== false).map((column) =>
    (column.title === sortTitle ? { ...column, className: column.className?.replace(/\bwide\w*/, "") } : column));

  /** @param {Column<T>} column @param {number} index */
  function renderHeader({ title, sortKey, className }, index) {
    const toggleSort = () => {
      const shouldAscend =
        title === sortTitle ? isDescending : items.some((item) => typeof sortKey?.(item) === "string");
      setParameters({ [`sort.${id}`]: shouldAscend ? title : `-${title}`, [`page.${id}`]: "" });
    };
    const direction = title === sortTitle && (isDescending ? "descending" : "ascending");
    const content =
      sortKey ? createElement("button", { id: `${id}-sort-${index}`, onclick: toggleSort }, title) : title;
    return createElement("th", { scope: "col", class: className, "aria-sort": direction }, content);
  }

  /** @param {T} item */
  function renderRow(item) {
    const detail = renderDetail?.(item);
    const cells = columns.map(({ cell, className, title }) =>
      createElement("td", { class: className, "data-title": title.replace(" %", "") }, cell(item)));
    return [
      createElement("tr", {}, cells),
      detail && createElement("tr", { class: "below" }, createElement("td", { colspan: columns.length }, detail)),
    ];
  }

  const sortKey = columns.find((column) => column.title === sortTitle)?.sortKey;
  const pageNumber = Math.min(parseInt(getParameter(`page.${id}`), 10) || 1, Math.ceil(items.length / pageSize));
  const pageIndex = Math.max(0, pageNumber - 1);
  const pageItems =
    (sortKey ? sortItems(items, sortKey, isDescending) : items).slice(pageIndex * pageSize, (pageIndex + 1) * pageSize);
  const table = createElement("table", {},
    createElement("thead", {}, createElement("tr", {}, columns.map(renderHeader))),
    createElement("tbody", {}, pageItems.map(renderRow)));
  return createElement("div", { id, class: "table" }, createElement("div", { class: "scroll" }, table),
    items.length > pageSize && renderPagination(id, pageIndex, pageSize, items.length));
}

/**
 * Returns the button that expands the row `key`, by setting the URL's `open` parameter to it.
 * @param {string} key @param {ChildContent} label
 */
export function createExpander(key, label) {
  const isExpanded = getParameter("open") === key;
  const attributes = {
    id: `open-${encodeURIComponent(key)}`, class: "opener", "aria-expanded": String(isExpanded),
    onclick: () => setParameters({ open: isExpanded ? "" : key }),
  };
  return createElement("button", attributes, label);
}
