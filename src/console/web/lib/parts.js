// A record's key, value or header as text, JSON or hex.

const HEX_LINE_BYTES = 16;
const MAX_INDENT = 40;

/** @type {[string, string][]} */
export const FORMATS = [
  ["", "Automatic"],
  ["text", "Text"],
  ["json", "JSON"],
  ["hex", "Hex"],
];

/** @param {Part} part */
export const bytesOf = ({ base64 }) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

/**
 * Null unless it is UTF-8. A part that was cut may end within a character.
 * @param {Part} part
 */
export function textOf(part) {
  const bytes = bytesOf(part);
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes, {
      stream: bytes.length < part.size_bytes,
    });
  } catch {
    return null;
  }
}

/**
 * Null unless `text` is JSON. It only moves blanks, since parsing would round large numbers.
 * @param {string} text
 */
export function indented(text) {
  try {
    JSON.parse(text);
  } catch {
    return null;
  }
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (token === "{" || token === "[" || token === ",") return token + newLine();
    if (token === "}" || token === "]") return newLine() + token;
    return token === ":" ? ": " : token.trim();
  });
}

/** @param {Uint8Array} bytes */
const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** @param {Uint8Array} bytes */
function hexDump(bytes) {
  const lines = [];
  for (let at = 0; at < bytes.length; at += HEX_LINE_BYTES) {
    const line = bytes.subarray(at, at + HEX_LINE_BYTES);
    const letters = Array.from(line, (byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "."));
    lines.push(`${at.toString(16).padStart(6, "0")}  ${hex(line).padEnd(3 * HEX_LINE_BYTES)} ${letters.join("")}`);
  }
  return lines.join("\n");
}

/**
 * The text to show, and the name of the form that it is in.
 * @param {Part} part
 * @param {string} format One of `FORMATS`.
 * @param {boolean} isExpanded Whether it may take several lines.
 * @returns {[string, string]}
 */
export function render(part, format, isExpanded) {
  if (format === "text") return [new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytesOf(part)), "text"];
  const text = format === "hex" ? null : (part.decoded ?? textOf(part));
  if (text === null || (!format && text.includes("\0"))) return [(isExpanded ? hexDump : hex)(bytesOf(part)), "hex"];
  const json = isExpanded ? indented(text) : null;
  const plain = format === "json" ? "text, not JSON" : "text";
  return [json ?? text, part.decoded ? "decoded by its schema" : json ? "JSON" : plain];
}
