// Numbers, times and names as people read them.

export const UNKNOWN = "–";
const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
/** @type {[string, number][]} */
const TIME_UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
  ["ms", 0.001],
];

/** @typedef {number | null | undefined} Figure */

/** @param {number} number */
const short = (number) => String(number >= 100 ? Math.round(number) : Number(number.toPrecision(3)));

/** @param {Figure} number */
export const count = (number) => number?.toLocaleString("en") ?? UNKNOWN;

/** @type {(number: number, noun: string) => string} */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {Figure} number */
export function size(number) {
  if (number === null || number === undefined) return UNKNOWN;
  const power = Math.min(SIZE_UNITS.length - 1, Math.floor(Math.log2(Math.max(number, 1)) / 10));
  return `${short(number / 1024 ** power)} ${SIZE_UNITS[power]}`;
}

/** @param {Figure} number */
export const rate = (number) => (number === null || number === undefined ? UNKNOWN : `${size(Math.round(number))}/s`);

/** @param {Figure} seconds */
export function duration(seconds) {
  if (seconds === null || seconds === undefined) return UNKNOWN;
  const [unit, length] = TIME_UNITS.find(([, length]) => seconds >= length) ?? (seconds ? ["ms", 0.001] : ["s", 1]);
  return `${short(seconds / length)} ${unit}`;
}

/**
 * In the browser's time zone. A producer may have set any number.
 * @param {number} epochMs
 */
export function localTime(epochMs) {
  const shifted = new Date(epochMs - new Date(epochMs).getTimezoneOffset() * 60000);
  if (epochMs < 0 || Number.isNaN(shifted.getTime())) return epochMs === -1 ? "no time" : String(epochMs);
  return shifted.toISOString().replace("T", " ").replace("Z", "");
}

/**
 * Spells out the characters that would hide, or reorder the text around them.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(/[^\P{Cc}\n\t]|[\u202a-\u202e\u2066-\u2069\ufeff]/gu, (character) => {
    return character === "\r" ? "\\r" : `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  });
}

/**
 * The sum, or null if any part is unknown.
 * @param {(number | null)[]} numbers
 */
export const total = (numbers) => numbers.reduce((sum, each) => (sum === null || each === null ? null : sum + each), 0);
