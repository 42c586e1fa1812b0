// Shows the view that the URL names, and follows the URL.

import { call, messageOf } from "./lib/api.js";
import { element, notice } from "./lib/dom.js";
import { showAcls } from "./views/acls.js";
import { showCluster } from "./views/cluster.js";
import { showGroup } from "./views/group.js";
import { showGroups } from "./views/groups.js";
import { showPartitions } from "./views/partitions.js";
import { showRecord } from "./views/record.js";
import { showRecords } from "./views/records.js";
import { showSettings } from "./views/settings.js";
import { showSubject } from "./views/subject.js";
import { showSubjects } from "./views/subjects.js";
import { showTopics } from "./views/topics.js";
import { showUsers } from "./views/users.js";

/** @type {[RegExp, (view: View) => void][]} */
const ROUTES = [
  [/^\/?$/, showCluster],
  [/^\/topics$/, showTopics],
  [/^\/topics\/([^/]+)$/, showRecords],
  [/^\/topics\/([^/]+)\/partitions$/, showPartitions],
  [/^\/topics\/([^/]+)\/settings$/, showSettings],
  [/^\/topics\/([^/]+)\/records\/(\d+)\/(\d+)$/, showRecord],
  [/^\/groups$/, showGroups],
  [/^\/groups\/([^/]*)$/, showGroup],
  [/^\/schemas$/, showSubjects],
  [/^\/schemas\/([^/]+)$/, showSubject],
  [/^\/users$/, showUsers],
  [/^\/acls$/, showAcls],
];
const RETRY_MS = 2000;

const root = /** @type {HTMLElement} */ (document.getElementById("view"));
let leaving = new AbortController();

/** @param {Session} session */
function route(session) {
  leaving.abort();
  leaving = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const [path = "", ...query] = location.hash.slice(1).split("?");
  for (const link of document.querySelectorAll(".sidebar nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${path.split("/")[1] ?? ""}` ? "page" : null;
  }
  root.replaceChildren();
  const [pattern, show] = ROUTES.find(([pattern]) => pattern.test(path)) ?? [];
  try {
    if (!pattern || !show) throw new Error("There is no such page.");
    const names = (pattern.exec(path) ?? []).slice(1).map(decodeURIComponent);
    show({ root, names, query: new URLSearchParams(query.join("?")), signal: leaving.signal, session });
  } catch (error) {
    root.append(notice("bad", messageOf(error)));
  }
  // A screen reader then announces the view, and Tab goes on from its top.
  root.querySelector("h1")?.focus();
}

function followTheme() {
  const choice = /** @type {HTMLSelectElement} */ (document.getElementById("theme"));
  choice.value = localStorage.getItem("theme") ?? "";
  document.documentElement.dataset.theme = choice.value;
  choice.addEventListener("change", () => {
    document.documentElement.dataset.theme = choice.value;
    localStorage.setItem("theme", choice.value);
  });
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  const search = root.querySelector("input[type=search]");
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  if (event.key === "/" && !isTyping && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
}

async function start() {
  try {
    const session = await call("session", null);
    const name = session.user.replace(/^User:/, "");
    document.getElementById("user")?.append(name === "ANONYMOUS" ? "Not logged in" : `Logged in as ${name}`);
    addEventListener("hashchange", () => route(session));
    route(session);
  } catch (error) {
    root.replaceChildren(notice("bad", messageOf(error)), element("p", { className: "state" }, "Trying again…"));
    setTimeout(start, RETRY_MS);
  }
}

followTheme();
addEventListener("keydown", focusSearch);
start();
