// DOM helpers. Strings are always inserted as text nodes, so a job name cannot inject markup.

/** @template {Element} E @param {E} element @param {ChildContent[]} children */
export function setChildren(element, ...children) {
  /** @type {(child: ChildContent) => (Node | string)[]} */
  const flattenChild = (child) => (Array.isArray(child) ? child.flatMap(flattenChild) : child ? [child] : []);
  element.replaceChildren(...flattenChild(children));
  return element;
}

/** @template {Element} E @param {E} element @param {Attributes} attributes */
function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value || value === 0) element.setAttribute(name, String(value));
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag @param {Attributes} attributes @param {ChildContent[]} children
 */
export function createElement(tag, attributes = {}, ...children) {
  return setChildren(setAttributes(document.createElement(tag), attributes), children);
}

/**
 * @template {keyof SVGElementTagNameMap} K
 * @param {K} tag @param {Attributes} attributes @param {ChildContent[]} children
 */
export function createSvgElement(tag, attributes = {}, ...children) {
  return setChildren(setAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), children);
}

/** @param {string} selector */
export function queryElement(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}

/**
 * Returns the element under `newRoot` that corresponds to `element`.
 * @param {Element} element @param {Element} oldRoot @param {Element} newRoot
 */
function findCounterpart(element, oldRoot, newRoot) {
  const href = element.getAttribute("href");
  const selector = element.id ? `#${CSS.escape(element.id)}` : href ? `[href="${CSS.escape(href)}"]` : element.tagName;
  const matches = /** @type {NodeListOf<HTMLElement>} */ (newRoot.querySelectorAll(selector));
  return matches[[...oldRoot.querySelectorAll(selector)].indexOf(element)] ?? matches[0];
}

/**
 * Returns `element` and its ancestors below `root`.
 * @param {Element} element @param {Element} root @returns {Element[]}
 */
const listAncestors = (element, root) =>
  (element === root || !element.parentElement ? [] : [element, ...listAncestors(element.parentElement, root)]);

/**
 * Replaces the children of `root`, and retains the focus. A focused field is never detached, which would close its menu
 * or end a composition; the new content is moved in around it.
 * @param {Element} root @param {ChildContent} content
 */
export function replaceContent(root, content) {
  const [newRoot, focused] = [createElement("div", {}, content), document.activeElement];
  const counterpart = focused && root.contains(focused) ? findCounterpart(focused, root, newRoot) : undefined;
  if (focused?.matches("select, input:not([type=checkbox])") && counterpart) {
    const [field, { value }] = /** @type {HTMLInputElement[]} */ ([focused, counterpart]);
    const [oldChain, newChain] = [listAncestors(focused, root), listAncestors(counterpart, newRoot)];
    if (field.value !== value) field.value = value;
    if (field.value === value && oldChain.length === newChain.length) {
      oldChain.forEach((retained, depth) => {
        const siblings = [...(newChain[depth].parentNode?.childNodes ?? [])];
        const index = siblings.indexOf(newChain[depth]);
        for (const node of [...(retained.parentNode?.childNodes ?? [])]) if (node !== retained) node.remove();
        retained.before(...siblings.slice(0, index));
        retained.after(...siblings.slice(index + 1));
      });
      return;
    }
  }
  setChildren(root, [...newRoot.childNodes]);
  counterpart?.focus({ preventScroll: true });
}
