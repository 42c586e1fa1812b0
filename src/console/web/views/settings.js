// A topic's settings, and changing them.

import { call } from "../lib/api.js";
import { badge, div, notice, redraw, span } from "../lib/dom.js";
import { ask, field, input } from "../lib/form.js";
import { duration, size, visible } from "../lib/format.js";
import { action, keepLoaded } from "../lib/page.js";
import { list } from "../lib/table.js";
import { topicHeading } from "./topic.js";

const NO_LIMIT = "9223372036854775807";

/** @param {TopicSetting} setting */
function readable({ key, value }) {
  const isAmount = key.endsWith(".ms") || key.endsWith(".bytes");
  if (value === NO_LIMIT || (isAmount && value === "-1")) return "no limit";
  if (!isAmount || !(Number(value) > 0)) return "";
  return key.endsWith(".ms") ? duration(Number(value) / 1000) : size(Number(value));
}

/** @param {View} view */
export function showSettings(view) {
  const topic = topicHeading(view, "Settings");
  /** @type {(text: string, setting: TopicSetting, open: (setting: TopicSetting) => void) => HTMLElement} */
  const rowAction = (text, setting, open) =>
    Object.assign(
      action(view, text, () => open(setting)),
      { ariaLabel: `${text} ${setting.key}` },
    );
  /** @type {Column<TopicSetting>[]} */
  const columns = [
    { title: "Setting", cell: ({ key, help }) => [div("mono", key), div("faint", help)], sortBy: ({ key }) => key },
    { title: "Value", cell: (setting) => [div("mono", visible(setting.value ?? "")), div("faint", readable(setting))] },
    {
      title: "From",
      cell: ({ own }) => (own ? badge("series-0", "topic") : span("faint", "broker")),
      className: "tight",
    },
    {
      title: "",
      cell: (setting) =>
        div("row", setting.own && rowAction("Reset", setting, reset), rowAction("Edit", setting, edit)),
      className: "tight",
    },
  ];
  const settings = list(view, {
    noun: "settings",
    columns,
    textOf: ({ key }) => key,
    empty: "The ACLs do not allow you to read this topic's settings.",
  });
  const notes = div("stack");
  /** @param {Topic} described */
  function draw(described) {
    redraw(
      notes,
      described.notes.map((note) => notice("warn", span("", "Note: "), note)),
    );
    settings.show((described.settings ?? []).toSorted((one, other) => Number(other.own) - Number(one.own)));
  }
  const refresh = keepLoaded(view, div("stack", notes, settings.node), {
    load: () => call("topic", { topic }, view.signal),
    draw,
    everyMs: 10000,
  });

  /** @type {(key: string, value: string | null) => Promise<string>} */
  async function change(key, value) {
    await call("topic/alter", { topic, settings: { [key]: value } });
    await refresh();
    return `Changed ${key}.`;
  }

  /** @param {TopicSetting} setting */
  function edit({ key, value, help }) {
    const typed = input({ value: value ?? "" });
    const units = key.endsWith(".ms")
      ? " A time such as 30d or 12h works too."
      : key.endsWith(".bytes")
        ? " A size such as 10GiB works too."
        : "";
    ask(
      { title: `Change ${key}`, verb: "Save", submit: () => change(key, typed.value) },
      field("Value", typed, help + units),
    );
    typed.select();
  }

  /** @param {TopicSetting} setting */
  function reset({ key }) {
    ask(
      { title: `Reset ${key}`, verb: "Reset", submit: () => change(key, null) },
      span("", "The topic then takes this setting from the broker."),
    );
  }
}
