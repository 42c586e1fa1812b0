// The dialog that resets a group's offsets. It first shows what would change, and then commits exactly that.

import { call } from "../lib/api.js";
import { div, notice, span } from "../lib/dom.js";
import { ask, field, input, select } from "../lib/form.js";
import { count, counted, localTime, UNKNOWN } from "../lib/format.js";
import { numberColumn, table } from "../lib/table.js";

const MAX_PREVIEW_ROWS = 200;
/** @type {[string, string][]} */
const TARGETS = [
  ["earliest", "The oldest record"],
  ["latest", "The end"],
  ["time", "A time"],
  ["offset", "An offset"],
  ["shift", "A number of offsets from here"],
];

/** @param {OffsetChange} change */
function effect({ committed, new: next, clamped }) {
  const moved =
    committed === null
      ? UNKNOWN
      : next === committed
        ? "No change"
        : next < committed
          ? `Reads ${count(committed - next)} again`
          : span("warn", `Skips ${count(next - committed)}`);
  return [moved, clamped && span("faint", ` (the ${clamped} of the log)`)];
}

/** @type {Column<OffsetChange>[]} */
const COLUMNS = [
  { title: "Topic", cell: ({ topic }) => topic },
  numberColumn("Partition", ({ partition }) => partition),
  numberColumn("Now", ({ committed }) => committed),
  numberColumn("New", (change) => change.new),
  { title: "Effect", cell: effect },
];

/** @type {(described: Group, onReset: () => Promise<void>) => void} */
export function resetOffsets({ group: { group, members }, partitions }, onReset) {
  /** @type {OffsetChange[] | null} */
  let changes = null;
  const topic = select([["", "All of the group's topics"], ...new Set(partitions.map(({ topic }) => topic))]);
  const kind = select(TARGETS);
  const time = input({
    type: "datetime-local",
    step: "1",
    required: true,
    value: localTime(Date.now() - 3600000).slice(0, 19),
  });
  const number = input({ type: "number", required: true, value: "0" });
  const [timeField, numberField, preview] = [
    field("Time", time),
    field("Number", number, "A negative shift goes back."),
    div("stack"),
  ];

  async function submit() {
    if (changes) {
      await call("group/reset", { group, changes });
      await onReset();
      return `Reset ${counted(changes.length, "offset")}.`;
    }
    const amount = kind.value === "time" ? new Date(time.value).getTime() : Number(number.value);
    const target = kind.value === "earliest" || kind.value === "latest" ? kind.value : { [kind.value]: amount };
    const asked = preview.appendChild(div("stack"));
    const planned = await call("group/preview", { group, topic: topic.value || null, target });
    if (planned.length === 0) throw new Error("The group has no offsets to reset.");
    // The form may have changed meanwhile.
    if (!asked.isConnected) return null;
    changes = planned;
    const rest = planned.length - MAX_PREVIEW_ROWS;
    asked.append(
      table(COLUMNS, planned.slice(0, MAX_PREVIEW_ROWS)),
      span("faint", `${rest > 0 ? `And ${count(rest)} more. ` : ""}Nothing has changed yet.`),
    );
    confirm.textContent = "Apply these offsets";
    return null;
  }

  function startOver() {
    changes = null;
    preview.replaceChildren();
    confirm.textContent = "Preview";
    timeField.hidden = time.disabled = kind.value !== "time";
    numberField.hidden = number.disabled = kind.value !== "offset" && kind.value !== "shift";
  }

  const fields = div("stack", field("Topic", topic), field("Move to", kind), timeField, numberField);
  const warning =
    members.length > 0 &&
    notice("warn", `The group has ${counted(members.length, "member")}. Stop its consumers before you apply a reset.`);
  const confirm = ask({ title: "Reset offsets", verb: "Preview", submit }, warning, fields, preview);
  fields.addEventListener("input", startOver);
  startOver();
}
