// Polls status.json and draws it. Clients choose many of the names, so these are only inserted as text, never
// as HTML.
"use strict";

const POLL_MS = 1000;
const TIMEOUT_MS = 10000;
const WINDOW_MS = 120000;
const MAX_CELL_CHARS = 300;
const PLOT = { width: 600, height: 180, left: 64, top: 10, bottom: 22, right: 8 };
const UNKNOWN = "–";

const byId = (id) => document.getElementById(id);
const short = (number) => Number(number.toPrecision(3)).toString();
const count = (number) => number.toLocaleString("en");
const time = (seconds) => (seconds >= 1 ? `${short(seconds)} s` : `${short(seconds * 1000)} ms`);
const rate = (number) => `${bytes(number)}/s`;
const orUnknown = (value, format) => (value === null || value === undefined ? UNKNOWN : format(value));

function bytes(number) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log10(Math.max(number, 1)) / 3));
  return `${short(number / 1000 ** power)} ${units[power]}`;
}

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function svgElement(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.textContent = text;
  return made;
}

const textColumn = (title, value, isBad = () => false) => ({ title, text: value, isBad, kind: "" });
const numberColumn = (title, value, format = count, isBad = () => false) => (
  { title, text: (row) => orUnknown(value(row), format), isBad, kind: "number" }
);
const alertColumn = (title, value) => numberColumn(title, value, count, (row) => value(row) > 0);

function drawTable(id, rows, total, columns) {
  const table = byId(id);
  // Redrawing would clear a text selection that the user may be about to copy.
  if (!getSelection().isCollapsed && table.contains(getSelection().anchorNode)) return;
  table.replaceChildren();
  table.createTHead().insertRow().append(...columns.map((column) => element("th", column.title, column.kind)));
  const body = table.createTBody();
  for (const row of rows) {
    body.insertRow().append(...columns.map((column) => {
      const text = column.text(row) || UNKNOWN;
      const shown = text.length > MAX_CELL_CHARS ? `${text.slice(0, MAX_CELL_CHARS)}…` : text;
      return element("td", shown, `${column.kind} ${column.isBad(row) ? "bad" : ""}`);
    }));
  }
  if (total === 0) table.createCaption().textContent = "None yet.";
  if (total > rows.length) table.createCaption().textContent = `The first ${rows.length} of ${count(total)}.`;
}

function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].map((step) => step * magnitude).find((top) => top >= value);
}

