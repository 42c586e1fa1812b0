"""One schema in each format: an order that refers to a customer, and gains a note in its second version."""

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from harness.registry import avro, field, json_schema

MESSAGE = "shop.Order"


def order(number, version):
    return {"number": number, "customer": {"name": "Zoë"}} | ({"note": "fragile"} if version == 2 else {})


def customer_schema(kind):
    """The name by which an order refers to it, and its text. For Avro and JSON Schema."""
    if kind == "AVRO":
        return "shop.Customer", avro(field("name", "string"), name="shop.Customer")["schema"]
    return "customer.json", json_schema({"type": "object", "properties": {"name": {"type": "string"}}})[
        "schema"
    ]


def order_schema(kind, version):
    name, _ = customer_schema(kind)
    if kind == "AVRO":
        fields = [field("number"), field("customer", name), field("note", "string", default="none")]
        return avro(*fields[: version + 1], name=MESSAGE)["schema"]
    properties = [("number", {"type": "integer"}), ("customer", {"$ref": name}), ("note", {"type": "string"})]
    document = {"title": "Order", "type": "object", "properties": dict(properties[: version + 1])}
    return json_schema(document | {"additionalProperties": False})["schema"]


def descriptors(version):
    """What protoc would make of the two files. The order is not its file's first message."""

    def message(name, *fields):
        common = {"label": Field.LABEL_OPTIONAL}
        return {"name": name, "field": [common | it | {"number": n} for n, it in enumerate(fields, 1)]}

    fields = [
        {"name": "number", "type": Field.TYPE_INT32},
        {"name": "customer", "type": Field.TYPE_MESSAGE, "type_name": ".shop.Customer"},
        {"name": "note", "type": Field.TYPE_STRING},
    ]
    customer = [message("Customer", {"name": "name", "type": Field.TYPE_STRING})]
    orders = [message("Receipt"), message("Order", *fields[: version + 1])]
    files = [
        {"name": "customer.proto", "message_type": customer},
        {"name": "order.proto", "message_type": orders, "dependency": ["customer.proto"]},
    ]
    return FileDescriptorSet(file=[{"syntax": "proto3", "package": "shop"} | file for file in files])


def order_class(version):
    pool = descriptor_pool.DescriptorPool()
    for file in descriptors(version).file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(MESSAGE))
