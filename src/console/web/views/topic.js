// What the views of one topic share: the heading, the tabs, and deleting the topic.

import { call } from "../lib/api.js";
import { element, hashOf, link } from "../lib/dom.js";
import { askToDelete, field, input } from "../lib/form.js";
import { action, heading } from "../lib/page.js";

/** @param {string} topic */
function deleteTopic(topic) {
  const typed = input({ required: true });
  async function submit() {
    if (typed.value.trim() !== topic) throw new Error("That is not the topic's name.");
    await call("topic/delete", { topic });
    location.hash = hashOf("topics");
    return `Deleted the topic ${topic}.`;
  }
  askToDelete(
    `Delete ${topic}`,
    "This deletes the topic and all of its records.",
    submit,
    field("Type the topic's name to confirm", typed),
  );
}

/**
 * Returns the topic's name.
 * @param {View} view
 * @param {string} tab
 * @param {Child[]} actions
 */
export function topicHeading(view, tab, ...actions) {
  const [topic = ""] = view.names;
  heading(
    view,
    topic,
    ["Topics", "topics"],
    actions,
    action(view, "Delete topic", () => deleteTopic(topic), "danger"),
  );
  const tabs = [
    link("Records", "topics", topic),
    link("Partitions", "topics", topic, "partitions"),
    link("Settings", "topics", topic, "settings"),
  ];
  for (const each of tabs) each.ariaCurrent = each.textContent === tab ? "page" : null;
  view.root.append(element("nav", { className: "tabs", ariaLabel: "Views of the topic" }, tabs));
  return topic;
}
