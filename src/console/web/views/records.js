// A topic's records: browsing, searching, following and downloading them.

import { messageOf, pause } from "../lib/api.js";
import { button, card, div, element, notice, span, state, toast } from "../lib/dom.js";
import { download } from "../lib/download.js";
import { count, counted, size } from "../lib/format.js";
import { action, isRestricted, remember } from "../lib/page.js";
import { Scan } from "../lib/scan.js";
import { RecordQuery } from "./record-query.js";
import { MAX_ROWS, RecordTable } from "./record-table.js";
import { sendRecord } from "./send.js";
import { topicHeading } from "./topic.js";

const PAGE_RECORDS = 50;
/** A search pauses after reading this much, until the user asks for more. */
const MAX_RUN_BYTES = 2 * 2 ** 30;
const LIVE_PAUSE_MS = 1000;
/** Of what has arrived since the last look, a live tail reads at most this much. */
const MAX_LIVE_BYTES = 32 * 2 ** 20;

class RecordBrowser {
  /** @type {Scan | null} */
  scan = null;
  running = new AbortController();

  /** @param {View} view */
  constructor(view) {
    this.view = view;
    this.topic = view.names[0] ?? "";
    this.query = new RecordQuery(view, () => this.restart());
    this.rows = new RecordTable(
      view,
      () => this.query.format.value,
      () => this.showSent(),
    );
    this.query.format.addEventListener("change", () => {
      remember(view, { format: this.query.format.value });
      this.rows.replace(this.rows.records);
    });
    this.progress = element("progress", { ariaLabel: "Progress of the search" });
    this.status = element("span", { className: "faint", role: "status" });
    this.problems = div("stack");
    this.empty = state();
    this.stop = button("Stop", () => this.running.abort());
    this.more = button("Show more", () =>
      this.scan && !this.isLive ? this.run((signal) => this.readPage(signal)) : this.restart(),
    );
    this.live = Object.assign(
      button("Live tail", () => this.setLive(!this.isLive)),
      { ariaPressed: String(view.query.has("live")) },
    );
    const downloads = [
      button("Download CSV", () => this.save("csv")),
      button("Download JSON", () => this.save("jsonl")),
    ];
    const tools = div("row", this.progress, this.status, this.stop, span("grow"), this.live, downloads);
    view.root.append(
      card(null, this.query.node),
      this.problems,
      card(null, tools, this.rows.node, this.empty, this.more),
    );
    view.signal.addEventListener("abort", () => this.running.abort());
  }

  /** @returns {boolean} */
  get isLive() {
    return this.live.ariaPressed === "true";
  }

  /** @param {boolean} isLive */
  setLive(isLive) {
    this.live.ariaPressed = String(isLive);
    remember(this.view, { live: isLive ? "1" : "" });
    if (!isLive) return this.running.abort();
    this.query.start.value = "";
    this.query.start.dispatchEvent(new Event("change"));
  }

  showSent() {
    if (!this.isLive && this.query.isBackwards) this.restart();
  }

  /** @param {"csv" | "jsonl"} format */
  save(format) {
    if (this.rows.records.length === 0) return toast("There are no records in the list to download.");
    download(this.topic, [...this.rows.records], format).catch((error) => toast(messageOf(error)));
  }

  restart() {
    if (this.isLive && !this.query.isBackwards) this.setLive(false);
    const wanted = this.query.submit();
    this.scan = null;
    this.rows.replace([]);
    this.run(async (signal) => {
      const { ranges, offline } = await this.query.ranges(wanted, signal);
      if (offline.length > 0)
        this.problems.append(
          notice("warn", `These partitions have no leader, and are left out: ${offline.join(", ")}.`),
        );
      this.scan = new Scan(this.topic, ranges, this.query.isBackwards, wanted.search);
      if (this.isLive) await this.follow(wanted, ranges, offline, signal);
      else await this.readPage(signal);
    });
  }

  /**
   * Stops the work that is running, and shows the progress of this one.
   * @param {(signal: AbortSignal) => Promise<void>} work
   */
  async run(work) {
    this.running.abort();
    const own = new AbortController();
    this.running = own;
    this.problems.replaceChildren();
    this.drawProgress(true);
    let hasFailed = false;
    await work(own.signal).catch((error) => {
      hasFailed = !own.signal.aborted;
      if (hasFailed) this.problems.append(notice("bad", messageOf(error)));
    });
    if (this.running !== own) return;
    // What a stopped search has found is shown, although other partitions may have records before it.
    if (own.signal.aborted && this.scan?.request.search)
      this.rows.append(this.scan.take(MAX_ROWS - this.rows.records.length, true));
    this.drawProgress(false);
    this.empty.hidden ||= hasFailed;
    if (hasFailed) Object.assign(this.more, { hidden: false, textContent: "Try again" });
  }

