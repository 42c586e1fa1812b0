// The form that says which records to show, and the offsets that it stands for.

import { call } from "../lib/api.js";
import { div, element } from "../lib/dom.js";
import { field, input, numberIn, select } from "../lib/form.js";
import { localTime } from "../lib/format.js";
import { remember } from "../lib/page.js";
import { FORMATS } from "../lib/parts.js";
import { table } from "../lib/table.js";

/** @type {[string, string][]} */
const STARTS = [
  ["", "Newest first"],
  ["oldest", "Oldest first"],
  ["time", "From a time"],
  ["offset", "From an offset"],
];
const EXAMPLES = [
  ['timeout "out of stock"', "Both are somewhere in the key, the value or the headers. Case matters."],
  ["key=order-7", "The key is exactly this."],
  ["value:failed", "The value contains this."],
  ["value.user.id=42", "This member of a value in JSON, or with a schema, is exactly this."],
  ["header.source=web", "This header has exactly this value."],
  ["!key:test", "The key does not contain this."],
];

function searchHelp() {
  /** @type {Column<string[]>[]} */
  const columns = [
    { title: "Search", cell: ([example]) => example, className: "mono tight" },
    { title: "Finds the records where", cell: ([, meaning]) => meaning },
  ];
  return element("details", {}, element("summary", {}, "How to search"), table(columns, EXAMPLES));
}

export class RecordQuery {
  /**
   * @param {View} view
   * @param {() => void} onSubmit
   */
  constructor(view, onSubmit) {
    /** @param {string} name */
    const stored = (name) => view.query.get(name) ?? "";
    this.view = view;
    this.search = input({
      type: "search",
      value: stored("search"),
      placeholder: "Text, key=…, value.field=…, header.name=…",
    });
    this.start = select(STARTS, stored("start"));
    this.time = input({
      type: "datetime-local",
      step: "1",
      value: localTime(Number(stored("time")) || Date.now() - 3600000).slice(0, 19),
    });
    this.offset = input({ type: "number", min: "0", value: stored("offset") || "0" });
    this.partition = select([["", "All"], ...(stored("partition") ? [stored("partition")] : [])], stored("partition"));
    this.format = select(FORMATS, stored("format"));
    const [timeField, offsetField] = [field("Time", this.time), field("Offset", this.offset)];
    const arrange = () => {
      [timeField.hidden, offsetField.hidden] = [this.start.value !== "time", this.start.value !== "offset"];
    };
    arrange();
    const form = element(
      "form",
      { className: "toolbar" },
      div("grow", field("Search", this.search)),
      [
        field("Start", this.start),
        timeField,
        offsetField,
        field("Partition", this.partition),
        field("Show as", this.format),
      ],
      element("button", { className: "primary" }, "Search"),
    );
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      onSubmit();
    });
    this.start.addEventListener("change", arrange);
    for (const control of [this.start, this.partition]) control.addEventListener("change", onSubmit);
    this.node = div("field", form, searchHelp());
  }

  get isBackwards() {
    return this.start.value === "";
  }

  /** Fixes what the form says now, in the URL too. */
  submit() {
    const [start, partition] = [this.start.value, this.partition.value];
    const time = start === "time" ? new Date(this.time.value).getTime() || 0 : null;
    const offset = start === "offset" ? numberIn(this.offset) : null;
    remember(this.view, {
      search: this.search.value,
      start,
      partition,
      time: String(time ?? ""),
      offset: String(offset ?? ""),
    });
    return { search: this.search.value, partition, time, offset };
  }

  /**
   * The offsets to read, and the partitions that have no leader to ask.
   * @param {ReturnType<RecordQuery["submit"]>} wanted
   * @param {AbortSignal} signal
   */
  async ranges({ partition: only, time, offset }, signal) {
    const all = await call("records/ranges", { topic: this.view.names[0] ?? "", time }, signal);
    if (this.partition.length !== all.length + 1 || only) {
      const chosen = this.partition.value;
      const numbers = all.map(({ partition }) => String(partition));
      if (only && !numbers.includes(only)) throw new Error(`This topic has no partition ${only}.`);
      if (this.partition.length !== all.length + 1)
        this.partition.replaceChildren(...select([["", "All"], ...numbers]).children);
      this.partition.value = chosen;
    }
    const chosen = all.filter(({ partition }) => !only || String(partition) === only);
    return {
      ranges: chosen.flatMap(({ partition, start, end }) =>
        start === null || end === null ? [] : [{ partition, from: Math.max(start, offset ?? 0), to: end }],
      ),
      offline: chosen.filter(({ start, end }) => start === null || end === null).map(({ partition }) => partition),
    };
  }
}
