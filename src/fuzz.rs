//! The fuzz target of each parser. `cargo fuzz` runs them, and so does a unit test, on deterministic
//! mutations of the same seed inputs.

use std::cell::RefCell;
use std::path::Path;

use crate::client::RecordFilter;
use crate::cluster::controller::{ControllerRequest, ControllerResponse, ReplicaAssignment};
use crate::cluster::metadata::{Image, MetadataCommand};
use crate::cluster::peer::{LinkPurpose, PeerHello, assert_round_trip};
use crate::cluster::quorum;
use crate::config::{BrokerConfig, ClientConfig, ConfigSources, HostFiles, SaslMechanism};
use crate::coordinator;
use crate::protocol::types::{NodeId, TopicId, TopicName};
use crate::protocol::{record, wire};
use crate::registry::format::{STACK_BYTES, avro, json, protobuf};
use crate::runtime::io::host;
use crate::security::oauth::{BearerMessage, UnverifiedToken, parse_key_set};
use crate::security::{SaslExchange, SaslStep, ScramUsers, tls};
use crate::storage::{bucket, log};
#[cfg(feature = "cli")]
use crate::tools::cli::produce;
use crate::{archive, registry, server, shard};

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: &[Target] = &[
    Target { name: "frames", run: wire::fuzz::run, seeds: wire::fuzz::seeds },
    Target { name: "batches", run: record::fuzz::run, seeds: record::fuzz::seeds },
    Target { name: "indexes", run: log::fuzz::index, seeds: log::fuzz::index_seeds },
    Target { name: "checkpoints", run: log::fuzz::checkpoints, seeds: log::fuzz::checkpoint_seeds },
    Target { name: "json_lines", run: server::fuzz::json, seeds: server::fuzz::json_seeds },
    Target { name: "settings", run: settings, seeds: settings_seeds },
    Target { name: "variables", run: variables, seeds: variable_seeds },
    Target { name: "searches", run: searches, seeds: search_seeds },
    #[cfg(feature = "cli")]
    Target { name: "command_input", run: produce::fuzz::run, seeds: produce::fuzz::seeds },
    Target { name: "peer_messages", run: peer_messages, seeds: peer_seeds },
    Target { name: "manifests", run: bucket::fuzz, seeds: bucket::fuzz_seeds },
    Target { name: "logins", run: logins, seeds: login_seeds },
    Target { name: "avro", run: |it| with_stack(avro::fuzz::run, it), seeds: avro::fuzz::seeds },
    Target { name: "protobuf", run: |it| with_stack(protobuf::fuzz::run, it), seeds: protobuf::fuzz::seeds },
    Target { name: "json_schema", run: |it| with_stack(json::fuzz::run, it), seeds: json::fuzz::seeds },
    Target {
        name: "registry",
        run: |it| with_stack(registry::fuzz::requests, it),
        seeds: registry::fuzz::request_seeds,
    },
];

fn with_stack(run: fn(&[u8]), bytes: &[u8]) {
    host::with_stack(STACK_BYTES, || run(bytes)).expect("the target passes");
}

fn settings_seeds() -> Vec<Vec<u8>> {
    let files = [
        "\u{feff}log.retention.hours: 2\r\nauto.create.topics.enable TRUE\r\ncpus=0-3,\\\n  8\nbroker.rack=\\u00e9\n",
        "node.id=1\nlisteners=IN://:1,OUT://[::1]:2,CTL://h:3\ncontroller.listener.names=CTL\ncontroller.quorum.voters=1@h:3,2@g:3\n\
         listener.security.protocol.map=IN:SSL,OUT:SASL_SSL,CTL:SSL\nadvertised.listeners=OUT://o:2\nssl.keystore.location=a.pem\n\
         ssl.ca.location=c\nlistener.name.in.ssl.client.auth=required\njson.listen=:4\n",
        "authorizer.class.name=StandardAuthorizer\nsuper.users=User:a;User:b\nmax.connections.per.ip.overrides=[::1]:5\npeer.secret=0123456789abcdef\n",
        "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.jaas.config=M required username=\"a\" password='b\\\\'';\nssl.key.location=k\nssl.certificate.location=c\n",
    ];
    files.map(Vec::from).into()
}

/// A file must either load and be described without a panic, or be rejected with its name and a line number.
fn settings(bytes: &[u8]) {
    let sources = ConfigSources { file: Some(("file".into(), bytes.to_vec())), ..ConfigSources::default() };
    let for_broker = BrokerConfig::load(&sources)
        .map(|(config, _)| drop(config.describe(NodeId(1), &Default::default(), 1)));
    for error in [for_broker.err(), ClientConfig::parse(Path::new("file"), bytes).err()].into_iter().flatten()
    {
        assert!(error.to_string().starts_with("\"file\", line "), "{error}");
    }
}

