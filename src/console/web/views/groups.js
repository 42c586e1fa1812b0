// The list of consumer groups and share groups.

import { call } from "../lib/api.js";
import { addSample, sparkline } from "../lib/chart.js";
import { badge, link } from "../lib/dom.js";
import { visible } from "../lib/format.js";
import { heading, keepLoaded } from "../lib/page.js";
import { list, numberColumn } from "../lib/table.js";

/**
 * Each group's lag, for as long as the console has been looking.
 * @type {Map<string, Sample[]>}
 */
let trends = new Map();

/** @type {(group: string, lag: number | null) => Sample[]} */
export function noteLag(group, lag) {
  trends.set(group, addSample(trends.get(group) ?? [], [lag]));
  return trends.get(group) ?? [];
}

/** @param {GroupSummary} group */
export const groupState = ({ state }) =>
  state === "Empty" ? badge("faint", "No members") : badge(state === "Stable" ? "good" : "warn", state);

/** @param {GroupSummary} group */
export function groupKind({ group_protocol: protocol, protocol_type: type }) {
  if (protocol === "share") return "Queue (share group)";
  return type && type !== "consumer" ? visible(type) : `Consumers (${protocol})`;
}

/** @type {Column<GroupRow>[]} */
const COLUMNS = [
  {
    title: "Group",
    cell: ({ group }) => link(visible(group) || "(no name)", "groups", group),
    sortBy: ({ group }) => group,
  },
  { title: "State", cell: groupState, sortBy: ({ state }) => state },
  { title: "Kind", cell: groupKind, sortBy: groupKind },
  numberColumn("Lag", ({ lag }) => lag),
  { title: "Trend", cell: ({ group }) => sparkline(trends.get(group) ?? []), className: "number tight" },
];

/** @param {View} view */
export function showGroups(view) {
  heading(view, "Groups", null);
  const empty = "There are no groups yet, or none that you may see. A group appears when its first consumer joins.";
  const groups = list(view, { noun: "groups", columns: COLUMNS, textOf: ({ group }) => group, empty });
  /** @param {GroupRow[]} rows */
  function draw(rows) {
    trends = new Map(rows.map(({ group, lag }) => [group, noteLag(group, lag)]));
    groups.show(rows);
  }
  keepLoaded(view, groups.node, { load: () => call("groups", null, view.signal), draw, everyMs: 5000 });
}
