//! One scenario through the Kafka listener, the JSON listener and the in-process API.
//! Steps and results are written in the format of the JSON listener.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use ringlane::{Broker, Error, Fetch, Handle, JoinGroup, Membership, NewTopic, PartitionOffset, Record};
use serde_json::{Value, json};

use crate::kafka_client::Kafka;
use crate::rig::{builder, scratch};

/// A step, ` => `, and its result or its error's name. `$member` is the id that the last join gave.
const SCENARIO: &str = r#"
{"op":"create_topic","topic":"t","partitions":2,"replicas":1,"configs":{"max.message.bytes":"150","message.timestamp.after.max.ms":"0"}} => {}
{"op":"create_topic","topic":"t","partitions":2,"replicas":1} => "TOPIC_ALREADY_EXISTS"
{"op":"create_topic","topic":"a b","partitions":1,"replicas":1} => "INVALID_TOPIC_EXCEPTION"
{"op":"create_topic","topic":"u","partitions":0,"replicas":1} => "INVALID_PARTITIONS"
{"op":"create_topic","topic":"u","partitions":1,"replicas":2} => "INVALID_REPLICATION_FACTOR"
{"op":"create_topic","topic":"u","partitions":1,"replicas":1,"configs":{"retention.ms":"soon"}} => "INVALID_CONFIG"
{"op":"create_topic","topic":"keyed","partitions":1,"replicas":1,"configs":{"cleanup.policy":"compact"}} => {}
{"op":"metadata"} => {"topics":[{"topic":"keyed","partitions":[{"partition":0,"leader":1,"replicas":[1],"in_sync":[1]}]},{"topic":"t","partitions":[{"partition":0,"leader":1,"replicas":[1],"in_sync":[1]},{"partition":1,"leader":1,"replicas":[1],"in_sync":[1]}]}]}
{"op":"produce","topic":"t","partition":1,"records":[{"key":null,"value":"AP8=","timestamp":5},{"key":"","value":null,"timestamp":6,"headers":[{"name":"h","value":"eA=="}]}]} => {"base_offset":0}
{"op":"produce","topic":"t","partition":1,"records":[{"key":"aw==","value":"","timestamp":7}]} => {"base_offset":2}
{"op":"produce","topic":"t","partition":2,"records":[{"value":"","timestamp":1}]} => "UNKNOWN_TOPIC_OR_PARTITION"
{"op":"produce","topic":"u","partition":0,"records":[{"value":"","timestamp":1}]} => "UNKNOWN_TOPIC_OR_PARTITION"
{"op":"produce","topic":"keyed","partition":0,"records":[{"value":"","timestamp":1}]} => "INVALID_RECORD"
{"op":"produce","topic":"t","partition":1,"records":[{"value":"","timestamp":99999999999999}]} => "INVALID_TIMESTAMP"
{"op":"produce","topic":"t","partition":1,"records":[{"value":"$large","timestamp":1}]} => "MESSAGE_TOO_LARGE"
{"op":"fetch","topic":"t","partition":1,"offset":0} => {"high_watermark":3,"records":[{"offset":0,"timestamp":5,"key":null,"value":"AP8=","headers":[]},{"offset":1,"timestamp":6,"key":"","value":null,"headers":[{"name":"h","value":"eA=="}]},{"offset":2,"timestamp":7,"key":"aw==","value":"","headers":[]}]}
{"op":"fetch","topic":"t","partition":1,"offset":1} => {"high_watermark":3,"records":[{"offset":1,"timestamp":6,"key":"","value":null,"headers":[{"name":"h","value":"eA=="}]},{"offset":2,"timestamp":7,"key":"aw==","value":"","headers":[]}]}
{"op":"fetch","topic":"t","partition":1,"offset":3} => {"high_watermark":3,"records":[]}
{"op":"fetch","topic":"t","partition":1,"offset":4} => "OFFSET_OUT_OF_RANGE"
{"op":"fetch","topic":"t","partition":1,"offset":-1} => "OFFSET_OUT_OF_RANGE"
{"op":"fetch","topic":"u","partition":0,"offset":0} => "UNKNOWN_TOPIC_OR_PARTITION"
{"op":"join_group","group":"g","topics":["t"],"session_timeout_ms":1} => "INVALID_SESSION_TIMEOUT"
{"op":"join_group","group":"","topics":["t"],"session_timeout_ms":60000} => "INVALID_GROUP_ID"
{"op":"join_group","group":"g","topics":["t"],"session_timeout_ms":60000} => {"generation":1,"partitions":[{"topic":"t","partition":0},{"topic":"t","partition":1}]}
{"op":"heartbeat","group":"g","member_id":"$member","generation":1} => {}
{"op":"heartbeat","group":"g","member_id":"$member","generation":2} => "ILLEGAL_GENERATION"
{"op":"heartbeat","group":"g","member_id":"stranger","generation":1} => "UNKNOWN_MEMBER_ID"
{"op":"commit_offsets","group":"g","member_id":"$member","generation":1,"offsets":[{"topic":"t","partition":1,"offset":3}]} => {}
{"op":"commit_offsets","group":"g","member_id":"$member","generation":0,"offsets":[{"topic":"t","partition":1,"offset":1}]} => "ILLEGAL_GENERATION"
{"op":"commit_offsets","group":"g","member_id":"$member","generation":1,"offsets":[{"topic":"u","partition":0,"offset":1}]} => "UNKNOWN_TOPIC_OR_PARTITION"
{"op":"commit_offsets","group":"g","member_id":"","generation":-1,"offsets":[{"topic":"t","partition":1,"offset":1}]} => "UNKNOWN_MEMBER_ID"
{"op":"leave_group","group":"g","member_id":"$member"} => {}
{"op":"leave_group","group":"g","member_id":"$member"} => "UNKNOWN_MEMBER_ID"
{"op":"commit_offsets","group":"g","member_id":"","generation":-1,"offsets":[{"topic":"t","partition":0,"offset":0}]} => {}
{"op":"fetch_offsets","group":"g"} => {"offsets":[{"topic":"t","partition":0,"offset":0},{"topic":"t","partition":1,"offset":3}]}
"#;

