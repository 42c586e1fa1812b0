// The users who log in with a password.

import { call } from "../lib/api.js";
import { div, element, hashOf } from "../lib/dom.js";
import { ask, askToDelete, field, input } from "../lib/form.js";
import { visible } from "../lib/format.js";
import { action, heading, isRestricted, keepLoaded } from "../lib/page.js";
import { list } from "../lib/table.js";

/** @param {View} view */
export function showUsers(view) {
  /** @type {User[]} */
  let known = [];
  heading(
    view,
    "Users",
    null,
    action(view, "Add user", () => setPassword(null), "primary"),
  );
  if (isRestricted(view)) return;
  /** @type {(text: string, user: string, open: (user: string) => void, className?: string) => HTMLElement} */
  const rowAction = (text, user, open, className) =>
    Object.assign(
      action(view, text, () => open(user), className),
      { ariaLabel: `${text}: ${user}` },
    );
  /** @type {Column<User>[]} */
  const columns = [
    { title: "User", cell: ({ user }) => visible(user), sortBy: ({ user }) => user },
    { title: "Mechanisms", cell: ({ mechanisms }) => mechanisms.join(", ") },
    {
      title: "Rights",
      cell: ({ user }) =>
        element("a", { href: `${hashOf("acls")}?${new URLSearchParams({ filter: `User:${user}` })}` }, "Show ACLs"),
    },
    {
      title: "",
      cell: ({ user }) =>
        div("row", rowAction("Change password", user, setPassword), rowAction("Delete", user, deleteUser, "danger")),
      className: "tight",
    },
  ];
  const empty = "No users are stored yet. Those of JAAS lines, certificates and tokens are not listed here.";
  const users = list(view, { noun: "users", columns, textOf: ({ user }) => user, empty });
  /** @param {User[]} rows */
  function draw(rows) {
    known = rows;
    users.show(rows);
  }
  const refresh = keepLoaded(view, users.node, { load: () => call("users", null, view.signal), draw, everyMs: 10000 });

  /** @param {string | null} existing */
  function setPassword(existing) {
    const name = input({ required: true, value: existing ?? "", readOnly: existing !== null });
    const password = input({ type: "password", required: true, autocomplete: "new-password" });
    async function submit() {
      const user = existing ?? name.value.trim();
      if (existing === null && known.some((each) => each.user === user)) throw new Error("This user exists already.");
      await call("user/set", { user, password: password.value });
      refresh();
      return existing === null ? "Added the user." : "Changed the password.";
    }
    ask(
      { title: existing === null ? "Add a user" : "Change the password", verb: "Save", submit },
      field("Name", name),
      field("Password", password),
    );
  }

  /** @param {string} user */
  function deleteUser(user) {
    askToDelete(
      `Delete ${visible(user)}`,
      "The user can no longer log in. Open connections and the user's ACLs stay.",
      async () => {
        await call("user/delete", { user });
        refresh();
        return "Deleted the user.";
      },
    );
  }
}
