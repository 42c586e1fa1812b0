// The cluster: its health, its traffic, its nodes and their disks.

import { fetchStatus } from "../lib/api.js";
import { addSample, chart } from "../lib/chart.js";
import { badge, card, div, figures, link, notice, redraw, span } from "../lib/dom.js";
import { count, duration, rate, size, UNKNOWN, visible } from "../lib/format.js";
import { heading, keepLoaded } from "../lib/page.js";
import { numberColumn, table } from "../lib/table.js";

const LOW_DISK_SHARE = 0.1;
const MAX_NAMED_TOPICS = 10;

/** @type {Sample[]} */
const traffic = [];
/** @type {Sample[]} */
const latency = [];
/** @type {Status | undefined} */
let previous;

/**
 * How fast a counter grew. Null if either value is unknown, or the node has restarted.
 * @type {(before: number | undefined, after: number | undefined, seconds: number) => number | null}
 */
function growth(before, after, seconds) {
  return before === undefined || after === undefined || after < before || !(seconds > 0)
    ? null
    : (after - before) / seconds;
}

/**
 * Of the samples that a histogram has gained, by linear interpolation within a bucket.
 * @type {(share: number, bounds: number[], before: number[] | undefined, after: number[]) => number | null}
 */
function quantile(share, bounds, before, after) {
  const gained = after.map((total, at) => total - (before?.[at] ?? total));
  let rank = share * gained.reduce((sum, more) => sum + more, 0);
  if (rank <= 0) return null;
  for (const [at, bound] of bounds.entries()) {
    const [floor, here] = [bounds[at - 1] ?? 0, gained[at] ?? 0];
    if (rank <= here) return floor + ((bound - floor) * rank) / here;
    rank -= here;
  }
  return bounds.at(-1) ?? null;
}

/** @param {Status} status */
function health(status) {
  const down = status.nodes.filter(({ state }) => state !== "active");
  const ailing = status.topics.filter((topic) => topic.offline + topic.under_replicated > 0).slice(0, MAX_NAMED_TOPICS);
  const troubles = [
    status.offline > 0 && `${count(status.offline)} offline`,
    status.under_replicated > 0 && `${count(status.under_replicated)} under-replicated`,
  ];
  const problems = [
    status.verdict !== "ready" && notice(status.ready ? "warn" : "bad", `Node ${status.node}: ${status.verdict}.`),
    down.length > 0 && notice("warn", `${down.map(({ id, state }) => `node ${id} is ${state}`).join(", ")}.`),
    ailing.length > 0 &&
      notice(
        status.offline ? "bad" : "warn",
        `Partitions: ${troubles.filter(Boolean).join(" and ")}, in `,
        ailing.map(({ name }, index) => [index > 0 && ", ", link(name, "topics", name, "partitions")]),
        ".",
      ),
  ].filter(Boolean);
  const verdict =
    status.offline || !status.ready
      ? span("bad", "Failing")
      : problems.length
        ? span("warn", "Degraded")
        : span("good", "Healthy");
  const age = status.bucket?.restore_point_age_ms ?? null;
  const summary = figures([
    ["Health", verdict],
    ["Nodes running", `${status.nodes.length - down.length} of ${status.nodes.length}`],
    ["Topics, with internal", Object.assign(link(count(status.topic_count)), { hash: "#/topics?internal=1" })],
    ["Partitions", count(status.partition_count)],
    ["Groups", link(count(status.group_count), "groups")],
    ["Last backup", age === null ? span("faint", status.bucket ? "None" : "No bucket") : `${duration(age / 1000)} ago`],
  ]);
  return [problems, summary];
}

/** @param {ClusterNode} node */
function disk({ disk_free_bytes: free, disk_total_bytes: all }) {
  return free === null || all === null
    ? UNKNOWN
    : span(free < LOW_DISK_SHARE * all ? "bad" : "", `${size(free)} of ${size(all)}`);
}

/** @param {Status} status */
function content(status) {
  const before = previous;
  const seconds = (status.now_ms - (before?.now_ms ?? status.now_ms)) / 1000;
  /** @type {(counter: "produced_bytes" | "fetched_bytes") => (node: ClusterNode) => number | null} */
  const rateOf = (counter) => (node) =>
    growth(before?.nodes.find(({ id }) => id === node.id)?.traffic?.[counter], node.traffic?.[counter], seconds);
  const [produced, fetched] = [rateOf("produced_bytes"), rateOf("fetched_bytes")];
  addSample(
    traffic,
    [produced, fetched].map((of) => (before ? status.nodes.reduce((sum, node) => sum + (of(node) ?? 0), 0) : null)),
  );
  /** @type {(share: number, of: "produce" | "fsync") => number | null} */
  const time = (share, of) => quantile(share, status.latency.bounds, before?.latency[of], status.latency[of]);
  addSample(latency, [time(0.5, "produce"), time(0.99, "produce"), time(0.99, "fsync")]);
  previous = status;
  /** @type {Column<ClusterNode>[]} */
  const nodeColumns = [
    { title: "Node", cell: ({ id }) => String(id) },
    { title: "State", cell: ({ state }) => badge(state === "active" ? "good" : "bad", state) },
    {
      title: "Roles",
      cell: (node) =>
        [node.address && "broker", node.controls ? "controller" : node.votes && "voter"].filter(Boolean).join(", "),
    },
    { title: "Address", cell: ({ address }) => address ?? UNKNOWN },
    { title: "Rack", cell: ({ rack }) => visible(rack ?? UNKNOWN) },
    numberColumn("Leads", ({ leads }) => leads),
    numberColumn("Replicas", ({ replicas }) => replicas),
    numberColumn("Produced", produced, rate),
    numberColumn("Fetched", fetched, rate),
    { title: "Disk free", cell: disk, className: "number" },
  ];
  /** @type {Column<Status["shards"][number]>[]} */
  const shardColumns = [
    { title: "Shard", cell: ({ id }) => String(id) },
    numberColumn(
      "CPU",
      ({ id, cpu_seconds }) => growth(before?.shards[id]?.cpu_seconds, cpu_seconds, seconds),
      (load) => (typeof load === "number" ? `${Math.round(100 * load)}%` : UNKNOWN),
    ),
    numberColumn("Replicas", ({ replicas }) => replicas),
    numberColumn("Connections", ({ connections }) => connections),
    numberColumn("Stalls", ({ stalls }) => stalls),
  ];
  return [
    health(status),
    div(
      "columns",
      card("Traffic of the cluster", chart(traffic, ["produced", "fetched"], rate, 1024)),
      card(`Latency on node ${status.node}`, chart(latency, ["produce p50", "p99", "fsync p99"], duration, 0.001)),
    ),
    card("Nodes", table(nodeColumns, status.nodes)),
    card(`Shards of node ${status.node}`, table(shardColumns, status.shards)),
    span(
      "faint",
      `Cluster ${status.cluster ?? UNKNOWN} · node ${status.node} runs ringlane ${status.version} in ${size(status.resident_bytes)} of memory`,
    ),
  ];
}

/** @param {View} view */
export function showCluster(view) {
  heading(view, "Cluster", null);
  const body = div("stack");
  keepLoaded(view, body, {
    load: () => fetchStatus(view.signal),
    draw: (status) => redraw(body, content(status)),
    everyMs: 2000,
  });
}
