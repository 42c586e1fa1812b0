// Tables, and lists that are filtered, sorted and paged.

import { button, card, div, element, redraw, span, state } from "./dom.js";
import { count } from "./format.js";
import { remember } from "./page.js";

const PAGE_ROWS = 50;
const collator = new Intl.Collator("en", { numeric: true });

/**
 * @template Row
 * @param {string} title
 * @param {(row: Row) => number | null | undefined} value
 * @param {(value: number | null | undefined) => Child} [format]
 * @returns {Column<Row>}
 */
export function numberColumn(title, value, format = count) {
  return { title, cell: (row) => format(value(row)), sortBy: (row) => value(row) ?? null, className: "number" };
}

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {(column: Column<Row>) => HTMLElement} [header]
 */
export function table(columns, rows, header) {
  /** @param {Column<Row>} column */
  const plain = ({ title, className = "" }) => element("th", { className, scope: "col" }, title);
  /** @param {Row} row */
  const cells = (row) => columns.map(({ cell, className = "" }) => element("td", { className }, cell(row)));
  const head = element("thead", {}, element("tr", {}, columns.map(header ?? plain)));
  return div(
    "scroll",
    element(
      "table",
      {},
      head,
      element(
        "tbody",
        {},
        rows.map((row) => element("tr", {}, cells(row))),
      ),
    ),
  );
}

/** @type {(one: string | number | null, other: string | number | null) => number} */
function compare(one, other) {
  return typeof one === "string" && typeof other === "string"
    ? collator.compare(one, other)
    : Number(one ?? -1) - Number(other ?? -1);
}

/**
 * A list whose filter, order and page are in the URL, under names that start with `prefix`.
 * @template Row
 * @param {View} view
 * @param {{ noun: string, columns: Column<Row>[], textOf: (row: Row) => string, empty: Child, title?: string, tools?: Child, prefix?: string }} options
 */
export function list(view, { noun, columns, textOf, empty, title, tools, prefix = "" }) {
  /** @type {Row[]} */
  let rows = [];
  /** @param {string} name */
  const stored = (name) => view.query.get(prefix + name) ?? "";
  /** @param {Record<string, string>} values */
  function change(values) {
    remember(
      view,
      Object.fromEntries(Object.entries({ page: "", ...values }).map(([name, value]) => [prefix + name, value])),
    );
    draw();
  }
  const label = `Filter ${noun}`;
  const filter = element("input", { type: "search", placeholder: label, ariaLabel: label, value: stored("filter") });
  filter.addEventListener("input", () => change({ filter: filter.value }));
  const body = div("stack");

  /** @param {Column<Row>} column */
  function header({ title, sortBy, className = "" }) {
    const order = { [title]: "ascending", [`-${title}`]: "descending" }[stored("sort")] ?? null;
    const next = order === "ascending" || (!order && className === "number") ? `-${title}` : title;
    const arrow = order ? { ascending: " ↑", descending: " ↓" }[order] : "";
    const sorter = Object.assign(
      button(title + arrow, () => change({ sort: next }), "plain"),
      { ariaLabel: `Sort by ${title}` },
    );
    return element("th", { className, scope: "col", ariaSort: order }, sortBy ? sorter : title);
  }

  function draw() {
    const wanted = filter.value.trim().toLowerCase();
    const shown = rows.filter((row) => textOf(row).toLowerCase().includes(wanted));
    const sortBy = columns.find(({ title }) => title === stored("sort").replace(/^-/, ""))?.sortBy;
    const sign = stored("sort").startsWith("-") ? -1 : 1;
    if (sortBy) shown.sort((one, other) => sign * compare(sortBy(one), sortBy(other)));
    const pages = Math.ceil(shown.length / PAGE_ROWS);
    const page = Math.max(1, Math.min(Math.trunc(Number(stored("page"))) || 1, pages));
    const [first, last] = [(page - 1) * PAGE_ROWS, Math.min(page * PAGE_ROWS, shown.length)];
    /** @type {(text: string, to: number) => HTMLElement} */
    const turn = (text, to) =>
      Object.assign(
        button(text, () => change({ page: String(to) })),
        { disabled: to < 1 || to > pages },
      );
    const place = span("faint grow", `${count(first + 1)}–${count(last)} of ${count(shown.length)} ${noun}`);
    filter.hidden = rows.length === 0;
    if (shown.length === 0) return redraw(body, state(rows.length ? `No ${noun} match this filter.` : empty));
    redraw(
      body,
      table(columns, shown.slice(first, last), header),
      pages > 1 && div("row", place, turn("Previous", page - 1), turn("Next", page + 1)),
    );
  }

  return {
    node: card(null, div("row", title && element("h2", { className: "grow" }, title), filter, tools), body),
    /** @param {Row[]} all */
    show(all) {
      rows = all;
      draw();
    },
  };
}
