//! Loading a broker's settings: precedence, errors and warnings.

use std::path::Path;

use crate::config::*;
use crate::protocol::types::NodeId;

fn file(text: &str) -> ConfigSources {
    ConfigSources { file: Some(("s.properties".into(), text.into())), ..ConfigSources::default() }
}

fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

fn config(sources: &ConfigSources) -> BrokerConfig {
    BrokerConfig::load(sources).unwrap().0
}

fn error(sources: &ConfigSources) -> String {
    BrokerConfig::load(sources).unwrap_err().to_string()
}

#[test]
fn no_settings_give_a_durable_broker_on_loopback() {
    let (config, warnings) = BrokerConfig::load(&ConfigSources::default()).unwrap();
    assert_eq!(config.listeners[0].address.to_string(), "127.0.0.1:9092");
    assert_eq!(config.data_dir, Path::new("./ringlane-data"));
    assert_eq!((&config.listeners[0].advertise, config.shards, config.node_id), (&None, None, None));
    assert_eq!((config.cpus, config.fetch_mode), (CpuPinning::FirstAvailable, FetchMode::ZeroCopy));
    assert_eq!(config.topic_defaults.resolve(&TopicOverrides::new()).unwrap().durability, Durability::Fsync);
    assert!(warnings.is_empty());
}

#[test]
fn a_single_node_kafka_file_loads_with_one_warning() {
    let sources = file(
        "node.id=7\nprocess.roles=controller, broker\ncontroller.quorum.voters=7@localhost:9093
        listeners=CTL://:9093,CLIENTS://:9092\nadvertised.listeners=CLIENTS://kafka.example:9092
        controller.listener.names=CTL\nlistener.security.protocol.map=CTL:PLAINTEXT,CLIENTS:PLAINTEXT,SSL:SSL
        log.dirs=/srv/kafka\nnum.io.threads=8\ncompression.type=lz4\nlog.preallocate=false
        authorizer.class.name=\nauto.create.topics.enable=FALSE\nconnections.max.idle.ms=-1",
    );
    let (config, warnings) = BrokerConfig::load(&sources).unwrap();
    assert_eq!(config.listeners[0].address.to_string(), "0.0.0.0:9092");
    assert_eq!(config.listeners[0].advertise.as_ref().unwrap().to_string(), "kafka.example:9092");
    assert_eq!(
        (config.node_id, config.dynamic(&Default::default()).auto_create_topics),
        (Some(NodeId(7)), false)
    );
    assert_eq!(config.data_dir, Path::new("/srv/kafka"));
    assert_eq!(config.connections_max_idle_ms, u64::MAX);
    let [warning] = &warnings[..] else { panic!("{warnings:?}") };
    assert!(warning.ends_with(": compression.type, num.io.threads"), "{warning}");
}

#[test]
fn precedence_is_flag_then_set_then_environment_then_file() {
    let mut sources = file("log.dirs=file");
    assert_eq!(config(&sources).data_dir, Path::new("file"));
    sources.environment = pairs(&[("RINGLANE_DATA_DIR", "environment"), ("HOME", "/")]);
    assert_eq!(config(&sources).data_dir, Path::new("environment"));
    sources.sets = vec!["log.dir=set=1".into()];
    assert_eq!(config(&sources).data_dir, Path::new("set=1"));
    sources.flags = pairs(&[("data-dir", "a,flag")]);
    assert_eq!(config(&sources).data_dir, Path::new("a,flag"));
}

#[test]
fn every_flag_reaches_its_field() {
    let mut sources = file("node.id=1\ncontroller.quorum.voters=1@localhost:9093");
    sources.flags = pairs(&[
        ("listen", "[::]:0"),
        ("advertise", "[::1]:9"),
        ("shards", "3"),
        ("cpus", "8, 0-2"),
        ("node-id", "4"),
    ]);
    let config = config(&sources);
    assert!(config.listeners[0].address.is_wildcard());
    assert_eq!(config.listeners[0].address.to_string(), "[::]:0");
    assert_eq!(config.listeners[0].advertise, Some(HostPort { host: "::1".into(), port: 9 }));
    assert_eq!((config.shards, config.node_id), (Some(3), Some(NodeId(4))));
    assert_eq!(config.cpus, CpuPinning::List(vec![8, 0, 1, 2]));
}

