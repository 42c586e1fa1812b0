//! The fuzz target for requests and the records of `_schemas`.

use super::access::Access;
use super::messages::{Method, RegistryRequest};
use super::records::Change;
use super::rest;
use super::state::State;
use crate::security::Acls;

const METHODS: [(&str, Method); 4] =
    [("GET", Method::Get), ("POST", Method::Post), ("PUT", Method::Put), ("DELETE", Method::Delete)];

pub fn request_seeds() -> Vec<Vec<u8>> {
    let lines = [
        r#"POST /subjects/a/versions {"schema":"{\"type\":\"fixed\",\"name\":\"F\",\"size\":1}"}"#,
        r#"POST /subjects/:.c:b/versions?normalize=true {"schema":"\"F\"","references":[{"name":"F","subject":":.:a","version":-1}]}"#,
        r#"RECORD {"keytype":"SCHEMA","subject":"j","version":3,"magic":1} {"id":7,"schemaType":"JSON","schema":"{}"}"#,
        r#"PUT /config/j {"compatibility":"full_transitive","compatibilityGroup":"g"}"#,
        r#"POST /compatibility/subjects/j/versions/3?verbose=true {"schemaType":"JSON","schema":"false","metadata":{}}"#,
        r#"PUT /mode/j?force=true {"mode":"IMPORT"}"#,
        r#"POST /subjects/j/versions {"id":9,"version":1,"schemaType":"PROTOBUF","schema":"message M{}"}"#,
        "GET /schemas/ids/2?subject=:.c:&format=resolved",
        "GET /schemas?subjectPrefix=:*:b&offset=0&limit=5&deleted=true",
        "DELETE /subjects/j/versions/latest",
        "DELETE /subjects/j",
        "DELETE /subjects/j?permanent=true",
    ];
    vec![lines.join("\n").into(), lines[2..].join("\n").into()]
}

/// Each line is a request or a record. Only a write may lead to records, and they must read back and apply.
pub fn requests(bytes: &[u8]) {
    let (mut state, acls) = (State::default(), Acls::default());
    state.capacity_bytes = usize::MAX;
    for line in bytes.split(|&byte| byte == b'\n') {
        let mut words = line.splitn(3, |&byte| byte == b' ');
        let [verb, target, body] = [(); 3].map(|()| words.next().unwrap_or_default());
        let Some((_, method)) = METHODS.into_iter().find(|(name, _)| name.as_bytes() == verb) else {
            Change::decode(target, Some(body))
                .into_iter()
                .flatten()
                .for_each(|change| drop(state.apply(change)));
            continue;
        };
        let request = RegistryRequest {
            method,
            target: String::from_utf8_lossy(target).into(),
            body: body.to_vec().into(),
        };
        for change in rest::handle(&state, Access { principal: None, acls: &acls }, &request).changes {
            let (key, value) = change.encode();
            assert!(rest::is_write(&request));
            assert_eq!(Change::decode(&key, value.as_deref()).ok().flatten().as_ref(), Some(&change));
            assert_eq!(state.apply(change), Ok(()));
        }
    }
}
