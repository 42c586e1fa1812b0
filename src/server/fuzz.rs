//! Fuzz targets for what unauthenticated clients can send to the JSON and HTTP listeners.

use super::http;
use super::json::messages::{self, JsonResponse};
use super::operation::Credentials;
use crate::security::oauth::BearerMessage;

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
    let response = messages::print(id, request.map(|_| JsonResponse::Done {}));
    assert_eq!(response.iter().position(|&byte| byte == b'\n'), Some(response.len() - 1));
    serde_json::from_slice::<serde::de::IgnoredAny>(&response).expect("a response is JSON");
}

/// A user's name ends at the first colon.
pub fn http(bytes: &[u8]) {
    assert!(
        !matches!(http::login::credentials(bytes), Some(Credentials::Password(user, _)) if user.contains(':'))
    );
    if let Some(message) = str::from_utf8(bytes).ok().and_then(BearerMessage::parse) {
        let again = BearerMessage::parse(&BearerMessage::encode(&message.token));
        assert_eq!(again.map(|it| it.token), Some(message.token));
    }
}
