// The difference between two texts, by lines.

/** Beyond this many pairs of lines, all that lies between the common start and end counts as changed. */
const MAX_PAIRS = 4000000;

/** @typedef {["-" | "+" | " ", string]} DiffLine */

/** @type {(mark: DiffLine[0], lines: string[]) => DiffLine[]} */
const marked = (mark, lines) => lines.map((line) => [mark, line]);

/** @type {(old: string[], next: string[]) => DiffLine[]} */
function byLongestCommonSubsequence(old, next) {
  const width = next.length + 1;
  const lengths = new Uint16Array((old.length + 1) * width);
  /** @type {(row: number, column: number) => number} */
  const at = (row, column) => lengths[row * width + column] ?? 0;
  for (let row = old.length - 1; row >= 0; row--) {
    for (let column = next.length - 1; column >= 0; column--) {
      lengths[row * width + column] =
        old[row] === next[column] ? at(row + 1, column + 1) + 1 : Math.max(at(row + 1, column), at(row, column + 1));
    }
  }
  /** @type {DiffLine[]} */
  const lines = [];
  let [row, column] = [0, 0];
  while (row < old.length && column < next.length) {
    const mark = old[row] === next[column] ? " " : at(row + 1, column) >= at(row, column + 1) ? "-" : "+";
    lines.push([mark, (mark === "+" ? next[column] : old[row]) ?? ""]);
    [row, column] = [row + Number(mark !== "+"), column + Number(mark !== "-")];
  }
  return [...lines, ...marked("-", old.slice(row)), ...marked("+", next.slice(column))];
}

/** @type {(before: string, after: string) => DiffLine[]} */
export function diff(before, after) {
  const [old, next] = [before.split("\n"), after.split("\n")];
  const shortest = Math.min(old.length, next.length);
  let [start, end] = [0, 0];
  while (start < shortest && old[start] === next[start]) start++;
  while (start + end < shortest && old.at(-1 - end) === next.at(-1 - end)) end++;
  const [removed, added] = [old.slice(start, old.length - end), next.slice(start, next.length - end)];
  const middle =
    removed.length * added.length > MAX_PAIRS
      ? [...marked("-", removed), ...marked("+", added)]
      : byLongestCommonSubsequence(removed, added);
  return [...marked(" ", old.slice(0, start)), ...middle, ...marked(" ", old.slice(old.length - end))];
}
