"""Compares a random sequence of API calls on two subjects, one of which refers to the other."""

import json
import re
from dataclasses import replace
from random import Random
from typing import Any

from .changes import LEVELS
from .known_calls import Call, Subject, Version, explain
from .run import AGREED, Reply, Run
from .tree import Node

CALLS = 40
GROUP = "API calls"
COMPARED = ("id", "subject", "version", "is_compatible", "compatibility", "compatibilityLevel", "mode")


class Sequence:
    def __init__(self, run: Run, random: Random, name: str, kind: str) -> None:
        self.run, self.random, self.name, self.kind = run, random, name, kind
        self.base, self.user = f"{name}_base", f"{name}_user"
        self.subjects = {self.base: Subject(), self.user: Subject()}
        # Each registry's ids in the order of their first use, since the numbers themselves may differ.
        self.ids: tuple[list[int], list[int]] = ([], [])
        self.history: list[str] = []

    def schema(self, reference: int | None) -> Node:
        """One of four schemas, of which only the last is incompatible with the others."""
        variant = self.random.randrange(4)
        name, note = f"{self.name}_{'user' if reference else 'base'}", f"n{variant}"
        body: Node = {"schemaType": self.kind}
        target = f"{self.name}_base"
        if self.kind == "PROTOBUF":
            head, extra = (f'import "{target}";', f"{target} b = 2;") if reference else ("", "")
            first = "string" if variant == 3 else "int32"
            body["schema"] = f'syntax = "proto3"; {head} message {name} {{ {first} {note} = 1; {extra} }}'
        elif self.kind == "AVRO":
            fields = [{"name": "a", "type": "string" if variant == 3 else "int"}]
            fields += [{"name": "b", "type": target}] * bool(reference)
            body["schema"] = json.dumps({"type": "record", "name": name, "doc": note, "fields": fields})
        else:
            properties = {"a": {"type": "string" if variant == 3 else "integer"}}
            properties |= {"b": {"$ref": target}} if reference else {}
            body["schema"] = json.dumps({"type": "object", "title": name + note, "properties": properties})
        if reference:
            body["references"] = [{"name": target, "subject": self.base, "version": reference}]
        return body

    def choose(self) -> Call:
        pick = self.random.choice
        subject = pick([self.base, self.base, self.user])
        version = pick(["1", "1", "1", "2", "2", "3", "latest", "latest", "-1", pick(["0", "x", "99"])])
        # Karapace has no references in JSON Schema, so most of those sequences do without.
        refers = subject == self.user and (self.kind != "JSON" or self.random.random() < 0.1)
        body = self.schema(pick([1, 1, 1, 2]) if refers else None)
        bad = pick(
            [body | {"schema": "{"}, body | {"schemaType": "XML"}, body | {"schema": 1}, "{", "[]", {}]
        )
        deleted, permanent = pick(["", "", "?deleted=true"]), pick(["", "?permanent=true"])
        level = {"compatibility": pick([*LEVELS, "SIDEWAYS"])}
        choices: list[tuple[int, str, Any]] = [
            (24, "POST /subjects/{subject}/versions", body),
            (6, "POST /subjects/{subject}" + deleted, body),
            (6, "POST /compatibility/subjects/{subject}/versions/{version}", body),
            (3, "POST /subjects/{subject}/versions", bad),
            (4, "GET /subjects/{subject}/versions" + deleted, None),
            (6, "GET /subjects/{subject}/versions/{version}" + deleted, None),
            (3, "GET /subjects/{subject}/versions/{version}/referencedby", None),
            (2, "GET /subjects/{subject}/versions/{version}/schema", None),
            (4, "GET /schemas/ids/{id}" + pick(["", "/versions" + deleted]), None),
            (1, "GET /subjects" + deleted, None),
            (10, "DELETE /subjects/{subject}/versions/{version}" + permanent, None),
            (5, "DELETE /subjects/{subject}" + permanent, None),
            (4, pick(["PUT /config/{subject}", "PUT /config/{subject}", "PUT /config"]), level),
            (4, "GET /config" + pick(["", "/{subject}", "/{subject}?defaultToGlobal=true"]), None),
            (1, "DELETE /config/{subject}", None),
            (2, "GET /mode" + pick(["", "/{subject}", "/{subject}?defaultToGlobal=true"]), None),
            (1, "PUT /mode/{subject}", {"mode": pick(["READONLY", "SIDEWAYS"])}),
            (
                1,
                pick(["GET /schemas/types", "GET /schemas/ids/2000000000", "GET /nothing", "PUT /subjects"]),
                None,
            ),
        ]
        _, route, body = self.random.choices(choices, [it[0] for it in choices])[0]
        base, user = self.subjects.values()
        index = self.random.randrange(len(self.ids[0]) or 1)
        return Call(route, subject, version, index, body, self.subjects[subject], base, user)

    def essence(self, side: int, call: Call, value: Any) -> Any:
        """What must be equal in two successful replies."""
        ids = self.ids[side]
        if call.route.endswith("/schema"):
            return value if isinstance(value, dict) else "not JSON"
        if call.route.endswith("/referencedby"):
            return sorted(ids.index(it) for it in value)
        if call.route.startswith("GET /subjects") and "{" not in call.route:
            return sorted(it for it in value if it in self.subjects)
        if isinstance(value, list):
            return sorted((self.essence(side, call, it) for it in value), key=str)
        if not isinstance(value, dict):
            return value
        # Karapace gives only the id for a registration, and only the schema for an id.
        keys = ["id"] if call.is_registration else [] if call.route.endswith("{id}") else COMPARED
        result = {key: value[key] for key in keys if key in value}
        if "id" in result:
            ids += [value["id"]] * (value["id"] not in ids)
            result["id"] = ids.index(value["id"])
        if call.route.startswith("GET") and "schema" in value:
            # Which schema it is counts, but not how it is spelled.
            text = value["schema"]
            result["schema"] = re.findall(r"\w+", text) if self.kind == "PROTOBUF" else json.loads(text)
            result["references"] = value.get("references") or []
        return result

    def send(self, side: int, call: Call) -> Reply:
        number = (self.ids[side] or [2_000_000_000])[call.id_index]
        method, path = call.route.format(subject=call.subject, version=call.version, id=number).split()
        reply = (self.run.ringlane, self.run.karapace)[side].call(method, path, call.body)
        return reply._replace(body=self.essence(side, call, reply.body) if reply.status == 200 else None)

    def compare(self) -> None:
        self.run.both("PUT", "/config", {"compatibility": "BACKWARD"})
        level = "BACKWARD"
        for _ in range(CALLS):
            call = self.choose()
            call.level = call.state.level or level
            ours, theirs = self.send_to_both(call)
            if not call.is_write or 200 not in (ours.status, theirs.status):
                continue
            if call.route == "PUT /config":
                level = call.body["compatibility"]
            is_same = ours.status == theirs.status and (ours == theirs or not call.is_registration)
            if not is_same or not self.follow(call, ours):
                break  # The registries now hold different things.
        self.run.both("PUT", "/config", {"compatibility": "BACKWARD"})

    def send_to_both(self, call: Call) -> tuple[Reply, Reply]:
        ours, theirs = self.send(0, call), self.send(1, call)
        line = call.route.format(subject=call.subject, version=call.version, id=f"(id {call.id_index})")
        line += f" {json.dumps(call.body)}" if call.body is not None else ""
        if ours == theirs:
            self.run.counts[GROUP][AGREED] += 1
        else:
            evidence = [*self.history, line, f"ringlane: {ours}", f"Karapace: {theirs}"]
            self.run.differ(GROUP, explain(call, ours, theirs), evidence)
        self.history += [line] * (call.is_write and ours.status == 200)
        return ours, theirs

    def follow(self, write: Call, reply: Reply) -> bool:
        """Notes what a write did, and tells whether both registries still list the same versions."""
        state, route = write.state, "GET /subjects/{subject}/versions"
        if "/config" in write.route:
            state.level = (write.body or {}).get("compatibility") if "{" in write.route else state.level
            return True
        state.last_id = reply.body["id"] if write.is_registration else None
        lists = []
        for query in ("", "?deleted=true"):
            ours, theirs = self.send_to_both(replace(write, route=route + query, body=None))
            if ours != theirs:
                return False
            lists.append(theirs.body or [])
        state.live, stored = lists
        for version in set(stored) - state.stored.keys():
            references = write.body.get("references", [])
            target = references[0]["version"] if references else None
            state.stored[version] = Version(reply.body["id"], target, "string" in write.body["schema"])
        for version in state.stored.keys() - set(stored):
            del state.stored[version]
        state.level = state.level if stored else None
        return True