  /** @type {(signal: AbortSignal, maxBytes?: number) => Promise<void>} */
  async readPage(signal, maxBytes = MAX_RUN_BYTES) {
    const { scan, rows } = this;
    const [goal, lastByte] = [Math.min(rows.records.length + PAGE_RECORDS, MAX_ROWS), (scan?.bytes ?? 0) + maxBytes];
    while (scan && scan.left > 0 && rows.records.length < goal && scan.bytes < lastByte) {
      const found = await scan.next(signal, goal - rows.records.length);
      signal.throwIfAborted();
      rows.append(found);
      this.drawProgress(true);
    }
    if (scan?.request.search && scan.bytes >= lastByte) rows.append(scan.take(goal - rows.records.length, true));
  }

  /**
   * @param {ReturnType<RecordQuery["submit"]>} wanted
   * @param {ScanRange[]} known
   * @param {number[]} offline
   * @param {AbortSignal} signal
   */
  async follow(wanted, known, offline, signal) {
    await this.readPage(signal, MAX_LIVE_BYTES);
    const ends = new Map(known.map(({ partition, to }) => [partition, to]));
    const hadNoLeader = new Set(offline);
    const older = this.scan?.request.search && this.scan.bytes >= MAX_LIVE_BYTES ? this.scan.offsetsLeft : 0;
    const unsearched = `The live tail did not search the ${count(older)} oldest offsets. Turn it off to search them.`;
    const notices = older > 0 ? [notice("warn", unsearched)] : [];
    this.problems.append(...notices);
    let skipped = 0;
    this.scan = null;
    while (!signal.aborted) {
      this.drawProgress(true, skipped);
      await pause(LIVE_PAUSE_MS, signal);
      try {
        const { ranges } = await this.query.ranges(wanted, signal);
        for (const { partition, to } of ranges) if (hadNoLeader.delete(partition)) ends.set(partition, to);
        const fresh = ranges.map((range) => ({ ...range, from: Math.max(range.from, ends.get(range.partition) ?? 0) }));
        const [scan, found] = [new Scan(this.topic, fresh, true, wanted.search), /** @type {StoredRecord[]} */ ([])];
        while (scan.left > 0 && found.length < 4 * PAGE_RECORDS && scan.bytes < MAX_LIVE_BYTES)
          found.push(...(await scan.next(signal)));
        signal.throwIfAborted();
        for (const { partition, to } of ranges) ends.set(partition, to);
        skipped += scan.left;
        this.rows.prepend(found);
        this.problems.replaceChildren(...notices);
      } catch (error) {
        signal.throwIfAborted();
        this.problems.replaceChildren(notice("bad", `${messageOf(error)} Trying again…`));
      }
    }
  }

  /** @type {(isRunning: boolean, skipped?: number) => void} */
  drawProgress(isRunning, skipped = 0) {
    const { scan, rows } = this;
    const isFollowing = isRunning && this.isLive;
    const isFull = rows.records.length >= MAX_ROWS;
    const searched = scan?.request.search
      ? `, after searching ${count(scan.offsets - scan.offsetsLeft)} of ${count(scan.offsets)} offsets (${size(scan.bytes)})`
      : "";
    const live = skipped
      ? `. Following, and ${count(skipped)} offsets came too fast to show`
      : ". Following new records";
    const limit = isFull && !isFollowing ? ". The list is full; narrow the search to see others" : "";
    const hadFocus = document.activeElement === this.stop || document.activeElement === this.more;
    this.status.textContent = counted(rows.records.length, "record") + searched + (isFollowing ? live : "") + limit;
    this.progress.value = scan?.offsets ? 1 - scan.offsetsLeft / scan.offsets : 0;
    this.progress.hidden = this.stop.hidden = !isRunning || isFollowing;
    this.more.hidden = isRunning || isFull || !scan?.left;
    this.more.textContent = scan?.request.search ? "Search further" : "Show more";
    this.empty.hidden = rows.records.length > 0;
    this.empty.textContent = isFollowing ? "Waiting for records…" : isRunning ? "Reading…" : this.whyEmpty();
    if (hadFocus) (this.stop.hidden ? this.more : this.stop).focus({ preventScroll: true });
  }

  whyEmpty() {
    if (this.scan?.request.search)
      return this.scan.left ? "Nothing has matched so far." : "No record matches this search.";
    if (this.scan?.left) return "Stopped before the first record.";
    return this.query.isBackwards || this.query.start.value === "oldest"
      ? "There are no records here yet."
      : "There are no records from there on.";
  }
}

/** @param {View} view */
export function showRecords(view) {
  const topic = topicHeading(
    view,
    "Records",
    action(view, "Send record", () => sendRecord(topic, () => browser?.showSent()), "primary"),
  );
  const browser = isRestricted(view) ? null : new RecordBrowser(view);
  browser?.restart();
}
