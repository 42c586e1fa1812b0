//! What strangers can send to the JSON and the admin port.

use super::http;
use super::json::messages::{self, Outcome};

pub fn json_seeds() -> Vec<Vec<u8>> {
    let lines = [
        r#"{"id":1,"op":"create_topic","topic":"t","partitions":2,"configs":{"retention.ms":5}}"#,
        r#"{"id":[2],"op":"produce","topic":"t","partition":0,"records":[{"key":null,"value":"aGk=","headers":[{"name":"h"}]}]}"#,
        r#"{"id":"3\n","op":"fetch","topic":"t","partition":0,"offset":0,"max_wait_ms":9}"#,
        r#"{"op":"commit_offsets","group":"g","offsets":[{"topic":"t","partition":0,"offset":1}]}"#,
        r#"{"op":"join_group","group":"g","topics":["t"]}"#,
        r#"{"op":"authenticate","username":"a","password":"b"}"#,
    ];
    lines.map(Vec::from).into()
}

/// Any line gets exactly one line of JSON back.
pub fn json(bytes: &[u8]) {
    let (id, request) = messages::parse(bytes);
    let reply = messages::print(id, request.map(|_| Outcome::Done {}));
    assert_eq!(reply.iter().position(|&byte| byte == b'\n'), Some(reply.len() - 1));
    serde_json::from_slice::<serde::de::IgnoredAny>(&reply).expect("a reply is JSON");
}

/// A user's name ends at the first colon.
pub fn http(bytes: &[u8]) {
    assert!(http::basic_login(bytes).is_none_or(|(user, _)| !user.contains(':')));
}