#[test]
fn the_finest_unit_wins_within_a_source_and_precedence_across_sources() {
    let retention = |sources: &ConfigSources| {
        config(sources).topic_defaults.resolve(&TopicOverrides::new()).unwrap().retention_ms
    };
    assert_eq!(retention(&file("log.retention.hours=2")), Some(7_200_000));
    assert_eq!(retention(&file("log.retention.hours=-1")), None);
    let mut sources = file("log.retention.minutes=3\nlog.retention.hours=2");
    assert_eq!(retention(&sources), Some(180_000));
    sources.environment = pairs(&[("RINGLANE_LOG_RETENTION_MS", "5")]);
    assert_eq!(retention(&sources), Some(5));
    sources.sets = vec!["log.retention.hours=1".into()];
    assert_eq!(retention(&sources), Some(3_600_000));
}

#[test]
fn a_bad_setting_is_refused_with_its_origin_and_cause() {
    for (text, cause) in [
        ("num.partitons=3", r#"unknown setting "num.partitons"; the nearest is num.partitions"#),
        ("retention.ms=3", "the nearest is log.retention.ms"),
        ("num.partitions=0", r#"num.partitions: expected a whole number from 1 to 2147483647, found "0""#),
        ("shards=257", "from 1 to 256"),
        ("log.durability=never", "log.durability: expected fsync or write"),
        ("log.retention.hours=0", "delete every record"),
        ("log.dirs=", "no directory"),
        ("log.dirs=\"/a\"", "in quotes"),
        ("log.dirs=/a # fast disk", "comment"),
        ("log.dirs=~/a", "full path"),
        ("cpus=3-1", "such as 0-3,8"),
        ("cpus=0-99999999999", "below 1024"),
        ("cpus=0-2,1", "CPU 1 is listed twice"),
        ("listeners=localhost:9092", "NAME://HOST:PORT"),
        ("listeners=PLAINTEXT://::1:9092", "[::1]:9092"),
        ("listeners=PLAINTEXT://h:70000", "0 to 65535"),
        ("listeners=PLAINTEXT://:1,PLAINTEXT://:2", "two listeners are called"),
        ("listeners=OUTSIDE://:1", "no known protocol"),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:9092", "cannot connect"),
        ("advertised.listeners=PLAINTEXT://[::]:9092", "cannot connect"),
        ("advertised.listeners=PLAINTEXT://h:0", "cannot connect"),
        ("controller.quorum.voters=1@a:1,2@b:1", "needs its own id"),
        ("controller.quorum.voters=1@a:1,1@b:1", "node 1 is listed twice"),
        ("controller.quorum.voters=1@a:1,2@a:1", "a:1 is listed twice"),
        ("controller.quorum.voters=1@0.0.0.0:1", "cannot connect"),
        ("controller.quorum.bootstrap.servers=a:1,b:1", "needs its own id"),
        ("process.roles=broker", "one role"),
        ("broker.heartbeat.interval.ms=2000\nbroker.session.timeout.ms=2000", "must be less than"),
        ("controller.quorum.voters=a:1", "ID@HOST:PORT"),
        ("process.roles=controller", "both roles"),
        ("log.cleaner.min.compaction.lag.ms=2\nlog.cleaner.max.compaction.lag.ms=1", "more than the maximum"),
    ] {
        let error = error(&file(&format!("# first\n{text}")));
        assert!(error.starts_with("\"s.properties\", line 2: ") && error.contains(cause), "{text}: {error}");
    }
    let set = ConfigSources { sets: vec!["shards".into()], ..ConfigSources::default() };
    assert_eq!(error(&set), r#"--set: "shards" is not KEY=VALUE"#);
}

#[test]
fn a_setting_in_minutes_stays_in_minutes() {
    assert_eq!(config(&file("offsets.retention.minutes=2")).groups.retention_ms, 120_000);
}

#[test]
fn a_misspelt_variable_is_an_error_but_a_kubernetes_service_link_is_not() {
    let with = |variables| ConfigSources { environment: pairs(variables), ..ConfigSources::default() };
    assert!(error(&with(&[("RINGLANE_SHARD", "2")])).ends_with("the nearest is RINGLANE_SHARDS"));
    assert!(error(&with(&[("RINGLANE_PORT", "9092")])).contains("unknown setting"));
    assert!(error(&with(&[("RINGLANE_SSL_CIPHER_SUITES", "x")])).contains("weaken security"));
    let links = with(&[
        ("RINGLANE_SERVICE_HOST", "127.0.0.1"),
        ("RINGLANE_SERVICE_PORT_KAFKA", "9092"),
        ("RINGLANE_PORT", "tcp://127.0.0.1:9092"),
        ("RINGLANE_PORT_9092_TCP_PROTO", "tcp"),
    ]);
    assert_eq!(config(&links), config(&ConfigSources::default()));
}

#[test]
fn likely_mistakes_get_a_warning() {
    assert_eq!(BrokerConfig::load(&file("")).unwrap().1, [r#""s.properties" holds no settings"#]);

    let (config, warnings) = BrokerConfig::load(&file("shards=1\nshards=2\nshards=2")).unwrap();
    assert_eq!(config.shards, Some(2));
    assert_eq!(
        warnings,
        [r#""s.properties", line 2: shards replaces the value from "s.properties", line 1"#]
    );

    let moved = ConfigSources {
        flags: pairs(&[("listen", "h:1")]),
        ..file("advertised.listeners=PLAINTEXT://h:9092")
    };
    assert!(BrokerConfig::load(&moved).unwrap().1[0].contains("still sends clients to h:9092"));
}

#[test]
fn an_advertised_listener_without_a_host_leaves_the_choice_to_the_broker() {
    assert_eq!(config(&file("advertised.listeners=PLAINTEXT://:9092")).listeners[0].advertise, None);
}

#[test]
fn a_variable_that_replaces_a_value_of_the_file_gets_a_warning_without_the_values() {
    for (line, variable, value, is_replaced) in [
        ("listeners=SASL_PLAINTEXT://127.0.0.1:1", "RINGLANE_LISTENERS", "PLAINTEXT://127.0.0.1:1", true),
        ("peer.secret=hunter2-hunter2-one", "RINGLANE_PEER_SECRET", "hunter2-hunter2-two", true),
        ("log.retention.ms=5", "RINGLANE_LOG_RETENTION_HOURS", "1", true),
        ("log.dirs=one", "RINGLANE_DATA_DIR", "two", true),
        ("shards=2", "RINGLANE_SHARDS", "2", false),
        ("shards=2", "RINGLANE_NODE_ID", "3", false),
    ] {
        let sources = ConfigSources { environment: pairs(&[(variable, value)]), ..file(line) };
        let warnings = BrokerConfig::load(&sources).unwrap().1.concat();
        let is_warned = warnings.contains(variable)
            && warnings.contains(r#"replaces the value from "s.properties", line 1"#);
        assert!(is_warned == is_replaced && !warnings.contains("hunter2"), "{line}: {warnings}");
    }
}

#[test]
fn a_secret_after_a_mistyped_separator_is_not_repeated() {
    let sets = [
        "peer.secret:hunter2",
        " peer.secret hunter2",
        "peer.secret:hunter2==",
        "listener.name.a.plain.sasl.jaas.config:M hunter2 user_a=b",
    ];
    let sets = sets.map(|set| ConfigSources { sets: vec![set.into()], ..ConfigSources::default() });
    for sources in sets.into_iter().chain([r"peer.secret\=hunter2", r"peer.secret\:hunter2\u"].map(file)) {
        let error = error(&sources);
        assert!(
            !error.contains("hunter2") && (error.contains("peer.secret") || error.contains("jaas")),
            "{error}"
        );
    }
}
