// Dialogs that send a new record, or a stored one again.

import { call, registry } from "../lib/api.js";
import { div, element } from "../lib/dom.js";
import { ask, field, input, numberIn, pairsIn, textArea } from "../lib/form.js";

/** @type {(topic: string, placed: Placed) => string} */
const sent = (topic, { partition, offset }) => `Sent to ${topic}, partition ${partition}, offset ${offset}.`;

/** @type {(topic: string, onSent: () => void) => void} */
export function sendRecord(topic, onSent) {
  const [key, value, headers] = [input(), textArea(7), textArea(2)];
  const partition = input({ type: "number", min: "0", placeholder: "By the key" });
  const [isNull, hasSchema] = [input({ type: "checkbox" }), input({ type: "checkbox" })];
  const encoding = div("", element("label", {}, hasSchema, ` Encode this JSON by the latest schema of ${topic}-value`));
  encoding.hidden = true;
  registry("Get", `/subjects/${topic}-value/versions`).then(
    () => {
      [encoding.hidden, hasSchema.checked] = [false, true];
    },
    // There is no such subject, or no registry.
    () => {},
  );
  isNull.addEventListener("change", () => {
    value.disabled = isNull.checked;
  });
  async function submit() {
    const placed = await call("record/send", {
      topic,
      partition: numberIn(partition),
      key: key.value || null,
      value: isNull.checked ? null : value.value,
      headers: pairsIn(headers.value),
      subject: hasSchema.checked ? `${topic}-value` : null,
    });
    onSent();
    return sent(topic, placed);
  }
  ask(
    { title: `Send a record to ${topic}`, verb: "Send", submit },
    field("Key", key, "Leave it empty for a record without a key."),
    field("Value", value),
    encoding,
    div("", element("label", {}, isNull, " No value (a tombstone)")),
    field("Headers", headers, "One NAME=VALUE on each line."),
    field("Partition", partition),
  );
}

/** @type {(place: RecordPlace, onSent: () => void) => void} */
export function resendRecord(place, onSent) {
  const target = input({ required: true, value: place.topic });
  async function submit() {
    const to = target.value.trim();
    const placed = await call("record/resend", { ...place, to });
    if (to === place.topic) onSent();
    return sent(to, placed);
  }
  ask(
    { title: `Send the record at offset ${place.offset} again`, verb: "Send", submit },
    field(
      "To the topic",
      target,
      "The key, the value and the headers are copied byte for byte, and get the present time.",
    ),
  );
}
