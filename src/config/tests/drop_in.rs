//! Settings that were written for Kafka: unknown keys, `KAFKA_` variables, placeholders and JAAS lines.

use std::io::ErrorKind;

use crate::config::*;

const PROVIDERS: &str = "config.providers=env,vault
config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider
config.providers.vault.class=some.VaultProvider\n";

fn load(file: &str, variables: &[(&str, &str)]) -> Result<(BrokerConfig, Vec<String>), String> {
    let sources = ConfigSources {
        file: Some(("s".into(), file.into())),
        environment: variables.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect(),
        host: Some(HostFiles {
            read: |path| {
                if path.ends_with("creds") {
                    Ok("from-file\n".into())
                } else {
                    Err(ErrorKind::NotFound.into())
                }
            },
            is_data_dir: |dir| dir.ends_with("used"),
        }),
        ..ConfigSources::default()
    };
    BrokerConfig::load(&sources).map_err(|error| error.to_string())
}

#[test]
fn only_a_likely_typing_error_is_refused() {
    for (key, meant) in [
        ("log.retention.huors", "log.retention.hours"),
        ("log.retention.days", "log.retention."),
        ("retention.hours", "log.retention.hours"),
        ("LOG_RETENTION_HOURS", "log.retention.hours"),
        ("listener", "listeners"),
        ("ssl.keystore.pasword", "ssl.keystore.password"),
        ("authorizer.class.nmae", "authorizer.class.name"),
    ] {
        assert!(
            load(&format!("{key}=1"), &[]).unwrap_err().contains(&format!("the nearest is {meant}")),
            "{key}"
        );
    }
    for key in ["port", "logs.dir", "confluent.log.dirs", "group.streams.max.size", "my.plugin.threads"] {
        assert_eq!(
            load(&format!("{key}=1"), &[]).unwrap().1,
            [format!("ignoring settings that have no effect here: {key}")]
        );
    }
    let spilled = load("ssl.keystore.key=-----BEGIN\nMIIEvgIBADAN\nAoGBAM==", &[]).unwrap_err();
    assert!(
        spilled.contains("line 2: this is no setting")
            && !spilled.contains("MII")
            && !spilled.contains("AoG")
    );
}

#[test]
fn kafkas_variables_rank_between_the_file_and_ringlanes_own() {
    let rack = |variables| load("broker.rack=file", variables).unwrap().0.rack.unwrap();
    assert_eq!(rack(&[("KAFKA_BROKER_RACK", "kafka")]), "kafka");
    assert_eq!(rack(&[("RINGLANE_BROKER_RACK", "own"), ("KAFKA_BROKER_RACK", "kafka")]), "own");
}

#[test]
fn variables_that_are_no_settings_do_no_harm() {
    let names = "HOME VERSION OPTS HEAP_OPTS JMX_PORT LOG4J_ROOT_LOGLEVEL BROKERS BOOTSTRAP_SERVERS TOPIC GROUP_ID RETENTION_MS \
        SASL_PASSWORD SASL_MECHANISM SSL_ENABLED SECURITY_PROTOCOL SERVICE_PORT PORT_9092_TCP_ADDR CLUSTER_ID LISTENER \
        NODE_IP BROKER_IP MAX_MESSAGE_BYTES MAX_MESSAGE_SIZE FETCH_MIN_BYTES";
    for name in names.split_whitespace() {
        let plain = load("shards=1", &[]).unwrap().0;
        assert_eq!(load("shards=1", &[(&format!("KAFKA_{name}"), "x")]).unwrap().0, plain, "{name}");
    }
    let variables = ["KAFKA_HEAP_OPTS", "KAFKA_AUTO_CREATE_TOPICS", "KAFKA_RETENTION_MS", "KAFKA_TOPIC"];
    assert_eq!(
        load("shards=1", &variables.map(|name| (name, "x"))).unwrap().1,
        ["ignoring variables that are no settings here: KAFKA_AUTO_CREATE_TOPICS, KAFKA_RETENTION_MS"]
    );
    assert!(load("", &[("KAFKA_SSL_CIPHER_SUITES", "x")]).unwrap_err().contains("weaken security"));
}

#[test]
fn the_images_variables_name_listeners_stores_and_passwords() {
    let variables = [
        ("KAFKA_ADVERTISED_LISTENERS", "SSL-IN://far:1"),
        ("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", "SSL-IN:SSL"),
        ("KAFKA_LISTENER_NAME_SSL___IN_SSL_ENABLED_PROTOCOLS", "TLSv1.3"),
        ("KAFKA_SSL_KEYSTORE_FILENAME", "k.p12"),
        ("KAFKA_SSL_KEYSTORE_CREDENTIALS", "creds"),
    ];
    let listener = load("listeners=PLAINTEXT://:9092", &variables).unwrap().0.listeners.remove(0);
    let tls = listener.security.tls.unwrap();
    assert_eq!((listener.address.to_string(), tls.allows_tls_1_2), ("0.0.0.0:1".to_owned(), false));
    assert_eq!(
        tls.key,
        TlsSource {
            password: Some(Secret("from-file".into())),
            ..TlsSource::file("/etc/kafka/secrets/k.p12")
        }
    );
}

