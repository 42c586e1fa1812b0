"""The known differences in replies to API calls, each with the rule of Confluent's that ringlane follows."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .run import Reply


class Version(NamedTuple):
    id: int
    refers_to: int | None  # A version of the base subject.
    has_string: bool  # Two schemas are compatible if they agree in this.


@dataclass
class Subject:
    live: list[int] = field(default_factory=list)
    stored: dict[int, Version] = field(default_factory=dict)  # With the soft-deleted versions.
    last_id: int | None = None  # Set if the last write was a registration.
    level: str | None = None


@dataclass
class Call:
    """A request, and the state before it."""

    route: str
    subject: str
    version: str
    id_index: int
    body: Any
    state: Subject
    base: Subject
    user: Subject
    level: str = ""

    @property
    def is_registration(self) -> bool:
        return self.route == "POST /subjects/{subject}/versions"

    @property
    def is_write(self) -> bool:
        return self.is_registration or self.route.startswith(("PUT", "DELETE"))

    @property
    def is_latest(self) -> bool:
        return self.version in ("latest", "-1")

    @property
    def number(self) -> int:
        """The version that the path names, or 0."""
        if self.is_latest:
            return max(self.state.live, default=0)
        return int(self.version) if self.version.isdigit() else 0

    @property
    def passes_over_deleted(self) -> bool:
        """Whether the path names the latest version, while the highest one is soft-deleted."""
        return self.is_latest and max(self.state.stored, default=0) > self.number

    def has_id(self, index: int) -> bool:
        return any(it.id == index for subject in (self.base, self.user) for it in subject.stored.values())

    def referrers(self, versions: list[int]) -> set[int]:
        """The versions that refer to these versions of the call's subject."""
        stored = self.user.stored if self.state is self.base else {}
        return {number for number, it in stored.items() if it.refers_to in versions}

    def references(self, among: Any) -> bool:
        return any(it["version"] in among for it in self.body.get("references", []))

    @property
    def has_dead_reference(self) -> bool:
        return "references" in self.body and not self.references(self.base.live)


class Known(NamedTuple):
    route: str  # A pattern.
    codes: str  # A pattern for ringlane's code and Karapace's.
    applies: Callable[[Call, Any, Any], Any]  # To the call, ringlane's body and Karapace's.
    rule: str


