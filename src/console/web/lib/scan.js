// Reads a topic's partitions in steps, and merges their records by time.

import { call } from "./api.js";

const PAGE_RECORDS = 50;
const RANGES_PER_STEP = 200;

/** @typedef {{ range: ScanRange, found: StoredRecord[] }} Lane */

export class Scan {
  bytes = 0;

  /**
   * @param {string} topic
   * @param {ScanRange[]} ranges
   * @param {boolean} isBackwards
   * @param {string} search
   */
  constructor(topic, ranges, isBackwards, search) {
    this.request = { topic, is_backwards: isBackwards, search };
    /** @type {Lane[]} */
    this.lanes = ranges.filter(({ from, to }) => from < to).map((range) => ({ range, found: [] }));
    this.offsets = this.offsetsLeft;
  }

  get offsetsLeft() {
    return this.lanes.reduce((sum, { range }) => sum + Math.max(0, range.to - range.from), 0);
  }

  /** The offsets that have not been read, and the records that have not been taken. */
  get left() {
    return this.lanes.reduce((sum, { found }) => sum + found.length, this.offsetsLeft);
  }

  /**
   * Takes up to a page of records whose turn has come. If there is none, it takes one step first.
   * @param {AbortSignal} signal
   * @param {number} [most]
   */
  async next(signal, most = PAGE_RECORDS) {
    const ready = this.take(most, false);
    if (ready.length > 0 || this.left === 0) return ready;
    const lanes = this.#holdingBack(this.#first()).slice(0, RANGES_PER_STEP);
    const limit = Math.max(2, Math.min(PAGE_RECORDS, Math.ceil((4 * PAGE_RECORDS) / this.lanes.length)));
    const step = await call(
      "records/scan",
      { ...this.request, ranges: lanes.map(({ range }) => range), limit },
      signal,
    );
    for (const [index, range] of step.ranges.entries()) {
      Object.assign(lanes[index] ?? {}, {
        range,
        found: step.records.filter(({ partition }) => partition === range.partition),
      });
    }
    this.bytes += step.bytes;
    return this.take(most, false);
  }

  /**
   * @param {number} most
   * @param {boolean} isLast Whether to take records although another partition may still have one before them.
   */
  take(most, isLast) {
    const taken = [];
    for (let lane = this.#first(); lane && taken.length < most; lane = this.#first()) {
      if (!isLast && this.#holdingBack(lane).length > 0) break;
      taken.push(...lane.found.splice(0, 1));
    }
    return taken;
  }

  /**
   * Lower comes first. A partition that has not been read yet comes before all.
   * @param {Lane} lane
   */
  #rank({ range, found }) {
    const time = found[0]?.timestamp ?? range.reached_ms ?? null;
    return time === null ? -Number.MAX_VALUE : this.request.is_backwards ? -time : time;
  }

  /** The lane with the next record, of those that have been found. */
  #first() {
    const waiting = this.lanes.filter(({ found }) => found.length > 0);
    return waiting.reduce((best, lane) => (best && this.#rank(best) <= this.#rank(lane) ? best : lane), waiting.at(0));
  }

  /**
   * The lanes that may still find a record that comes before the next of `first`.
   * @param {Lane | undefined} first
   */
  #holdingBack(first) {
    const open = this.lanes.filter(({ range, found }) => found.length === 0 && range.from < range.to);
    return open
      .filter((lane) => !first || this.#rank(lane) < this.#rank(first))
      .sort((one, other) => this.#rank(one) - this.#rank(other));
  }
}
