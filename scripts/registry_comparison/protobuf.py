"""Random Protobuf schemas and edits, as trees from which the text is printed."""

from random import Random

from .tree import Node, some

PROTOBUF_TYPES = "int32 int64 uint64 bool sint32 sint64 fixed32 sfixed32 fixed64 float double string bytes"
PROTOBUF_TYPES += " Colour Left Right map<string,int32> map<string,int64> map<string,string>"


def protobuf_field(random: Random, syntax: str, number: str) -> Node:
    kind = random.choice(PROTOBUF_TYPES.split())
    labels = ["optional", "repeated", "required" if syntax == "proto2" else "", "one", "one", "two"]
    label = "" if kind.startswith("map") else random.choice(labels)
    oneof, label = (label, "") if label in ("one", "two") else ("", label)
    return {"name": f"f{number}", "type": kind, "label": label, "oneof": oneof}


def protobuf_file(random: Random) -> Node:
    syntax = random.choice(["proto2", "proto3", "proto3"])
    messages = {
        name: {it: protobuf_field(random, syntax, it) for it in some(random, "12345", least)}
        for name, least in [("Main", 3), ("Left", 0), ("Right", 0)]
    }
    return {"syntax": syntax, "package": "p", "colours": some(random, "123"), "messages": messages}


def edit_protobuf(random: Random, root: Node) -> None:
    messages, number = root["messages"], random.choice("12345")
    fields, fresh = (
        messages[random.choice(["Main", *messages])],
        protobuf_field(random, root["syntax"], number),
    )
    old = fields.get(number)
    match random.randrange(16):
        case 0:
            root["package"] += "q"
        case 1:
            root["colours"] = some(random, "123")
        case 2:
            messages.pop("Spare") if "Spare" in messages else messages.update(Spare={})
        case 3:
            root["messages"] = dict(reversed(messages.items()))
        case 4 if old:
            old["name"] += "r"
        case 5 if old:
            fields[str(max(map(int, fields)) + 5)] = old
            del fields[number]
        case 6 | 7 if old:
            del fields[number]
        case choice if old and "map" not in old["type"] + fresh["type"]:
            old.update({key: fresh[key] for key in (["type"] if choice % 2 else ["label", "oneof"])})
        case _:
            fields[number] = fresh | {"name": f"g{random.getrandbits(24):x}"}


def protobuf_text(root: Node) -> str:
    colours = "".join(f" C{it} = {it};" for it in root["colours"])
    lines = [
        f'syntax = "{root["syntax"]}";',
        f"package {root['package']};",
        f"enum Colour {{ C0 = 0;{colours} }}",
    ]
    for name, fields in root["messages"].items():
        groups = {"": "", "one": "", "two": ""}
        for number, it in fields.items():
            groups[it["oneof"]] += f"{it['label']} {it['type']} {it['name']} = {number}; "
        body = "".join(
            f"oneof {oneof} {{ {text}}} " if oneof else text for oneof, text in groups.items() if text
        )
        lines.append(f"message {name} {{ {body}}}")
    return "\n".join(lines)