REGISTER = "POST /subjects/{subject}/versions"
CHECK = "POST /compatibility/.*"
VERSION = "/subjects/{subject}/versions/{version}"
PERMANENT = r"\?permanent=true"
KNOWN = [
    Known(
        REGISTER,
        "400 422",
        lambda call, *_: call.body in ("{", "[]"),
        "A body that is not a JSON object gets 400.",
    ),
    Known(
        REGISTER,
        "42201 422",
        lambda call, *_: (
            call.body.get("schema") == 1
            or call.body.get("schemaType") == "XML"
            or (call.body == {} and not call.state.live)
        ),
        "An unknown schemaType, a number for a schema, or no schema for an empty subject gets 42201.",
    ),
    Known(
        "POST .*",
        "(200|409|42201|42202|40402|40403) 44302",
        lambda call, *_: call.body["schemaType"] == "JSON" and "references" in call.body,
        "A JSON Schema may have references.",
    ),
    Known(
        "POST .*",
        "42201 (42201|500)",
        lambda call, *_: call.has_dead_reference,
        "A reference that cannot be resolved gets 42201 with status 422.",
    ),
    Known(
        r"POST /subjects/{subject}(\?deleted=true)?",
        "(200|40403) 500",
        lambda call, *_: call.has_dead_reference and call.references(call.base.stored),
        "A look-up resolves references to soft-deleted versions.",
    ),
    Known(
        REGISTER,
        "200 200",
        lambda call, ours, theirs: theirs["id"] < ours["id"] and not call.has_id(theirs["id"]),
        "A schema that was deleted permanently gets a new id when it comes back.",
    ),
    Known(
        CHECK,
        "200 40402",
        lambda call, ours, _: call.is_latest and not call.state.live and ours["is_compatible"],
        "Any schema is compatible with the latest version of a subject that has none.",
    ),
    Known(
        CHECK,
        "42202 (500|42201)",
        lambda call, *_: call.version in ("0", "x"),
        "A check refuses an invalid version with 42202 before it reads the schema.",
    ),
    Known(
        CHECK,
        "40402 42201",
        lambda call, *_: (
            call.has_dead_reference and not call.is_latest and call.number not in call.state.live
        ),
        "A check reports a missing version before it reads the schema.",
    ),
    Known(
        CHECK,
        "200 200",
        lambda call, ours, _: (
            ours["is_compatible"]
            and call.level.endswith("TRANSITIVE")
            and call.state.stored[call.number].has_string == ("string" in call.body["schema"])
            and len({call.state.stored[it].has_string for it in call.state.live}) > 1
        ),
        "A check that names a version covers only that one, even at a transitive level.",
    ),
    Known(
        r"GET /subjects/{subject}/versions\?deleted=true",
        "200 200",
        lambda call, ours, theirs: (
            ours
            == [
                it
                for it in theirs
                if it not in call.state.stored or call.state.stored[it].id != call.state.last_id
            ]
        ),
        "Registering a soft-deleted schema again removes its earlier version.",
    ),
    Known(
        f"GET {VERSION}/schema",
        "200 500",
        lambda call, ours, _: call.number in call.state.live and ours == "not JSON",
        "The bare text of a schema is served for Protobuf too.",
    ),
    Known(
        f"GET {VERSION}/referencedby",
        "(200|40402) 4040[12]",
        lambda call, ours, _: (
            not call.is_latest
            and len(call.state.stored) > len(call.state.live)
            and (call.number in call.state.stored) == (ours is not None)
        ),
        "The list of referrers finds soft-deleted versions and subjects too.",
    ),
    Known(
        f"GET {VERSION}/referencedby",
        "200 200",
        lambda call, ours, _: (
            ours
            == sorted(call.user.stored[it].id for it in call.referrers([call.number]) if it in call.user.live)
        ),
        "The list of referrers leaves out soft-deleted schemas.",
    ),
    Known(
        f"DELETE ({VERSION}|/subjects/{{subject}})",
        "200 42206",
        lambda call, ours, _: (
            (found := call.referrers(ours if isinstance(ours, list) else [ours]))
            and found.isdisjoint(call.user.live)
        ),
        "A soft-deleted referrer does not prevent a soft deletion.",
    ),
    Known(
        "DELETE /subjects/{subject}",
        "42206 200",
        lambda call, *_: call.referrers(call.state.live[:-1]) & set(call.user.live),
        "A reference to any version of a subject prevents its deletion, not only one to the latest.",
    ),
    Known(
        f"DELETE {VERSION}|GET {VERSION}/referencedby",
        "40402 (500|40401)",
        lambda call, *_: call.is_latest and call.state.stored and not call.state.live,
        "A soft-deleted subject has no latest version, which gets 40402.",
    ),
    Known(
        rf"GET {VERSION}\?deleted=true",
        "(200|40402) 200",
        lambda call, ours, theirs: (
            call.passes_over_deleted
            and (ours["version"] if ours else 0) == call.number
            and theirs["version"] == max(call.state.stored)
        ),
        "The latest version is never a soft-deleted one, even with deleted=true.",
    ),
    Known(
        f"DELETE {VERSION}{PERMANENT}",
        "40402 (200|42206)",
        lambda call, *_: call.passes_over_deleted and not call.state.live,
        "A soft-deleted subject has no latest version to delete permanently, which gets 40402.",
    ),
    Known(
        f"DELETE {VERSION}{PERMANENT}",
        "40407 (200|42206)",
        lambda call, *_: call.passes_over_deleted and call.state.live and not call.referrers([call.number]),
        "A permanent deletion of the latest version means the highest live one, which gets 40407.",
    ),
    Known(
        f"DELETE {VERSION}{PERMANENT}",
        "42206 200",
        lambda call, *_: call.passes_over_deleted and call.referrers([call.number]),
        "A permanent deletion of the latest version is refused for a reference to the highest live one.",
    ),
    Known(
        f"DELETE {VERSION}{PERMANENT}",
        "42206 40407",
        lambda call, *_: call.number in call.state.live and call.referrers([call.number]),
        "A version's referrers, even soft-deleted ones, are reported before the need to soft-delete it.",
    ),
    Known(
        f"DELETE /subjects/{{subject}}{PERMANENT}",
        "42206 40405",
        lambda call, *_: (
            call.state.live and call.referrers([it for it in call.state.stored if it <= min(call.state.live)])
        ),
        "A subject's versions are checked from the oldest, each for references and then for being live.",
    ),
    Known(
        REGISTER,
        "200 422",
        lambda call, ours, _: (
            call.body == {} and [ours["id"]] == [call.state.stored[it].id for it in call.state.live[-1:]]
        ),
        "A registration without a schema stands for the subject's latest.",
    ),
    Known(
        r"GET /subjects\?deleted=true",
        "200 200",
        lambda call, ours, _: (
            [it.rpartition("_")[2] for it in ours]
            == ["base"] * bool(call.base.stored) + ["user"] * bool(call.user.stored)
        ),
        "A subject that has only a config is not listed.",
    ),
    Known(
        "GET /schemas/ids/{id}.*",
        "40403 200",
        lambda call, *_: not call.has_id(call.id_index),
        "An id that no stored version has gets 40403.",
    ),
    Known(
        "GET /(config|mode)/{subject}",
        "40408 40401|40409 (200|40401)",
        lambda call, *_: "mode" in call.route or not (call.state.level or call.state.stored),
        "A subject without a config or a mode of its own gets 40408 or 40409, whether or not it exists.",
    ),
    Known(
        r"GET /(config|mode)/{subject}\?defaultToGlobal=true",
        "200 40401",
        lambda call, ours, _: (
            not call.state.stored and ours in ({"compatibilityLevel": call.level}, {"mode": "READWRITE"})
        ),
        "With defaultToGlobal, a subject that does not exist has the global config and mode.",
    ),
    Known(
        "DELETE /config/{subject}",
        "(200|40401) 200",
        lambda call, ours, _: ours == (call.state.level and {"compatibilityLevel": call.state.level}),
        "Deleting a subject's config returns that config, or 40401 if there is none.",
    ),
    Known(
        "PUT /mode/{subject}",
        "(200|42204) 405",
        lambda call, ours, _: ours == (None if call.body["mode"] == "SIDEWAYS" else call.body),
        "A subject's mode can be set, and an unknown mode gets 42204.",
    ),
]


def explain(call: Call, ours: Reply, theirs: Reply) -> set[str]:
    for known in KNOWN:
        matches = re.fullmatch(known.route, call.route) and re.fullmatch(
            known.codes, f"{ours.code} {theirs.code}"
        )
        if (
            matches
            and str(ours.code).startswith(str(ours.status))
            and known.applies(call, ours.body, theirs.body)
        ):
            return {known.rule}
    return set()
