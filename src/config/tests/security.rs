//! The TLS, SASL and authorizer settings of listeners, peers and clients.

use std::path::Path;

use crate::config::broker::listener_security::ListenerSecurity;
use crate::config::*;
use crate::protocol::types::NodeId;

const FILES: &str = "ssl.certificate.location=c\nssl.key.location=k\nssl.ca.location=a\n";

fn load(text: &str) -> Result<(BrokerConfig, Vec<String>), String> {
    let flags = vec![("listen".to_owned(), "127.0.0.1:1".to_owned())];
    BrokerConfig::load(&ConfigSources {
        flags,
        file: Some(("s".into(), text.into())),
        ..ConfigSources::default()
    })
    .map_err(|error| error.to_string())
}

fn secured(text: &str) -> BrokerConfig {
    load(&format!("{FILES}{text}")).unwrap().0
}

#[test]
fn security_settings_are_never_ignored_and_secrets_are_never_shown() {
    for (text, cause) in [
        ("listeners=SSL://:9093", "needs ssl.certificate.location"),
        ("listener.security.protocol.map=PLAINTEXT:SSL", "needs ssl.certificate.location"),
        ("listener.security.protocol.map=PLAINTEXT:TLS", "none of PLAINTEXT"),
        ("advertised.listeners=SSL://h:9093", "has no listener called"),
        (
            "listeners=SSL://:1\nssl.keystore.location=a.pem\nssl.client.auth=required",
            "needs ssl.ca.location",
        ),
        ("listeners=SSL://:1\nssl.keystore.location=a.pem\nssl.enabled.protocols=TLSv1", "needs TLSv1.2"),
        ("listener.name.outsde.ssl.client.auth=required", "no listener called"),
        ("ssl.client.auht=required", "the nearest is ssl.client.auth"),
        ("ssl.engine.factory.class=Own", "weaken security"),
        ("listeners=SSL://:1\nssl.keystore.key=hunter2", "needs ssl.certificate.location"),
        ("ssl.principal.mapping.rules=RULE:^CN=(.*$/$1/", "ssl.principal.mapping.rules"),
        ("listener.name.a.plain.sasl.server.callback.handler.class=Ldap", "weaken security"),
        ("authorizer.class.name=some.Authorizer", "weaken security"),
        ("sasl.enabled.mechanisms=GSSAPI", "SCRAM-SHA-256"),
        ("super.users=User:a,User:b", "semicolons"),
        ("peer.secret='hunter2'", "at least 16"),
        ("peer-listen=h:1\nsecurity.inter.broker.protocol=SASL_PLAINTEXT", "peer.secret"),
        ("max.connections.per.ip.overrides=host:0", "IP:COUNT"),
    ] {
        let error = load(text).unwrap_err();
        assert!(
            error.starts_with("\"s\", line ") && error.contains(cause) && !error.contains("hunter2"),
            "{text}: {error}"
        );
    }
    let (config, warnings) = load("peer.secret=hunter2-hunter2-hunter2\nssl.key.password=hunter2\nssl.keystore.key=hunter2\nlisteners=SASL_PLAINTEXT://:1\nsasl.jaas.config=M user_a=hunter2").unwrap();
    let described = config.describe(NodeId(1), &Default::default(), 1);
    let values: Vec<_> = described.iter().flat_map(|it| &it.synonyms).map(|it| &it.value).collect();
    assert!(!format!("{config:?} {warnings:?} {values:?}").contains("hunter2"));
}

#[test]
fn each_listener_has_its_own_security_and_address() {
    let config = secured(
        "listeners=in://:1,OUT://:2,SASL_SSL://:3\nlistener.security.protocol.map=IN:ssl,OUT:SASL_PLAINTEXT\nadvertised.listeners=OUT://far:9
         ssl.client.auth=required\nlistener.name.out.sasl.enabled.mechanisms=scram-sha-512\nlistener.name.sasl.ssl.ssl.key.location=own",
    );
    let [inside, outside, both] = &config.listeners[..] else { panic!() };
    assert_eq!(
        (&*inside.name, inside.address.port, inside.security.tls.as_ref().unwrap().client_auth),
        ("IN", 1, ClientAuth::Required)
    );
    assert_eq!(
        outside.security,
        ListenerSecurity { mechanisms: vec![SaslMechanism::ScramSha512], ..ListenerSecurity::default() }
    );
    assert_eq!(
        (&inside.advertise, outside.advertise.as_ref().unwrap().to_string()),
        (&None, "far:9".to_owned())
    );
    let tls = both.security.tls.as_ref().unwrap();
    assert_eq!(
        (&*tls.key.name, tls.client_auth, both.security.mechanisms.len()),
        (Path::new("own"), ClientAuth::None, 3)
    );
}

