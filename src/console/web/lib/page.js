// What every view has: a heading, a URL that holds its state, and content that loads, fails and refreshes.

import { messageOf, pause } from "./api.js";
import { button, div, element, link, notice, state } from "./dom.js";
import { visible } from "./format.js";

/**
 * @param {View} view
 * @param {string} title
 * @param {[string, string] | null} parent The name and the path of the list that this view is an item of.
 * @param {Child[]} actions
 */
export function heading(view, title, parent, ...actions) {
  document.title = `${title} · ringlane`;
  const name = element("h1", { tabIndex: -1 }, visible(title));
  view.root.append(div("row", div("grow", parent && link(parent[0], parent[1]), name), actions));
}

/**
 * A button for a change. It is off, and says why, if this client may only look.
 * @param {View} view
 * @param {string} text
 * @param {() => unknown} onclick
 * @param {string} [className]
 */
export function action({ session }, text, onclick, className) {
  return Object.assign(button(text, onclick, className), {
    disabled: !!session.restriction,
    title: session.restriction ?? "",
  });
}

/**
 * Says so, and returns true, if this client may not see what the view holds.
 * @param {View} view
 */
export function isRestricted({ root, session }) {
  if (session.restriction) root.append(notice("warn", session.restriction));
  return !!session.restriction;
}

/**
 * Puts the view's state in the URL, without showing the view anew. An empty value is left out.
 * @param {View} view
 * @param {Record<string, string>} values
 */
export function remember({ query }, values) {
  for (const [name, value] of Object.entries(values)) value ? query.set(name, value) : query.delete(name);
  history.replaceState(null, "", `${location.hash.split("?")[0] || "#/"}${query.size ? `?${query}` : ""}`);
}

/**
 * Loads data and draws it, again every `everyMs` while the page is visible. After a failure the last data stays,
 * under the error. Returns a function that loads at once.
 * @template Data
 * @param {View} view
 * @param {HTMLElement} content It is hidden until the first data is drawn.
 * @param {{ load: () => Promise<Data>, draw: (data: Data) => void, everyMs: number }} options
 */
export function keepLoaded({ root, signal }, content, { load, draw, everyMs }) {
  const status = div("stack", state("Loading…"));
  let latest = 0;
  content.hidden = true;
  root.append(status, content);
  async function refresh() {
    const own = ++latest;
    try {
      const data = await load();
      if (signal.aborted || own !== latest) return;
      draw(data);
      content.hidden = false;
      status.replaceChildren();
    } catch (error) {
      const text = messageOf(error) + (content.hidden ? "" : " What you see is from before.");
      if (own === latest && status.textContent !== text) status.replaceChildren(notice("bad", text));
    }
  }
  (async () => {
    while (!signal.aborted) {
      if (!document.hidden || content.hidden) await refresh();
      await pause(everyMs, signal);
    }
  })();
  return refresh;
}
