// A topic's partitions, and adding more.

import { call } from "../lib/api.js";
import { badge, div, element, figures, hashOf, redraw, span } from "../lib/dom.js";
import { ask, field, input, numberIn } from "../lib/form.js";
import { count, size } from "../lib/format.js";
import { action, keepLoaded } from "../lib/page.js";
import { list, numberColumn } from "../lib/table.js";
import { topicHeading } from "./topic.js";
import { topicHealth } from "./topics.js";

/** @param {View} view */
export function showPartitions(view) {
  let known = 0;
  const topic = topicHeading(view, "Partitions", action(view, "Add partitions", addPartitions));
  /** @type {Column<PartitionRow>[]} */
  const columns = [
    {
      title: "Partition",
      cell: ({ partition }) =>
        element("a", { href: `${hashOf("topics", topic)}?partition=${partition}` }, String(partition)),
      sortBy: ({ partition }) => partition,
    },
    {
      title: "Leader",
      cell: ({ leader }) => (leader === null ? badge("bad", "offline") : String(leader)),
      sortBy: ({ leader }) => leader,
    },
    { title: "Replicas", cell: ({ replicas }) => replicas.join(", ") },
    {
      title: "In sync",
      cell: ({ replicas, isr }) => span(isr.length < replicas.length ? "warn" : "", isr.join(", ") || "none"),
    },
    numberColumn("Start", ({ start }) => start),
    numberColumn("End", ({ end }) => end),
    numberColumn("Size", ({ size_bytes }) => size_bytes, size),
  ];
  const partitions = list(view, {
    noun: "partitions",
    columns,
    textOf: ({ partition }) => String(partition),
    empty: "It has no partitions.",
  });
  const summary = div("stack");
  /** @param {Topic} described */
  function draw({ summary: row, partitions: rows }) {
    known = row.partitions;
    redraw(
      summary,
      figures([
        ["Health", topicHealth(row)],
        ["Partitions", count(known)],
        ["Replicas", count(row.replicas)],
        ["Records, at most", count(row.offsets)],
        ["Size", size(row.size_bytes)],
      ]),
    );
    partitions.show(rows);
  }
  const refresh = keepLoaded(view, div("stack", summary, partitions.node), {
    load: () => call("topic", { topic }, view.signal),
    draw,
    everyMs: 5000,
  });

  function addPartitions() {
    const wanted = input({ type: "number", required: true, min: String(known + 1), value: String(known + 1) });
    async function submit() {
      await call("topic/alter", { topic, partitions: numberIn(wanted) });
      await refresh();
      return `The topic now has ${wanted.value} partitions.`;
    }
    ask(
      { title: "Add partitions", verb: "Add", submit },
      field("Partitions in all", wanted, "Keys then map to other partitions, and partitions cannot be removed again."),
    );
  }
}