fn variable_seeds() -> Vec<Vec<u8>> {
    [
        "KAFKA_NODE_ID=1\nKAFKA_PROCESS_ROLES=broker,controller\nKAFKA_CFG_LISTENERS=A://:1,C://:2\n\
         KAFKA_CONTROLLER_LISTENER_NAMES=C\nKAFKA_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS=h:2\nKAFKA_PORT=tcp://10.0.0.1:9\n\
         KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=A:PLAINTEXT,C:PLAINTEXT\nRINGLANE_LOG_RETENTION_HOURS=5",
        "KAFKA_ADVERTISED_LISTENERS=SASL_PLAINTEXT://h:1\nKAFKA_SASL_ENABLED_MECHANISMS=PLAIN\n\
         KAFKA_OPTS=-Djava.security.auth.login.config=f\0KafkaServer { /* c */ M required user_a=\"b\\\"\" // d\n user_e='f'; };",
        "KAFKA_ADVERTISED_LISTENERS=SASL_P\nKAFKA_OPTS=-Djava.security.auth.login.config=f\0\
         a\x07.KafkaServer { M required user_a=\"${b:c}\"; };",
        "KAFKA_CONFIG_PROVIDERS=a\x07\nKAFKA_BROKER_RACK=${a\x07:c}",
        "KAFKA_CONFIG_PROVIDERS=f,e\nKAFKA_CONFIG_PROVIDERS_F_CLASS=org.apache.kafka.common.config.provider.FileConfigProvider\n\
         KAFKA_CONFIG_PROVIDERS_E_CLASS=org.apache.kafka.common.config.provider.EnvVarConfigProvider\n\
         KAFKA_BROKER_RACK=${f:/p:k}-${e:R}\nR=r\0k=v\\u00e9",
    ]
    .map(Vec::from)
    .into()
}

