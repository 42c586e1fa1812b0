// Fields, and dialogs that ask for them and make a change.

import { messageOf } from "./api.js";
import { button, div, element, notice, toast } from "./dom.js";

/** @type {(name: string, control: HTMLElement, help?: string) => HTMLElement} */
export const field = (name, control, help) =>
  element(
    "label",
    { className: "field" },
    element("span", {}, name),
    Object.assign(control, { ariaLabel: name }),
    help && element("small", {}, help),
  );

/** @param {Partial<HTMLInputElement>} [properties] */
export const input = (properties) => element("input", { autocomplete: "off", spellcheck: false, ...properties });

/** @type {(rows: number, value?: string) => HTMLTextAreaElement} */
export const textArea = (rows, value = "") => element("textarea", { rows, value, spellcheck: false });

/** @param {HTMLInputElement} control */
export const numberIn = (control) => (control.value === "" ? null : Number(control.value));

/**
 * @param {(string | [string, string])[]} choices Each a value, or a value and its text.
 * @param {string | null} [chosen]
 */
export function select(choices, chosen) {
  const pairs = choices.map((choice) => (typeof choice === "string" ? [choice, choice] : choice));
  return element(
    "select",
    {},
    pairs.map(([value, text]) => element("option", { value, selected: value === chosen }, text)),
  );
}

/**
 * Reads a `NAME=VALUE` from each line that is not blank.
 * @param {string} text
 */
export function pairsIn(text) {
  return text
    .split("\n")
    .filter((line) => line.trim())
    .map((line) => {
      const at = line.indexOf("=");
      if (at < 1) throw new Error(`The line "${line}" is not NAME=VALUE.`);
      return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
    });
}

/**
 * Opens a dialog. `submit` makes the change, and returns the sentence that confirms it, or null to keep the dialog
 * open. If it fails, the dialog stays too, with the error and with what was typed.
 * @param {{ title: string, verb: string, isDangerous?: boolean, submit: () => Promise<string | null> }} options
 * @param {Child[]} content
 */
export function ask({ title, verb, isDangerous, submit }, ...content) {
  const problem = div("stack");
  const confirm = element("button", { className: isDangerous ? "primary danger" : "primary" }, verb);
  const actions = div(
    "row actions",
    button("Cancel", () => dialog.close()),
    confirm,
  );
  const form = element("form", { className: "stack" }, element("h2", {}, title), content, problem, actions);
  const dialog = element("dialog", { ariaLabel: title, onclose: () => dialog.remove() }, form);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    problem.replaceChildren(element("p", { className: "faint" }, "Working…"));
    try {
      const confirmation = await submit();
      problem.replaceChildren();
      if (confirmation !== null) {
        dialog.close();
        toast(confirmation);
      }
    } catch (error) {
      problem.replaceChildren(notice("bad", messageOf(error)));
    }
    form.ariaBusy = null;
  });
  document.body.append(dialog);
  dialog.showModal();
  return confirm;
}

/**
 * Asks before something is deleted.
 * @param {string} title
 * @param {string} consequence
 * @param {() => Promise<string>} submit
 * @param {Child[]} content
 */
export function askToDelete(title, consequence, submit, ...content) {
  ask({ title, verb: "Delete", isDangerous: true, submit }, element("p", {}, consequence), content);
}
