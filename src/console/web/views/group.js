// One group: its lag, its partitions and its members.

import { call } from "../lib/api.js";
import { chart } from "../lib/chart.js";
import { card, div, figures, hashOf, link, notice, redraw } from "../lib/dom.js";
import { askToDelete } from "../lib/form.js";
import { count, duration, total, UNKNOWN, visible } from "../lib/format.js";
import { action, heading, keepLoaded } from "../lib/page.js";
import { list, numberColumn } from "../lib/table.js";
import { groupKind, groupState, noteLag } from "./groups.js";
import { resetOffsets } from "./reset.js";

/** @type {Column<Member>[]} */
const MEMBER_COLUMNS = [
  { title: "Client", cell: ({ client_id }) => visible(client_id), sortBy: ({ client_id }) => client_id },
  { title: "Host", cell: ({ host }) => host.replace(/^\//, ""), sortBy: ({ host }) => host },
  { title: "Member id", cell: ({ id, instance }) => visible(instance ? `${id} (${instance})` : id), className: "mono" },
  numberColumn("Partitions", ({ assignment }) => assignment?.length),
];

/** @param {Sample[]} samples */
function trend(samples) {
  const known = samples.filter(({ values }) => values[0] !== null).slice(-10);
  const [first, last] = [known.at(0), known.at(-1)];
  if (!first || !last || first === last) return UNKNOWN;
  const perSecond = (1000 * ((last.values[0] ?? 0) - (first.values[0] ?? 0))) / (last.at - first.at);
  return perSecond === 0
    ? "Steady"
    : `${perSecond > 0 ? "Up" : "Down"} ${count(Number(Math.abs(perSecond).toPrecision(2)))}/s`;
}

/** @param {Group} described */
function summary({ group, partitions, backlogs }) {
  const read = partitions.filter(({ committed }) => committed !== null);
  const lag = total(read.map(({ lag }) => (lag === null ? null : Math.max(lag, 0))));
  const ages = read.flatMap(({ lag_seconds }) => lag_seconds ?? []);
  const oldest = ages.reduce((most, age) => Math.max(most, age), 0);
  const samples = noteLag(group.group, lag);
  /** @type {(name: string, of: "in_flight" | "waiting" | "dead_letters") => [string, Child][]} */
  const queued = (name, of) => (backlogs.length ? [[name, count(total(backlogs.map((each) => each[of])))]] : []);
  return [
    backlogs.map(
      ({ topic, partition, problem }) => problem && notice("bad", `Partition ${partition} of ${topic}: ${problem}`),
    ),
    figures([
      [groupKind(group), groupState(group)],
      ["Members", count(group.members.length)],
      ["Lag in records", count(lag)],
      ["Lag in time", ages.length === read.length ? duration(oldest) : oldest ? `over ${duration(oldest)}` : UNKNOWN],
      ["Trend", trend(samples)],
      ...queued("In flight", "in_flight"),
      ...queued("Waiting", "waiting"),
      ...queued("Unwritten dead letters", "dead_letters"),
    ]),
    card("Lag", chart(samples, ["records"], count, 10, 1120)),
  ];
}

/** @param {string} group */
function deleteGroup(group) {
  askToDelete(
    `Delete ${visible(group)}`,
    "This deletes the group and its offsets. Its consumers would start anew.",
    async () => {
      await call("group/delete", { group });
      location.hash = hashOf("groups");
      return "Deleted the group.";
    },
  );
}

/** @param {View} view */
export function showGroup(view) {
  const [group = ""] = view.names;
  /** @type {Group | undefined} */
  let known;
  const reset = action(view, "Reset offsets", () => known && resetOffsets(known, refresh));
  heading(
    view,
    group || "(no name)",
    ["Groups", "groups"],
    reset,
    action(view, "Delete group", () => deleteGroup(group), "danger"),
  );
  /** @param {PartitionLag} row */
  const clientOf = ({ member }) => visible(known?.group.members.find(({ id }) => id === member)?.client_id ?? UNKNOWN);
  /** @type {Column<PartitionLag>[]} */
  const columns = [
    { title: "Topic", cell: ({ topic }) => link(topic, "topics", topic), sortBy: ({ topic }) => topic },
    numberColumn("Partition", ({ partition }) => partition),
    numberColumn("Offset", ({ committed }) => committed),
    numberColumn("End", ({ end }) => end),
    numberColumn("Lag", ({ lag }) => lag),
    numberColumn("Lag in time", ({ lag_seconds }) => lag_seconds, duration),
    { title: "Client", cell: clientOf },
  ];
  const partitions = list(view, {
    title: "Partitions",
    noun: "partitions",
    columns,
    textOf: ({ topic }) => topic,
    empty: "The group has no offsets yet.",
  });
  const members = list(view, {
    title: "Members",
    noun: "members",
    prefix: "member-",
    columns: MEMBER_COLUMNS,
    textOf: ({ client_id, host, id }) => `${client_id} ${host} ${id}`,
    empty: "No consumer is connected.",
  });
  const top = div("stack");
  /** @param {Group} described */
  function draw(described) {
    known = described;
    redraw(top, summary(described));
    partitions.show(described.partitions);
    members.show(described.group.members);
  }
  const refresh = keepLoaded(view, div("stack", top, partitions.node, members.node), {
    load: () => call("group", { group }, view.signal),
    draw,
    everyMs: 3000,
  });
}
