//! The messages of RFC 7628.

use crate::config::Secret;

/// The server's reply to a token that it refuses. The cause follows once the client has acknowledged this.
pub const FAILURE_CHALLENGE: &str = r#"{"status":"invalid_token"}"#;
pub const FAILURE_ACKNOWLEDGEMENT: &str = "\x01";

/// The client's first message. Its extensions are ignored.
#[derive(Debug, PartialEq, Eq)]
pub struct BearerMessage {
    pub authorization_id: Option<String>,
    pub token: Secret,
}

impl BearerMessage {
    pub fn encode(token: &Secret) -> String {
        format!("n,,\x01auth=Bearer {}\x01\x01", token.0)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (header, pairs) = text.strip_suffix("\x01\x01")?.split_once('\x01')?;
        let authorization_id = match header.strip_prefix("n,")?.strip_suffix(',')? {
            "" => None,
            id => Some(id.strip_prefix("a=")?.replace("=2C", ",").replace("=3D", "=")),
        };
        let (scheme, token) = pairs.split('\x01').find_map(|it| it.strip_prefix("auth="))?.split_once(' ')?;
        let token = Secret(token.trim_start().to_owned());
        scheme.eq_ignore_ascii_case("bearer").then_some(Self { authorization_id, token })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_gives_its_token_and_its_authorization_id() {
        let token = Secret("a.b.c".to_owned());
        let parsed = |id: Option<&str>| {
            Some(BearerMessage { authorization_id: id.map(str::to_owned), token: token.clone() })
        };
        assert_eq!(BearerMessage::parse(&BearerMessage::encode(&token)), parsed(None));
        assert_eq!(
            BearerMessage::parse("n,a=x=2Cy,\x01host=h\x01auth=bearer  a.b.c\x01k=v\x01\x01"),
            parsed(Some("x,y"))
        );
        for malformed in
            ["", "\x01", "n,,\x01\x01", "p=tls,,\x01auth=Bearer t\x01\x01", "n,,\x01auth=Basic t\x01\x01"]
        {
            assert_eq!(BearerMessage::parse(malformed), None, "{malformed:?}");
        }
    }
}