/// Each transport gets a broker of its own, and must give exactly the results above.
fn play<D: FnMut(&Value) -> Value>(open: impl FnOnce(&Broker) -> D) {
    let dir = scratch();
    let listening =
        builder(dir.path()).set("shards", 2).listen("127.0.0.1:0").set("json.listen", "127.0.0.1:0");
    let broker = listening.start().wait().unwrap();
    let (mut call, mut member) = (open(&broker), String::new());
    for line in SCENARIO.trim().lines() {
        let line = line.replace("$member", &member).replace("$large", &"A".repeat(200));
        let (step, expected) = line.split_once(" => ").unwrap();
        let mut result = call(&serde_json::from_str(step).unwrap());
        if let Some(id) = result.as_object_mut().and_then(|fields| fields.remove("member_id")) {
            member = text(&id);
        }
        assert_eq!(result, serde_json::from_str::<Value>(expected).unwrap(), "{step}");
    }
}

#[test]
fn the_in_process_api_gives_the_scenarios_results() {
    play(|broker| {
        let handle = broker.handle();
        move |step: &Value| directly(&handle, step).unwrap_or_else(|error| error.name().into())
    });
}

#[test]
fn the_json_listener_gives_the_scenarios_results() {
    play(|broker| {
        let mut socket = TcpStream::connect(broker.json_address().unwrap()).unwrap();
        let mut responses = BufReader::new(socket.try_clone().unwrap()).lines();
        move |step: &Value| {
            socket.write_all(format!("{step}\n").as_bytes()).unwrap();
            let mut response: Value = serde_json::from_str(&responses.next().unwrap().unwrap()).unwrap();
            if response["ok"] == false {
                return response["error"].take();
            }
            response.as_object_mut().unwrap().retain(|key, _| !["id", "ok", "nodes"].contains(&key.as_str()));
            response
        }
    });
}

#[test]
fn the_kafka_listener_gives_the_scenarios_results() {
    play(|broker| {
        let mut kafka = Kafka::connect(broker.address().unwrap());
        move |step: &Value| kafka.perform(step).unwrap_or_else(Value::from)
    });
}

