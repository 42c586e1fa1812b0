// Saves records as files.

import { call } from "./api.js";
import { element } from "./dom.js";
import { textOf } from "./parts.js";

const MAX_BYTES = 256 * 2 ** 20;
const KEEP_URL_MS = 60000;
const FORMULA_START = /^(?=[\t\r])|(?<=^|[;\t\r\n])(?=(?:[^\S\t\r\n]|[\0"])*[=+\-@＝＋－＠])/g;

/** @type {(name: string, parts: BlobPart[]) => void} */
export function save(name, parts) {
  const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_URL_MS);
}

/** @type {(topic: string, record: StoredRecord) => Promise<StoredRecord>} */
export async function whole(topic, record) {
  const { partition, offset } = record;
  const found = record.is_whole ? record : await call("record", { topic, partition, offset });
  if (!found.is_whole)
    throw new Error(`The record at offset ${offset} is too large for the console. Use ringlane consume.`);
  return found;
}

/** @param {Part | null} part */
const readable = (part) => (part ? (part.decoded ?? textOf(part) ?? `base64:${part.base64}`) : "");

/**
 * A spreadsheet would run a cell that starts like a formula, unless an apostrophe comes first. One that splits at
 * semicolons or tabs ignores these quotes, so a cell can also start after such a character or a line break.
 * @param {string} text
 */
const cell = (text) => `"${text.replace(FORMULA_START, "'").replaceAll('"', '""')}"`;

/** @param {StoredRecord} record */
function csvRow({ partition, offset, timestamp, key, value, headers }) {
  const named = headers.map(([name, part]) => `${name}=${readable(part)}`).join("\n");
  return `${[partition, offset, new Date(timestamp).toJSON() ?? timestamp, ...[readable(key), readable(value), named].map(cell)].join(",")}\r\n`;
}

/**
 * As `ringlane consume --json` prints it.
 * @type {(topic: string, record: StoredRecord) => string}
 */
function jsonLine(topic, { partition, offset, timestamp, key, value, headers }) {
  const named = headers.map(([name, part]) => ({ name, value: part?.base64 ?? null }));
  return `${JSON.stringify({ topic, partition, offset, timestamp, key: key?.base64 ?? null, value: value?.base64 ?? null, headers: named })}\n`;
}

/** @type {(topic: string, records: StoredRecord[], format: "csv" | "jsonl") => Promise<void>} */
export async function download(topic, records, format) {
  // Without the byte-order mark, Excel takes the file for Windows-1252.
  const lines = format === "csv" ? ["\ufeffpartition,offset,time,key,value,headers\r\n"] : [];
  // JSON lines are oldest first, so that producing them again keeps their order.
  const ordered =
    format === "csv"
      ? records
      : records.toSorted((one, other) => one.partition - other.partition || one.offset - other.offset);
  let bytes = 0;
  for (const listed of ordered) {
    const record = await whole(topic, listed);
    const line = format === "csv" ? csvRow(record) : jsonLine(topic, record);
    bytes += line.length;
    if (bytes > MAX_BYTES) throw new Error("These records are too large for a download. Use ringlane consume.");
    lines.push(line);
  }
  save(`${topic}.${format}`, lines);
}
