// Builds elements. Clients choose most of what the console shows, so strings only ever become text nodes.

const FOCUSABLE = "a, button, input, select, summary";
const TOAST_MS = 6000;

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function flatten(child) {
  return Array.isArray(child) ? child.flatMap(flatten) : child ? [child] : [];
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...flatten(children));
  return /** @type {HTMLElementTagNameMap[Tag]} */ (made);
}

/** @type {(className: string, ...children: Child[]) => HTMLElement} */
export const div = (className, ...children) => element("div", { className }, children);

/** @type {(className: string, ...children: Child[]) => HTMLElement} */
export const span = (className, ...children) => element("span", { className }, children);

/** @type {(tone: string, text: string) => HTMLElement} */
export const badge = (tone, text) => span(`badge ${tone}`, text);

/** @type {(...children: Child[]) => HTMLElement} */
export const state = (...children) => element("p", { className: "state" }, children);

/** @type {(tone: "bad" | "warn" | "good" | "faint", ...children: Child[]) => HTMLElement} */
export const notice = (tone, ...children) =>
  element("p", { className: `notice ${tone}`, role: tone === "bad" ? "alert" : "note" }, children);

/** @type {(title: Child, ...children: Child[]) => HTMLElement} */
export const card = (title, ...children) =>
  element("section", { className: "card stack" }, title && element("h2", {}, title), children);

/** @type {(text: string, onclick: () => unknown, className?: string) => HTMLButtonElement} */
export const button = (text, onclick, className = "") =>
  element("button", { type: "button", className, onclick }, text);

/** @type {(...parts: (string | number)[]) => string} */
export const hashOf = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

/** @type {(text: Child, ...parts: (string | number)[]) => HTMLAnchorElement} */
export const link = (text, ...parts) => element("a", { href: hashOf(...parts) }, text);

/** @param {[string, Child][]} pairs */
export function figures(pairs) {
  const items = pairs.map(([name, value]) => div("", element("dt", {}, name), element("dd", {}, value)));
  return element("dl", { className: "card figures" }, items);
}

/**
 * Replaces what `target` holds. The keyboard's focus stays on the same control, and a selection is not disturbed.
 * @param {HTMLElement} target
 * @param {Child[]} children
 */
export function redraw(target, ...children) {
  const selection = getSelection();
  const focused = target.contains(document.activeElement) ? document.activeElement : null;
  if (selection?.type === "Range" && target.contains(selection.anchorNode) && !focused) return;
  const controls = () => [...target.querySelectorAll(FOCUSABLE)];
  /** @param {Element} control */
  const nameOf = (control) => control.ariaLabel ?? control.getAttribute("href") ?? control.textContent;
  const index = focused ? controls().indexOf(focused) : -1;
  target.replaceChildren(...flatten(children));
  const same = focused && (controls().find((control) => nameOf(control) === nameOf(focused)) ?? controls()[index]);
  if (same instanceof HTMLElement) same.focus({ preventScroll: true });
}

let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  const target = document.getElementById("toast");
  target?.replaceChildren(text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => target?.replaceChildren(), TOAST_MS);
}
