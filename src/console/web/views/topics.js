// The list of topics, and creating one.

import { call } from "../lib/api.js";
import { badge, element, hashOf, link } from "../lib/dom.js";
import { ask, field, input, numberIn, pairsIn, textArea } from "../lib/form.js";
import { size } from "../lib/format.js";
import { action, heading, keepLoaded, remember } from "../lib/page.js";
import { list, numberColumn } from "../lib/table.js";

/** @param {TopicRow} topic */
export function topicHealth({ offline, under_replicated: behind }) {
  return offline
    ? badge("bad", `${offline} offline`)
    : behind
      ? badge("warn", `${behind} under-replicated`)
      : badge("good", "healthy");
}

/** @type {Column<TopicRow>[]} */
const COLUMNS = [
  { title: "Topic", cell: ({ topic }) => link(topic, "topics", topic), sortBy: ({ topic }) => topic },
  { title: "Health", cell: topicHealth, sortBy: (row) => -(row.offline * 1e6 + row.under_replicated) },
  numberColumn("Partitions", ({ partitions }) => partitions),
  numberColumn("Replicas", ({ replicas }) => replicas),
  numberColumn("Records, at most", ({ offsets }) => offsets),
  numberColumn("Size", ({ size_bytes }) => size_bytes, size),
];

function createTopic() {
  const [name, settings] = [input({ required: true }), textArea(3)];
  const counter = () => input({ type: "number", min: "1", placeholder: "The broker's default" });
  const [partitions, replicas] = [counter(), counter()];
  async function submit() {
    const topic = name.value.trim();
    await call("topic/create", {
      topic,
      partitions: numberIn(partitions),
      replicas: numberIn(replicas),
      settings: Object.fromEntries(pairsIn(settings.value)),
    });
    location.hash = hashOf("topics", topic);
    return `Created the topic ${topic}.`;
  }
  ask(
    { title: "Create a topic", verb: "Create", submit },
    field("Name", name),
    field("Partitions", partitions),
    field("Replicas", replicas),
    field("Settings", settings, "One on each line, such as retention.ms=30d or cleanup.policy=compact."),
  );
}

/** @param {View} view */
export function showTopics(view) {
  heading(view, "Topics", null, action(view, "Create topic", createTopic, "primary"));
  /** @type {TopicRow[]} */
  let all = [];
  const withInternal = input({ type: "checkbox", checked: view.query.has("internal") });
  const topics = list(view, {
    noun: "topics",
    columns: COLUMNS,
    textOf: ({ topic }) => topic,
    empty: "There are no topics yet, or none that you may see.",
    tools: element("label", {}, withInternal, " Show internal topics"),
  });
  const draw = (rows = all) => {
    all = rows;
    topics.show(rows.filter(({ internal, topic }) => withInternal.checked || !(internal || topic === "_schemas")));
  };
  withInternal.addEventListener("change", () => {
    remember(view, { internal: withInternal.checked ? "1" : "" });
    draw();
  });
  keepLoaded(view, topics.node, { load: () => call("topics", null, view.signal), draw, everyMs: 10000 });
}
