// The ACLs, and adding and deleting them.

import { call } from "../lib/api.js";
import { badge, div, element, notice } from "../lib/dom.js";
import { ask, askToDelete, field, input, select } from "../lib/form.js";
import { counted, visible } from "../lib/format.js";
import { action, heading, isRestricted, keepLoaded } from "../lib/page.js";
import { list } from "../lib/table.js";

const CLUSTER_NAME = "kafka-cluster";
/** A subject of the schema registry is stored as a topic whose name starts like this. */
const SUBJECT_PREFIX = ":subject:";
/** @type {Record<string, string[]>} */
const OPERATIONS = {
  topic: ["read", "write", "create", "delete", "alter", "describe", "describe-configs", "alter-configs", "all"],
  group: ["read", "delete", "describe", "describe-configs", "alter-configs", "all"],
  cluster: [
    "create",
    "alter",
    "describe",
    "describe-configs",
    "alter-configs",
    "idempotent-write",
    "cluster-action",
    "all",
  ],
  "transactional-id": ["write", "describe", "all"],
  subject: ["describe", "write", "delete", "alter-configs", "all"],
};

/** @param {Acl} acl */
function resource(acl) {
  const isSubject = acl.kind === "topic" && acl.name.startsWith(SUBJECT_PREFIX);
  const [kind, name] = isSubject ? ["subject", acl.name.slice(SUBJECT_PREFIX.length)] : [acl.kind, acl.name];
  if (kind === "cluster") return "the cluster";
  if (acl.pattern === "prefixed" && name === "") return `every ${kind}`;
  if (acl.pattern === "prefixed") return `every ${kind} that starts with ${visible(name)}`;
  return acl.name === "*" ? `every ${kind}` : `${kind} ${visible(name)}`;
}

/** @param {Acl} acl */
const sentence = (acl) => `${acl.permission} ${visible(acl.principal)} ${acl.operation} on ${resource(acl)}`;

/** @param {() => Promise<void>} onAdded */
function addAcls(onAdded) {
  const [principal, name, host] = [
    input({ required: true, placeholder: "User:NAME" }),
    input({ required: true }),
    input({ required: true, value: "*" }),
  ];
  const [kind, permission] = [select(Object.keys(OPERATIONS)), select(["allow", "deny"])];
  const pattern = select([
    ["literal", "This name exactly"],
    ["prefixed", "Names that start with this"],
  ]);
  const naming = div("stack", field("Name", name, "* is every resource of the kind."), field("Applies to", pattern));
  const operations = Object.assign(div("row"), { role: "group", ariaLabel: "Operations" });
  function arrange() {
    naming.hidden = name.disabled = kind.value === "cluster";
    operations.replaceChildren(
      ...(OPERATIONS[kind.value] ?? []).map((value) =>
        element("label", {}, input({ type: "checkbox", value }), ` ${value}`),
      ),
    );
  }
  async function submit() {
    const chosen = [...operations.querySelectorAll("input")].filter(({ checked }) => checked);
    if (chosen.length === 0) throw new Error("Choose at least one operation.");
    const [who, isCluster] = [principal.value.trim(), kind.value === "cluster"];
    const common = {
      kind: kind.value,
      pattern: isCluster ? "literal" : pattern.value,
      name: isCluster ? CLUSTER_NAME : name.value.trim(),
      principal: who.includes(":") ? who : `User:${who}`,
      host: host.value.trim(),
      permission: permission.value,
    };
    if (kind.value === "subject") {
      const named =
        common.name === "*" ? { name: SUBJECT_PREFIX, pattern: "prefixed" } : { name: SUBJECT_PREFIX + common.name };
      Object.assign(common, { kind: "topic", ...named });
    }
    await call(
      "acl/create",
      chosen.map(({ value }) => ({ ...common, operation: value })),
    );
    await onAdded();
    return `Added ${counted(chosen.length, "ACL")}.`;
  }
  kind.addEventListener("change", arrange);
  arrange();
  ask(
    { title: "Add ACLs", verb: "Add", submit },
    field("Principal", principal),
    field("Resource", kind),
    naming,
    operations,
    field("Permission", permission),
    field("From the host", host),
  );
}

/** @param {View} view */
export function showAcls(view) {
  const add = action(view, "Add ACLs", () => addAcls(refresh), "primary");
  heading(view, "ACLs", null, add);
  if (isRestricted(view)) return;
  /** @param {Acl} acl */
  function deleteAcl(acl) {
    askToDelete("Delete this ACL", sentence(acl), async () => {
      await call("acl/delete", acl);
      await refresh();
      return "Deleted the ACL.";
    });
  }
  /** @type {Column<Acl>[]} */
  const columns = [
    { title: "Principal", cell: ({ principal }) => visible(principal), sortBy: ({ principal }) => principal },
    {
      title: "Permission",
      cell: ({ permission }) => badge(permission === "allow" ? "good" : "bad", permission),
      sortBy: ({ permission }) => permission,
    },
    { title: "Operation", cell: ({ operation }) => operation, sortBy: ({ operation }) => operation },
    { title: "Resource", cell: resource, sortBy: resource },
    { title: "Host", cell: ({ host }) => (host === "*" ? "any" : visible(host)) },
    {
      title: "",
      cell: (acl) =>
        Object.assign(
          action(view, "Delete", () => deleteAcl(acl), "danger"),
          { ariaLabel: `Delete: ${sentence(acl)}` },
        ),
      className: "tight",
    },
  ];
  const acls = list(view, { noun: "ACLs", columns, textOf: sentence, empty: "There are no ACLs yet." });
  const off = notice(
    "warn",
    "ACLs are off, so every client may do everything. Set authorizer.class.name=StandardAuthorizer to turn them on.",
  );
  /** @param {Acl[] | null} rows */
  function draw(rows) {
    [off.hidden, acls.node.hidden, add.disabled] = [rows !== null, rows === null, rows === null];
    acls.show(rows ?? []);
  }
  const refresh = keepLoaded(view, div("stack", off, acls.node), {
    load: () => call("acls", null, view.signal),
    draw,
    everyMs: 10000,
  });
}