#[test]
fn a_kafka_listener_of_the_same_name_does_not_weaken_the_json_or_admin_listener() {
    let config = secured(
        "listeners=ADMIN://:1,JSON://:2,SSL://:3\nlistener.security.protocol.map=ADMIN:SSL,JSON:SSL,SSL:SSL\n\
         listener.name.admin.ssl.client.auth=none\nlistener.name.json.ssl.client.auth=none\n\
         listener.name.ssl.ssl.client.auth=required\njson.listen=:4\nadmin.listen=:5\n",
    );
    for listener in [config.json_listener, config.admin_listener] {
        assert_eq!(listener.unwrap().security.tls.unwrap().client_auth, ClientAuth::Required);
    }
}

#[test]
fn the_json_and_admin_listeners_inherit_from_the_most_secure_listener_by_default() {
    let text = "listeners=PLAINTEXT://:1,SSL://:2\nlistener.name.ssl.ssl.client.auth=required\njson.listen=:3\nadmin.listen=:4\n";
    let config = secured(text);
    assert_eq!(config.json_listener.unwrap().security, config.listeners[1].security);
    assert_eq!(config.admin_listener.unwrap().security.tls.unwrap().client_auth, ClientAuth::Required);
    assert!(
        !config.is_admin_open && secured(&format!("{text}admin.security.protocol=PLAINTEXT")).is_admin_open
    );
    assert_eq!(
        secured(&format!("{text}json.security.protocol=PLAINTEXT")).json_listener.unwrap().security,
        ListenerSecurity::default()
    );
}

#[test]
fn per_listener_limits_apply_however_they_are_spelled() {
    let config = secured(
        "listeners=SASL_SSL://:1,SASL_PLAINTEXT://:2\nconnections.max.reauth.ms=9\nlistener.name.sasl_ssl.max.connections=4
         listener.name.sasl_ssl.connections.max.reauth.ms=8\nlistener.name.sasl.ssl.scram.sha.512.connections.max.reauth.ms=7
         listener.name.sasl_plaintext.plain.connections.max.reauth.ms=6",
    );
    let limits: Vec<_> =
        config.listeners.iter().map(|it| (it.security.session_lifetimes_ms, it.limits.open)).collect();
    assert_eq!(limits, [([8, 7, 8, 8], 4), ([9, 9, 6, 9], usize::MAX)]);
}

#[test]
fn peers_have_tls_if_either_of_kafkas_listeners_for_them_has() {
    for text in [
        "security.inter.broker.protocol=SSL",
        "inter.broker.listener.name=SSL",
        "controller.listener.names=C\nlistener.security.protocol.map=C:SSL",
    ] {
        assert_eq!(
            secured(&format!("peer-listen=h:1\n{text}")).peer_tls.unwrap().client_auth,
            ClientAuth::Required
        );
    }
    assert_eq!(secured("peer-listen=h:1").peer_tls, None);
}

#[test]
fn a_client_file_for_java_and_one_for_librdkafka_mean_the_same() {
    let parse =
        |text: &str| ClientConfig::parse(Path::new("c"), text.as_bytes()).map_err(|error| error.to_string());
    let java = "security.protocol=SASL_SSL\r\nsasl.mechanism=SCRAM-SHA-512\r\nssl.truststore.type=PEM\r\nssl.truststore.location=ca\r\ngroup.id=g\r\n\
                sasl.jaas.config=a.ScramLoginModule required \\\r\n  password = \"p username=\\\\\"x;\" username='ada';";
    let rd = "security.protocol=sasl_ssl\nsasl.mechanisms=SCRAM-SHA-512\nssl.ca.location=ca\nsasl.username=ada\nsasl.password=p username=\"x;";
    assert_eq!(parse(java).unwrap(), parse(rd).unwrap());
    for (text, cause) in [
        ("sasl.password=hunter2", "without security.protocol"),
        ("security.protocl=SSL", "the nearest is security.protocol"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.password=hunter2", "needs sasl.username"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(
            error.starts_with("\"c\", line ") && error.contains(cause) && !error.contains("hunter2"),
            "{error}"
        );
    }
}