#[test]
fn a_placeholder_is_filled_in_or_refused_unless_its_setting_has_no_effect() {
    let with = |line: &str, variables| load(&format!("{PROVIDERS}{line}"), variables);
    assert_eq!(with("broker.rack=a-${env:R}-${env:R}", &[("R", "1")]).unwrap().0.rack.unwrap(), "a-1-1");
    for (line, cause) in [
        ("broker.rack=${env:R}", "no such variable"),
        ("broker.rack=${vault:a:b}", "vault.class"),
        ("log.dirs=${sys:A}", "does not list"),
        ("peer.secret=${evn:THE_PEER_SECRET}", "only a placeholder"),
        ("peer.secret=${THE_PEER_SECRET}", "only a placeholder"),
        ("sasl.jaas.config=M required user_a=\"${evn:A}\";", "only a placeholder"),
    ] {
        assert!(with(line, &[]).unwrap_err().contains(cause), "{line}");
    }
    assert!(
        with("broker.rack=${vault:a:b}\nnum.io.threads=${vault:a:b}", &[("RINGLANE_BROKER_RACK", "a")])
            .is_ok()
    );
    assert_eq!(
        with("peer.secret=0123456789${a:b}cdef", &[]).unwrap().0.peer_secrets,
        [Some(Secret("0123456789${a:b}cdef".into()))]
    );
}

#[test]
fn a_jaas_lines_users_belong_to_its_listener() {
    let text = "listeners=IN://:1,IN_2://:2\nlistener.security.protocol.map=IN:SASL_PLAINTEXT,IN_2:SASL_PLAINTEXT
        listener.name.in.plain.sasl.jaas.config=M required username=\"x\" password=\"y\" user_a=\"b c\" user_empty=\"\" \
        /* user_gone=\"d\" */ user_slashes=\"//\\\\\"\"; // user_old=\"e\"";
    let listeners = load(text, &[]).unwrap().0.listeners;
    assert_eq!(
        *listeners[0].security.plain_users,
        [("a", "b c"), ("slashes", "//\"")]
            .map(|(user, password)| (user.to_owned(), Secret(password.into())))
            .into()
    );
    assert!(listeners[1].security.plain_users.is_empty());
    assert!(
        load("listeners=SASL_PLAINTEXT://:1\nsasl.enabled.mechanisms=", &[])
            .unwrap_err()
            .contains("needs a mechanism")
    );
}

#[test]
fn of_several_directories_the_one_with_the_data_is_used() {
    let dir = |dirs| load(&format!("log.dirs={dirs}"), &[]).map(|(config, _)| config.data_dir);
    assert_eq!((dir("/a,/b").unwrap(), dir("/a,/b/used").unwrap()), ("/a".into(), "/b/used".into()));
    assert!(dir("/a/used,/b/used").unwrap_err().contains("several of these"));
}

#[test]
fn a_node_asks_its_one_bootstrap_server_unless_that_is_plainly_itself() {
    let asks = |server| {
        let text = format!(
            "node.id=1\nlisteners=PLAINTEXT://own:9092,C://:9093\ncontroller.listener.names=C\ncontroller.quorum.bootstrap.servers={server}"
        );
        !load(&text, &[]).unwrap().0.bootstrap_servers.is_empty()
    };
    assert_eq!(
        ["localhost:9093", "own:9093", "localhost:9094", "other:9093"].map(asks),
        [false, false, true, true]
    );
}

#[test]
fn a_node_with_another_peer_address_asks_a_bootstrap_server_on_loopback() {
    let file = "node.id=2\ncontroller.quorum.bootstrap.servers=127.0.0.1:9093\ncontroller.listener.names=C\n";
    for own in ["", "peer-listen=127.0.0.1:9094", "listeners=PLAINTEXT://:9092,C://127.0.0.2:9093"] {
        assert_eq!(load(&format!("{file}{own}"), &[]).unwrap().0.bootstrap_servers.len(), 1, "{own}");
    }
    let renumbered = load("node.id=1\ncontroller.quorum.voters=1@one:9093", &[("KAFKA_NODE_ID", "2")]);
    assert_eq!(renumbered.unwrap().0.voters.len(), 1);
}

#[test]
fn the_variables_change_the_images_file_as_they_would_kafkas() {
    let image = include_str!("../../../packaging/container.properties");
    let dir = |file| load(file, &[("KAFKA_LOG_DIR", "/named")]).unwrap().0.data_dir;
    assert_eq!([image, "log.dirs=/own"].map(dir), ["/named", "/own"].map(std::path::PathBuf::from));
    let advertises = |variables| load(image, variables).unwrap().0.listeners[0].advertise.is_some();
    assert!(advertises(&[]) && !advertises(&[("KAFKA_LISTENERS", "PLAINTEXT://:9092")]));
}

#[test]
fn kafkas_own_defaults_can_be_written_out() {
    let file = "broker.heartbeat.interval.ms=2000\nreplica.selector.class=org.apache.kafka.common.replica.LeaderSelector";
    let config = load(file, &[]).unwrap().0;
    assert_eq!((config.broker_session_timeout_ms, config.selects_read_replicas), (9000, false));
}
