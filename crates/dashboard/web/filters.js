// Filter controls, each bound to a parameter of the URL, and the matching of search text.

import { createElement } from "./dom.js";
import { getParameter, setFilters } from "./route.js";

/** @param {string} name of the parameter @param {string} label @param {[string, string][]} options (value, label) */
export function renderSelect(name, label, options) {
  const value = getParameter(name);
  const hasValue = options.some((option) => option[0] === value);
  const optionElements = [...options, ...(hasValue ? [] : [[value, value]])].map(([optionValue, optionLabel]) =>
    Object.assign(createElement("option", {}, optionLabel), { value: optionValue }));
  const select = createElement("select",
    { id: name, onchange: (event) => setFilters({ [name]: event.target.value }) }, optionElements);
  select.value = value;
  return createElement("label", {}, createElement("span", {}, label), select);
}

/** @param {string} name of the parameter @param {string} label @param {"search" | "date"} type */
export function renderInput(name, label, type) {
  // Only the first character typed adds a history entry.
  const handleInput = (/** @type {{ target: HTMLInputElement }} */ { target }) =>
    setFilters({ [name]: target.value }, getParameter(name) === "");
  const input = createElement("input", { id: name, type, value: getParameter(name), oninput: handleInput });
  return createElement("label", { class: type === "search" && "grow" }, createElement("span", {}, label), input);
}

/**
 * Returns a predicate on an item's lower-case fields for the `search` parameter. A term matches part of a field, or a
 * whole field if it is quoted or is one of `identifiers`.
 * @param {Set<string>} identifiers lower-case user names and job IDs @returns {(fields: string[]) => boolean}
 */
export function createSearchPredicate(identifiers) {
  const terms = [...getParameter("search").toLowerCase().matchAll(/"([^"]+)"|[^\s"]+/g)].map(([word, quoted]) =>
    ({ text: quoted ?? word, isExact: quoted !== undefined || identifiers.has(word) }));
  return (fields) =>
    terms.every(({ text, isExact }) => fields.some((field) => (isExact ? field === text : field.includes(text))));
}
