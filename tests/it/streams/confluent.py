"""Writes orders with Confluent's serializers, or prints what its deserializers read.

Usage: confluent.py write|read avro|protobuf|json BROKERS REGISTRY TOPIC, in a directory with the schemas.
"""

import importlib
import json
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import grpc_tools
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import IntegerDeserializer, IntegerSerializer, MessageField, SerializationContext
from google.protobuf import json_format
from grpc_tools import protoc

action, kind, brokers, url, topic = sys.argv[1:]
PLACED = datetime(2026, 1, 2, 3, 4, 5, 6, tzinfo=UTC)
# This registry gives a schema's GUID only when it is looked up.
IN_HEADER = {"schema.id.serializer": header_schema_id_serializer, "auto.register.schemas": False}


def registry():
    return SchemaRegistryClient({"url": url})


def order_class():
    included = Path(grpc_tools.__file__).parent / "_proto"
    assert protoc.main(["protoc", "-I.", f"-I{included}", "--python_out=.", "money.proto", "order.proto"]) == 0
    sys.path.append(".")
    return importlib.import_module("order_pb2").Orders.Order


def avro():
    """The second order has a later schema, which refers to another. The third names its schema in a header."""
    first = Path("order.avsc").read_text()
    order = {"id": 1, "status": "PAID", "price": Decimal("19.99"), "placed": PLACED, "due": date(2026, 2, 1)}
    order |= {"note": "café", "tags": {"a": 0.5}, "token": b"\xff", "parts": []}
    yield AvroSerializer(registry(), first), order

    shop = {"type": "record", "name": "shop.Shop", "fields": [{"name": "name", "type": "string"}]}
    registry().register_schema("shop", Schema(json.dumps(shop), "AVRO"))
    later = json.loads(first)
    later["fields"].insert(0, {"name": "shop", "type": "shop.Shop"})
    later = Schema(json.dumps(later), "AVRO", [SchemaReference("shop.Shop", "shop", 1)])
    yield AvroSerializer(registry(), later), order | {"id": 2, "shop": {"name": "north"}}
    yield AvroSerializer(registry(), first, conf=IN_HEADER), order | {"id": 3}


def protobuf():
    for number, conf in [(1, {}), (2, {}), (3, IN_HEADER)]:
        order = order_class()(id=number, status="PAID", price={"currency": "EUR", "cents": -5}, card="4242")
        order.placed_at.FromDatetime(PLACED)
        order.took.FromMilliseconds(1500)
        order.note.value = "café"
        order.extra["gift"] = True
        order.lines[7] = "tea"
        yield ProtobufSerializer(type(order), registry(), conf), order


def json_schema():
    for number, conf in [(1, {}), (2, {}), (3, IN_HEADER)]:
        yield JSONSerializer(Path("order.json").read_text(), registry(), conf=conf), {"id": number, "status": "PAID"}


def write():
    producer = Producer({"bootstrap.servers": brokers})
    orders = {"avro": avro, "protobuf": protobuf, "json": json_schema}[kind]()
    for number, (serializer, order) in enumerate(orders, 1):
        context = SerializationContext(topic, MessageField.VALUE, [])
        value = serializer(order, context)
        producer.produce(topic, value, IntegerSerializer()(number), partition=0, headers=context.headers)
    assert producer.flush(60) == 0


def read():
    if kind == "protobuf":
        deserializer = ProtobufDeserializer(order_class(), schema_registry_client=registry())
    elif kind == "avro":
        deserializer = AvroDeserializer(registry())
    else:
        deserializer = JSONDeserializer(None, schema_registry_client=registry())
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "python", "enable.partition.eof": True})
    left = len(consumer.list_topics(topic, 60).topics[topic].partitions)
    consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in range(left)])
    while left:
        message = consumer.poll(60)
        if message.error():
            assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
            left -= 1
            continue
        order = deserializer(message.value(), SerializationContext(topic, MessageField.VALUE, message.headers()))
        if kind == "protobuf":
            order = json_format.MessageToDict(order, preserving_proto_field_name=True)
        print(json.dumps([str(IntegerDeserializer()(message.key())), order], default=repr))


{"write": write, "read": read}[action]()