function drawChart(id, samples, series, format, least) {
  const now = samples.at(-1)?.at ?? 0;
  const top = roundUp(Math.max(least, ...series.flatMap(({ key }) => samples.map((sample) => sample[key] ?? 0))));
  const x = (at) => PLOT.width - PLOT.right - ((now - at) / WINDOW_MS) * (PLOT.width - PLOT.left - PLOT.right);
  const y = (value) => PLOT.top + (1 - value / top) * (PLOT.height - PLOT.top - PLOT.bottom);
  const label = series.map(({ name }) => name).join(", ");
  const svg = svgElement("svg", { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": label });
  for (const value of [0, top / 2, top]) {
    svg.append(svgElement("line", { x1: PLOT.left, x2: x(now), y1: y(value), y2: y(value) }));
    svg.append(svgElement("text", { x: PLOT.left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)));
  }
  for (const [ago, text, anchor] of [[1, "2 min ago", "start"], [0.5, "1 min ago", "middle"], [0, "now", "end"]]) {
    svg.append(svgElement("text", { x: x(now - ago * WINDOW_MS), y: PLOT.height - 4, "text-anchor": anchor }, text));
  }
  const legend = element("p", "", "legend");
  series.forEach(({ key, name }, index) => {
    const steps = samples.map((sample, at) => {
      if (sample[key] === null) return "";
      const point = `${x(sample.at).toFixed(1)} ${y(sample[key]).toFixed(1)}`;
      return (samples[at - 1]?.[key] ?? null) === null ? `M${point}h0` : `L${point}`;
    });
    svg.append(svgElement("path", { d: steps.join(""), class: `line-${index}` }));
    legend.append(element("span", `● ${name} ${orUnknown(samples.at(-1)?.[key], format)}`, `line-${index}`));
  });
  byId(id).replaceChildren(legend, svg);
}

// Estimates a quantile of the samples that a histogram gained between two polls, by linear interpolation
// within a bucket. Returns null if there are none.
function quantile(share, bounds, before, after) {
  const gained = after.map((total, at) => total - before[at]);
  let rank = share * gained.reduce((sum, more) => sum + more);
  if (rank <= 0) return null;
  for (const [at, bound] of bounds.entries()) {
    const floor = bounds[at - 1] ?? 0;
    if (rank <= gained[at]) return floor + ((bound - floor) * rank) / gained[at];
    rank -= gained[at];
  }
  return bounds.at(-1);
}

function sampleBetween(before, after) {
  const seconds = (after.now_ms - before.now_ms) / 1000;
  const latency = (share, of) => quantile(share, after.latency.bounds, before.latency[of], after.latency[of]);
  return {
    at: after.now_ms,
    produced: (after.produced_bytes - before.produced_bytes) / seconds,
    fetched: (after.fetched_bytes - before.fetched_bytes) / seconds,
    median: latency(0.5, "produce"),
    tail: latency(0.99, "produce"),
    sync: latency(0.99, "fsync"),
    loads: after.shards.map((shard, id) => (shard.cpu_seconds - before.shards[id].cpu_seconds) / seconds),
  };
}

// Counters reset when the broker restarts.
function isSameRun(before, after) {
  return before?.shards.length === after.shards.length && before.now_ms < after.now_ms
    && before.produced_bytes <= after.produced_bytes && before.fetched_bytes <= after.fetched_bytes
    && before.shards[0].cpu_seconds <= after.shards[0].cpu_seconds;
}

function drawReadiness(text, isGood) {
  Object.assign(byId("verdict"), { textContent: text, className: isGood ? "" : "bad" });
}

function draw(status, samples) {
  document.title = `ringlane node ${status.node}`;
  drawReadiness(status.verdict, status.verdict === "ready");
  byId("facts").textContent = [
    `node ${status.node}`,
    `cluster ${status.cluster ?? UNKNOWN}`,
    `version ${status.version}`,
    `${orUnknown(status.resident_bytes, bytes)} of memory`,
    `${orUnknown(status.disk_free_bytes, bytes)} free on disk`,
  ].join(" · ");
  drawChart("throughput", samples, [{ key: "produced", name: "produced" }, { key: "fetched", name: "fetched" }], rate, 1000);
  const latencies = [{ key: "median", name: "produce p50" }, { key: "tail", name: "produce p99" }, { key: "sync", name: "fsync p99" }];
  drawChart("latency", samples, latencies, time, 0.001);
  drawTable("nodes", status.nodes, status.nodes.length, [
    textColumn("Node", (node) => `${node.id}`),
    textColumn("Address", (node) => node.address),
    textColumn("Rack", (node) => node.rack),
    textColumn("Role", (node) => (node.controls ? "controller" : node.votes ? "voter" : "broker")),
    textColumn("State", (node) => node.state, (node) => node.state !== "active"),
    numberColumn("Leads", (node) => node.leads),
    numberColumn("Replicas", (node) => node.replicas),
    numberColumn("Disk free", (node) => node.disk_free_bytes, bytes),
    numberColumn("Disk size", (node) => node.disk_total_bytes, bytes),
  ]);
  drawTable("shards", status.shards, status.shards.length, [
    textColumn("Shard", (shard) => `${shard.id}`),
    numberColumn("CPU", (shard) => samples.at(-1)?.loads[shard.id], (load) => `${Math.round(load * 100)}%`),
    numberColumn("Replicas", (shard) => shard.replicas),
    numberColumn("Connections", (shard) => shard.connections),
    numberColumn("In flight", (shard) => shard.memory_bytes, bytes),
    numberColumn("Stalls", (shard) => shard.stalls),
  ]);
  drawTable("topics", status.topics, status.topic_count, [
    textColumn("Topic", (topic) => topic.name),
    numberColumn("Partitions", (topic) => topic.partitions),
    numberColumn("Replicas", (topic) => topic.replicas),
    alertColumn("Under-replicated", (topic) => topic.under_replicated),
    alertColumn("Offline", (topic) => topic.offline),
    numberColumn("Offsets kept", (topic) => topic.offsets),
    numberColumn("Size, all replicas", (topic) => topic.size_bytes, bytes),
  ]);
  drawTable("groups", status.groups, status.group_count, [
    textColumn("Group", (group) => group.id),
    textColumn("State", (group) => group.state),
    numberColumn("Members", (group) => group.members),
    textColumn("Client ids", (group) => [...new Set(group.clients)].join(", ")),
    textColumn("Topics", (group) => group.topics.join(", ")),
    numberColumn("Lag", (group) => group.lag),
  ]);
}

async function poll() {
  let [last, samples] = [null, []];
  for (;;) {
    try {
      // Leave out any user and password in the page's URL, because fetch rejects them.
      const address = new URL("status.json", location.origin + location.pathname);
      const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
      if (!response.ok) throw new Error(await response.text());
      const status = await response.json();
      samples = isSameRun(last, status) ? [...samples, sampleBetween(last, status)] : [];
      samples = samples.filter((sample) => sample.at >= status.now_ms - WINDOW_MS);
      last = status;
      draw(status, samples);
      document.querySelector("main").className = "";
    } catch (error) {
      drawReadiness(`no response: ${error.message}`, false);
      document.querySelector("main").className = "stale";
    }
    await new Promise((resume) => setTimeout(resume, POLL_MS));
  }
}

poll();