/// The input has a variable on each line, and after a zero byte the content of any file that they name. What is
/// wrong with them must be said in printable text.
fn variables(bytes: &[u8]) {
    thread_local!(static FILE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    let text = String::from_utf8_lossy(bytes);
    let (lines, file) = text.split_once('\0').unwrap_or((&text, ""));
    FILE.set(file.into());
    let pairs = lines.lines().filter_map(|line| line.split_once('='));
    let sources = ConfigSources {
        environment: pairs.map(|(name, text)| (name.to_owned(), text.to_owned())).collect(),
        host: Some(HostFiles { read: |_| Ok(FILE.with_borrow(Vec::clone)), is_data_dir: |_| false }),
        ..ConfigSources::default()
    };
    match BrokerConfig::load(&sources) {
        Ok((config, _)) => drop(config.describe(NodeId(1), &Default::default(), 1)),
        Err(error) => {
            assert!(error.to_string().chars().all(|it| it == '\n' || !it.is_control()), "{error:?}")
        }
    }
}

fn search_seeds() -> Vec<Vec<u8>> {
    [
        "key:k !header.h=\"a \\\"b\" word\n{\"a\":\"word\"}",
        "value.a.0.b=1 !value:x header:h\n{\"a\":[{\"b\":1}]}",
    ]
    .map(Vec::from)
    .into()
}

/// The first line is a search, and the rest a record's value. Saying a search twice changes nothing.
fn searches(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (search, value) = text.split_once('\n').unwrap_or((&text, ""));
    let headers = [("h".to_owned(), Some(value.to_owned().into()))];
    let finds = |search: &str| {
        search.parse::<RecordFilter>().map(|it| it.matches(Some(b"k"), Some(value.as_bytes()), &headers))
    };
    if let (Ok(once), Ok(twice)) = (finds(search), finds(&format!("{search} {search}"))) {
        assert_eq!(once, twice);
    }
}

fn peer_seeds() -> Vec<Vec<u8>> {
    let (name, id) = (TopicName::new("t").expect("it is valid"), TopicId::from_random(1));
    let placement = ReplicaAssignment::Manual(vec![vec![NodeId(1)]]);
    let request = ControllerRequest::CreateTopic {
        name: name.clone(),
        id,
        placement,
        settings: Default::default(),
        validate_only: false,
    };
    let command = MetadataCommand::CreateTopic {
        name,
        id,
        replicas: vec![vec![NodeId(1)]],
        settings: Default::default(),
    };
    let mut image = Image::default();
    image.apply(&command).expect("the image is empty");
    let hello = PeerHello { cluster_id: Some("c".to_owned()), node: NodeId(1), purpose: LinkPurpose::Raft };
    let encoded = [postcard::to_stdvec(&request), postcard::to_stdvec(&(hello, Some(7_u128)))];
    encoded.into_iter().flatten().chain([command.encode(), image.encode(), vec![1; 200]]).collect()
}

fn peer_messages(bytes: &[u8]) {
    assert_round_trip::<(PeerHello, Option<u128>)>(bytes);
    assert_round_trip::<ControllerRequest>(bytes);
    assert_round_trip::<ControllerResponse>(bytes);
    quorum::fuzz(bytes);
    shard::fuzz(bytes);
    coordinator::fuzz(bytes);
    archive::fuzz(bytes);
    registry::service::fuzz(bytes);
    let mut image = Image::decode(bytes).unwrap_or_default();
    if MetadataCommand::decode(bytes).is_ok_and(|command| image.apply(&command).is_ok()) {
        assert_eq!(Image::decode(&image.encode()), Ok(image));
    }
}

fn login_seeds() -> Vec<Vec<u8>> {
    [
        "n,a=u,n=u,r=nonce\nc=biws,r=nonce,p=AAAA",
        "\0user\0password",
        "n,a=u,\x01auth=Bearer eyJhbGciOiJFZERTQSIsImtpZCI6ImsifQ.e30.AA\x01\x01",
        r#"{"keys":[{"kty":"OKP","crv":"Ed25519","kid":"k","x":"AAAA"},{"kty":"RSA","n":"AQAB","e":"AQAB"}]}"#,
        "GET /metrics?a HTTP/1.1\r\nAuthorization: Basic YTpi\r\n\r\n",
    ]
    .map(Vec::from)
    .into()
}

/// With no users, no sequence of tokens may authenticate a client.
fn logins(bytes: &[u8]) {
    server::fuzz::http(bytes);
    drop(tls::DistinguishedName::subject_of(bytes));
    drop(parse_key_set(bytes));
    drop(BearerMessage::parse(&String::from_utf8_lossy(bytes)).map(|it| UnverifiedToken::parse(it.token)));
    for mechanism in [SaslMechanism::ScramSha256, SaslMechanism::Plain] {
        let mut exchange = SaslExchange::Started(mechanism);
        for token in bytes.splitn(2, |&byte| byte == b'\n') {
            match exchange.step(token, (&ScramUsers::default(), &Default::default()), 1, 2) {
                Ok(SaslStep::Challenge(next, _)) => exchange = next,
                Ok(SaslStep::Authenticated { .. }) => {
                    panic!("a client authenticated although there are no users")
                }
                Ok(SaslStep::CheckPassword(_) | SaslStep::CheckToken(_)) | Err(_) => break,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    const CASES: u64 = 3000;

    fn mutated(seeds: &[Vec<u8>], random: &mut impl Rng) -> Vec<u8> {
        let mut bytes = seeds.choose(random).unwrap().clone();
        for _ in 0..random.random_range(0..4) {
            let (start, other) = (random.random_range(0..=bytes.len()), seeds.choose(random).unwrap());
            let (end, from) =
                (bytes.len().min(start + random.random_range(0..3)), random.random_range(0..other.len()));
            match random.random_range(0..5) {
                0 => bytes.truncate(start),
                1 => drop(
                    bytes.splice(start..end, other[from..].iter().copied().take(random.random_range(0..20))),
                ),
                2 => bytes[start..end].fill(*[0, 1, 0x7f, 0x80, 0xff].choose(random).unwrap()),
                _ => random.fill(&mut bytes[start..end]),
            }
        }
        bytes
    }

    #[test]
    fn every_parser_keeps_its_invariants_on_mutated_inputs() {
        for Target { name, run, seeds } in TARGETS {
            let seeds = seeds();
            for case in 0..CASES {
                let input = mutated(&seeds, &mut ChaCha8Rng::seed_from_u64(case));
                assert!(std::panic::catch_unwind(|| run(&input)).is_ok(), "{name}, case {case}: {input:?}");
            }
        }
    }

    #[test]
    fn every_parser_has_a_fuzz_target() {
        let manifest = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/Cargo.toml")).unwrap();
        TARGETS.iter().for_each(|target| assert!(manifest.contains(&format!("name = \"{}\"", target.name))));
    }
}
