// The registry's subjects, and registering a schema.

import { registry } from "../lib/api.js";
import { hashOf, link } from "../lib/dom.js";
import { ask, field, input, select, textArea } from "../lib/form.js";
import { visible } from "../lib/format.js";
import { action, heading, isRestricted, keepLoaded } from "../lib/page.js";
import { indented } from "../lib/parts.js";
import { list } from "../lib/table.js";

/** @type {[string, string][]} */
export const TYPES = [
  ["AVRO", "Avro"],
  ["PROTOBUF", "Protobuf"],
  ["JSON", "JSON Schema"],
];

/** @param {string} subject */
export const subjectPath = (subject) => `/subjects/${encodeURIComponent(subject)}`;

/** @param {SchemaVersion} version */
export const schemaText = ({ schema }) => indented(schema) ?? schema;

/**
 * @param {SchemaVersion | null} latest The version to start from, for a subject that exists.
 * @param {() => unknown} onRegistered
 */
export function registerSchema(latest, onRegistered) {
  const subject = input({ required: true, value: latest?.subject ?? "", readOnly: !!latest });
  const [type, text] = [select(TYPES, latest?.schemaType), textArea(14, latest ? schemaText(latest) : "")];
  async function submit() {
    const name = latest?.subject ?? subject.value.trim();
    const body = { schemaType: type.value, schema: text.value, references: latest?.references ?? [] };
    /** @type {{ id: number }} */
    const { id } = await registry("Post", `${subjectPath(name)}/versions`, body);
    location.hash = hashOf("schemas", name);
    onRegistered();
    return `Registered the schema with id ${id}.`;
  }
  ask(
    { title: latest ? "Register a new version" : "Register a schema", verb: "Register", submit },
    field("Subject", subject, latest ? undefined : "For the values of a topic, its name and -value."),
    field("Type", type),
    field("Schema", text),
  );
}

/** @param {View} view */
export function showSubjects(view) {
  heading(
    view,
    "Schemas",
    null,
    action(view, "Register schema", () => registerSchema(null, () => {}), "primary"),
  );
  if (isRestricted(view)) return;
  /** @type {Column<string>[]} */
  const columns = [
    { title: "Subject", cell: (subject) => link(visible(subject), "schemas", subject), sortBy: (subject) => subject },
  ];
  const subjects = list(view, {
    noun: "subjects",
    columns,
    textOf: (subject) => subject,
    empty: "There are no schemas yet, or none that you may see.",
  });
  keepLoaded(view, subjects.node, {
    load: () => /** @type {Promise<string[]>} */ (registry("Get", "/subjects")),
    draw: subjects.show,
    everyMs: 10000,
  });
}