fn directly(handle: &Handle, step: &Value) -> Result<Value, Error> {
    let (topic, partition, group) = (text(&step["topic"]), number(&step["partition"]), text(&step["group"]));
    let mut member = Membership::outsider(&group);
    (member.member_id, member.generation) = (text(&step["member_id"]), number(&step["generation"]));
    let done = |()| json!({});
    match step["op"].as_str().unwrap() {
        "create_topic" => {
            let topic = NewTopic::new(topic)
                .partitions(number(&step["partitions"]))
                .replicas(number(&step["replicas"]));
            let configs = step["configs"].as_object().into_iter().flatten();
            handle
                .create_topic(configs.fold(topic, |topic, (key, value)| topic.set(key, text(value))))
                .wait()
                .map(done)
        }
        "metadata" => {
            let topics = handle.metadata().wait()?.topics.into_iter().map(|topic| {
                let partitions = (0..).zip(topic.partitions).map(|(index, it)| {
                    json!({ "partition": index, "leader": it.leader, "replicas": it.replicas, "in_sync": it.in_sync })
                });
                json!({ "topic": topic.name, "partitions": Value::from_iter(partitions) })
            });
            Ok(json!({ "topics": Value::from_iter(topics) }))
        }
        "produce" => {
            let records = items(&step["records"]).map(|it| {
                let mut record = Record::default().timestamp(number(&it["timestamp"]));
                (record.key, record.value) = (bytes(&it["key"]), bytes(&it["value"]));
                record.headers = headers(it).collect();
                record
            });
            Ok(json!({ "base_offset": handle.produce(topic, partition, records).wait()? }))
        }
        "fetch" => {
            let fetched = handle.fetch(Fetch::new(topic, partition, number(&step["offset"]))).wait()?;
            let records = fetched
                .records
                .into_iter()
                .map(|it| shown(it.offset, it.timestamp, it.key, it.value, it.headers));
            Ok(json!({ "high_watermark": fetched.high_watermark, "records": Value::from_iter(records) }))
        }
        "join_group" => {
            let session = Duration::from_millis(number(&step["session_timeout_ms"]));
            let join = JoinGroup::new(group, items(&step["topics"]).map(text)).session_timeout(session);
            let Membership { member_id, generation, partitions, .. } = handle.join_group(join).wait()?;
            let partitions =
                partitions.iter().map(|(topic, index)| json!({ "topic": topic, "partition": index }));
            Ok(
                json!({ "member_id": member_id, "generation": generation, "partitions": Value::from_iter(partitions) }),
            )
        }
        "heartbeat" => handle.heartbeat(&member).wait().map(done),
        "leave_group" => handle.leave_group(&member).wait().map(done),
        "commit_offsets" => {
            let offsets = items(&step["offsets"]).map(|it| PartitionOffset {
                topic: text(&it["topic"]),
                partition: number(&it["partition"]),
                offset: number(&it["offset"]),
            });
            handle.commit_offsets(&member, offsets).wait().map(done)
        }
        "fetch_offsets" => {
            let offsets = handle.committed_offsets(group).wait()?.into_iter();
            let offsets = offsets
                .map(|it| json!({ "topic": it.topic, "partition": it.partition, "offset": it.offset }));
            Ok(json!({ "offsets": Value::from_iter(offsets) }))
        }
        other => panic!("no such step: {other}"),
    }
}

pub fn text(field: &Value) -> String {
    field.as_str().unwrap_or_default().to_owned()
}

pub fn number<T: serde::de::DeserializeOwned + Default>(field: &Value) -> T {
    Option::<T>::unwrap_or_default(serde_json::from_value(field.clone()).unwrap())
}

pub fn items(field: &Value) -> impl Iterator<Item = &Value> {
    field.as_array().into_iter().flatten()
}

pub fn bytes(field: &Value) -> Option<Bytes> {
    field.as_str().map(|text| BASE64_STANDARD.decode(text).unwrap().into())
}

pub fn headers(record: &Value) -> impl Iterator<Item = (String, Option<Bytes>)> {
    items(&record["headers"]).map(|it| (text(&it["name"]), bytes(&it["value"])))
}

pub fn shown(
    offset: i64,
    timestamp: i64,
    key: Option<Bytes>,
    value: Option<Bytes>,
    headers: impl IntoIterator<Item = (impl ToString, Option<Bytes>)>,
) -> Value {
    let encoded = |bytes: Option<Bytes>| bytes.map(|bytes| BASE64_STANDARD.encode(bytes));
    let headers =
        headers.into_iter().map(|(name, it)| json!({ "name": name.to_string(), "value": encoded(it) }));
    json!({
        "offset": offset, "timestamp": timestamp, "key": encoded(key), "value": encoded(value),
        "headers": Value::from_iter(headers),
    })
}
