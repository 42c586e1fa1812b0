// One subject: a version of its schema, and how it differs from another.

import { registry } from "../lib/api.js";
import { diff } from "../lib/diff.js";
import { card, div, element, figures, hashOf, notice, redraw, span } from "../lib/dom.js";
import { ask, askToDelete, field, select } from "../lib/form.js";
import { count, visible } from "../lib/format.js";
import { action, heading, isRestricted, keepLoaded, remember } from "../lib/page.js";
import { registerSchema, schemaText, subjectPath, TYPES } from "./subjects.js";

const LEVELS = ["BACKWARD", "BACKWARD_TRANSITIVE", "FORWARD", "FORWARD_TRANSITIVE", "FULL", "FULL_TRANSITIVE", "NONE"];
const TONES = { "+": "good", "-": "bad", " ": "" };

/** @type {(old: SchemaVersion, shown: SchemaVersion) => Child} */
function difference(old, shown) {
  const lines = diff(schemaText(old), schemaText(shown));
  const isSame = lines.every(([mark]) => mark === " ");
  const text = element("pre", { className: "diff", tabIndex: 0 });
  for (const [mark, line] of lines) text.append(span(TONES[mark], `${mark} ${visible(line)}`));
  return [isSame && notice("faint", "The two versions have the same text."), text];
}

/** @param {View} view */
export function showSubject(view) {
  const [subject = ""] = view.names;
  const [path, configPath] = [subjectPath(subject), `/config/${encodeURIComponent(subject)}`];
  /** @type {Awaited<ReturnType<typeof load>> | undefined} */
  let known;
  heading(
    view,
    subject,
    ["Schemas", "schemas"],
    action(view, "New version", () => known && registerSchema(known.shown, refresh), "primary"),
    action(view, "Change compatibility", changeLevel),
    action(view, "Delete subject", deleteSubject, "danger"),
  );
  if (isRestricted(view)) return;

  async function load() {
    /** @type {number[]} */
    const versions = await registry("Get", `${path}/versions`);
    /** @type {(version: string) => Promise<SchemaVersion>} */
    const get = (version) => registry("Get", `${path}/versions/${encodeURIComponent(version)}`);
    const shown = await get(view.query.get("version") ?? "latest");
    const against =
      view.query.get("against") ?? String(versions.findLast((version) => version < shown.version) ?? "none");
    /** @type {{ compatibilityLevel?: string }} */
    const config = await registry("Get", `${configPath}?defaultToGlobal=true`).catch(() => ({}));
    return { versions, shown, old: against === "none" ? null : await get(against), level: config.compatibilityLevel };
  }

  /** @param {NonNullable<typeof known>} loaded */
  function draw(loaded) {
    if (JSON.stringify(loaded) === JSON.stringify(known)) return;
    known = loaded;
    const { versions, shown, old, level } = loaded;
    const [version, against] = [
      select(versions.map(String), String(shown.version)),
      select([["none", "Nothing"], ...versions.map(String)], String(old?.version)),
    ];
    /** @param {Record<string, string>} values */
    const choose = (values) => {
      remember(view, values);
      refresh();
    };
    version.addEventListener("change", () => choose({ version: version.value, against: "" }));
    against.addEventListener("change", () => choose({ version: version.value, against: against.value }));
    const references = shown.references?.map(({ name, subject, version }) =>
      element("a", { href: `${hashOf("schemas", subject)}?version=${version}` }, visible(name)),
    );
    redraw(
      body,
      figures([
        ["Type", TYPES.find(([type]) => type === (shown.schemaType ?? "AVRO"))?.[1]],
        ["Versions", count(versions.length)],
        [`Id of version ${shown.version}`, String(shown.id)],
        ["Compatibility", level?.toLowerCase().replace("_", " ") ?? span("faint", "not shown")],
      ]),
      card(
        null,
        div("toolbar", field("Version", version), field("Compared with", against)),
        old ? difference(old, shown) : element("pre", { tabIndex: 0 }, visible(schemaText(shown))),
        !!references?.length && div("row", span("faint", "References"), references),
      ),
    );
  }

  function changeLevel() {
    const level = select(LEVELS, known?.level);
    async function submit() {
      await registry("Put", configPath, { compatibility: level.value });
      await refresh();
      return "Changed the compatibility level.";
    }
    ask(
      { title: "Change compatibility", verb: "Save", submit },
      field("Level", level, "Each new version of this subject must meet it."),
    );
  }

  function deleteSubject() {
    askToDelete(
      `Delete ${visible(subject)}`,
      "Its versions are hidden. Records that use them can still be decoded.",
      async () => {
        await registry("Delete", path);
        location.hash = hashOf("schemas");
        return "Deleted the subject.";
      },
    );
  }

  const body = div("stack");
  const refresh = keepLoaded(view, body, { load, draw, everyMs: 10000 });
}
