// The table of records. A row opens to show its record in full.

import { button, div, element, span } from "../lib/dom.js";
import { localTime, visible } from "../lib/format.js";
import { render } from "../lib/parts.js";
import { recordDetail } from "./record.js";

export const MAX_ROWS = 2000;
const MAX_CELL_CHARACTERS = 300;

export class RecordTable {
  /** @type {StoredRecord[]} */
  records = [];

  /**
   * @param {View} view
   * @param {() => string} format
   * @param {() => void} onSent
   */
  constructor(view, format, onSent) {
    this.view = view;
    this.format = format;
    this.onSent = onSent;
    const titles = ["Time", "Partition", "Offset", "Key", "Value"];
    const head = titles.map((title, index) =>
      element("th", { scope: "col", className: index === 1 || index === 2 ? "number" : "" }, title),
    );
    this.head = element("thead", {}, element("tr", {}, head));
    this.table = element("table", { className: "records" }, this.head);
    this.node = div("scroll", this.table);
    this.replace([]);
  }

  /** @param {StoredRecord[]} records */
  replace(records) {
    this.records = [];
    this.table.replaceChildren(this.head);
    this.append(records);
  }

  /** @param {StoredRecord[]} records */
  append(records) {
    this.records.push(...records);
    this.table.append(...records.map((record) => this.#rows(record)));
    this.node.hidden = this.records.length === 0;
  }

  /**
   * The last rows make room.
   * @param {StoredRecord[]} records
   */
  prepend(records) {
    this.records.unshift(...records);
    this.head.after(...records.map((record) => this.#rows(record)));
    for (const _ of this.records.splice(MAX_ROWS)) this.table.lastElementChild?.remove();
    this.node.hidden = this.records.length === 0;
  }

  /** @param {StoredRecord} record */
  #rows(record) {
    /** @type {(part: Part | null, absent: string) => HTMLElement} */
    const cell = (part, absent) => {
      const text = part && visible(render(part, this.format(), false)[0].slice(0, MAX_CELL_CHARACTERS));
      return element(
        "td",
        { className: "mono" },
        text?.replaceAll("\n", "↵") || span("faint", part ? "empty" : absent),
      );
    };
    const opener = Object.assign(
      button(localTime(record.timestamp), () => {}, "plain"),
      { ariaExpanded: "false" },
    );
    const numbers = [record.partition, record.offset].map((number) =>
      element("td", { className: "number" }, String(number)),
    );
    const summary = element(
      "tr",
      { className: "summary" },
      element("td", {}, opener),
      numbers,
      cell(record.key, "none"),
      cell(record.value, "tombstone"),
    );
    summary.addEventListener("click", (event) => {
      if (event.target !== opener && getSelection()?.type === "Range") return;
      const open = summary.nextElementSibling;
      opener.ariaExpanded = String(!open);
      if (open) return open.remove();
      const detail = recordDetail(this.view, record, this.format(), this.onSent);
      summary.after(element("tr", { className: "detail" }, element("td", { colSpan: 5 }, detail)));
    });
    return element("tbody", {}, summary);
  }
}
