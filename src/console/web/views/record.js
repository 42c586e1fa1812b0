// One record in full, under its row in the list or as a view of its own.

import { call, messageOf } from "../lib/api.js";
import { button, card, div, element, link, notice, span, toast } from "../lib/dom.js";
import { save, whole } from "../lib/download.js";
import { field, select } from "../lib/form.js";
import { count, localTime, size, visible } from "../lib/format.js";
import { action, isRestricted, keepLoaded, remember } from "../lib/page.js";
import { bytesOf, FORMATS, render } from "../lib/parts.js";
import { table } from "../lib/table.js";
import { resendRecord } from "./send.js";
import { topicHeading } from "./topic.js";

const MAX_SHOWN_CHARACTERS = 500000;
const NEVER_MS = 2 ** 31 - 1;

/** @type {(name: string, part: Part | null, format: string) => HTMLElement} */
function section(name, part, format) {
  if (!part)
    return div("row", element("h2", {}, name), span("faint", name === "Value" ? "none: this is a tombstone" : "none"));
  const [text, form] = render(part, format, true);
  const isCut = text.length > MAX_SHOWN_CHARACTERS;
  const title = div(
    "row",
    element("h2", {}, name),
    span("faint", `${size(part.size_bytes)}, ${form}${isCut ? ", of which this is the start" : ""}`),
  );
  return div("field", title, text && element("pre", { tabIndex: 0 }, visible(text.slice(0, MAX_SHOWN_CHARACTERS))));
}

/**
 * @param {View} view
 * @param {StoredRecord} record
 * @param {string} format
 * @param {(() => void) | null} onSent Null in the record's own view.
 */
export function recordDetail(view, record, format, onSent) {
  const [[topic = ""], { partition, offset }] = [view.names, record];
  /** @type {Column<StoredRecord["headers"][number]>[]} */
  const columns = [
    { title: "Header", cell: ([name]) => visible(name), className: "mono" },
    {
      title: "Value",
      cell: ([, part]) => (part ? visible(render(part, format, false)[0]) : span("faint", "none")),
      className: "mono",
    },
  ];
  async function saveValue() {
    const { value } = await whole(topic, record);
    save(`${topic}-${partition}-${offset}.bin`, value ? [bytesOf(value)] : []);
  }
  const ownView =
    onSent &&
    link(
      record.is_whole ? "Link to this record" : "Show the whole record",
      "topics",
      topic,
      "records",
      partition,
      offset,
    );
  return div(
    "stack",
    !record.is_whole && notice("faint", "This record is large, and only its start is shown here."),
    section("Key", record.key, format),
    section("Value", record.value, format),
    record.headers.length > 0 && table(columns, record.headers),
    div(
      "row",
      action(view, "Resend", () => resendRecord({ topic, partition, offset }, onSent ?? (() => {}))),
      record.value && button("Download value", () => saveValue().catch((error) => toast(messageOf(error)))),
      ownView,
    ),
  );
}

/** @param {View} view */
export function showRecord(view) {
  const topic = topicHeading(view, "Records");
  if (isRestricted(view)) return;
  const [partition, offset] = [Number(view.names[1]), Number(view.names[2])];
  const [format, title, body] = [
    select(FORMATS, view.query.get("format")),
    element("h2", { className: "grow" }),
    div("stack"),
  ];
  /** @param {StoredRecord} record */
  function draw(record) {
    title.textContent = `Partition ${partition}, offset ${count(offset)}, ${localTime(record.timestamp)}`;
    body.replaceChildren(recordDetail(view, record, format.value, null));
    format.onchange = () => {
      remember(view, { format: format.value });
      draw(record);
    };
  }
  const content = card(null, div("row", title, field("Show as", format)), body);
  keepLoaded(view, content, {
    load: () => call("record", { topic, partition, offset }, view.signal),
    draw,
    everyMs: NEVER_MS,
  });
}
