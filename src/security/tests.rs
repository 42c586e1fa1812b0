//! SASL exchanges, and the ACL index against a simple model.

use std::net::Ipv4Addr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;
use proptest::sample::select;

use super::scram::ScramClient;
use super::*;
use crate::config::{AuthorizerConfig, SaslMechanism};

fn users(name: &str, password: &str) -> ScramUsers {
    let credential = |hash: ScramHash| {
        ScramCredential::new(hash, &hash.salt_password(password.as_bytes(), b"salt", 4096), b"salt", 4096)
            .unwrap()
    };
    ScramUsers::from_iter([(name.to_owned(), ScramHash::ALL.map(|hash| (hash, credential(hash))).into())])
}

fn challenge(users: &ScramUsers, hash: ScramHash, first: &str, random: u128) -> (SaslExchange, String) {
    let Ok(SaslStep::Challenge(exchange, challenge)) = SaslExchange::Started(hash.mechanism()).step(
        first.as_bytes(),
        (users, &Default::default()),
        random,
        9,
    ) else {
        panic!("{first}")
    };
    (exchange, challenge)
}

fn scram(
    users: &ScramUsers,
    hash: ScramHash,
    name: &str,
    password: &str,
) -> Result<String, AuthenticationError> {
    let (attempt, first) = ScramClient::new(hash, name, "nonce".to_owned());
    let (exchange, challenge) = challenge(users, hash, &first, 1);
    let (last, proof) = attempt.client_final(challenge.as_bytes(), password).unwrap();
    let SaslStep::Authenticated { user, final_message } =
        exchange.step(last.as_bytes(), (users, &Default::default()), 2, 9)?
    else {
        panic!()
    };
    assert!(proof.matches(final_message.as_bytes()));
    Ok(user)
}

#[test]
fn a_client_gives_the_proofs_of_rfc_7677() {
    let nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    let (attempt, _) = ScramClient::new(ScramHash::Sha256, "user", nonce[..20].to_owned());
    let (last, proof) = attempt
        .client_final(format!("r={nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096").as_bytes(), "pencil")
        .unwrap();
    assert_eq!(last, format!("c=biws,r={nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
    assert!(proof.matches(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=") && !proof.matches(b"v="));
}

#[test]
fn only_the_right_name_and_password_authenticate() {
    let (name, users) = ("a=2C,é", users("a=2C,é", "pä ss"));
    let plain = |token: String| match SaslExchange::Started(SaslMechanism::Plain).step(
        token.as_bytes(),
        (&users, &Default::default()),
        1,
        9,
    )? {
        SaslStep::CheckPassword(password) => password.run(),
        _ => panic!(),
    };
    for (user, password, expected) in [
        (name, "pä ss", Ok(name.to_owned())),
        (name, "", Err(AuthenticationError::InvalidCredentials)),
        ("b", "pä ss", Err(AuthenticationError::InvalidCredentials)),
    ] {
        assert_eq!(
            ScramHash::ALL.map(|hash| scram(&users, hash, user, password)),
            [expected.clone(), expected.clone()]
        );
        assert_eq!(plain(format!("\0{user}\0{password}")), expected);
    }
    assert_eq!(plain(format!("root\0{name}\0pä ss")), Err(AuthenticationError::AuthorizationIdMismatch));
}

#[test]
fn a_recorded_exchange_cannot_be_replayed() {
    let users = users("ada", "p");
    let (attempt, first) = ScramClient::new(ScramHash::Sha256, "ada", "nonce".to_owned());
    let (last, _) =
        attempt.client_final(challenge(&users, ScramHash::Sha256, &first, 1).1.as_bytes(), "p").unwrap();
    assert!(matches!(
        challenge(&users, ScramHash::Sha256, &first, 2).0.step(
            last.as_bytes(),
            (&users, &Default::default()),
            3,
            9
        ),
        Err(AuthenticationError::InvalidCredentials)
    ));
}

#[test]
fn an_unknown_user_gets_a_stable_salt_of_its_own() {
    let salt = |name, random| {
        let (_, text) =
            challenge(&ScramUsers::default(), ScramHash::Sha512, &format!("n,,n={name},r=x"), random);
        STANDARD.decode(&text.split(',').nth(1).unwrap()[2..]).unwrap()
    };
    assert!(salt("a", 1) == salt("a", 2) && salt("a", 1) != salt("b", 1));
}

fn any_acl() -> impl Strategy<Value = Acl> {
    let operations = [Operation::All, Operation::Read, Operation::Describe, Operation::AlterConfigs];
    let resource =
        (select(&[ResourceKind::Topic, ResourceKind::Group][..]), select(Pattern::ALL), "[abéè]{1,3}|\\*");
    (resource, "User:[ab*]", "\\*|127\\.0\\.0\\.[12]", select(operations.to_vec()), select(Permission::ALL))
        .prop_map(|((kind, pattern, name), principal, host, operation, permission)| Acl {
            kind,
            pattern,
            name,
            principal,
            host,
            operation,
            permission,
        })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn the_index_decides_like_a_scan_of_every_acl(
        changes in prop::collection::vec((any_acl(), prop::bool::weighted(0.8)), 0..25),
        name in "[abéè]{0,4}",
        wanted in select(&[Operation::Read, Operation::Write, Operation::Describe, Operation::DescribeConfigs][..]),
        allows_without_acl: bool,
    ) {
        let (mut acls, mut all) = (Acls::default(), std::collections::BTreeSet::new());
        changes.iter().for_each(|(acl, _)| acls.set(acl, true));
        for (acl, is_present) in changes {
            acls.set(&acl, is_present);
            if is_present { all.insert(acl) } else { all.remove(&acl) };
        }
        prop_assert!(acls.iter().eq(&all) && acls.count() == all.len());
        let mut rebuilt = Acls::default();
        all.iter().for_each(|acl| rebuilt.set(acl, true));
        prop_assert_eq!(&rebuilt, &acls);

        let filter = AclFilter { kind: Some(ResourceKind::Topic), pattern: PatternFilter::Match, name: Some(name.clone()), ..AclFilter::default() };
        let applicable: Vec<_> = all.iter().filter(|acl| filter.matches(acl)).collect();
        let has = |permission, operations: &[Operation]| {
            applicable.iter().any(|acl| acl.permission == permission && acl.principal != "User:b" && acl.host != "127.0.0.2" && operations.contains(&acl.operation))
        };
        let implying = match wanted {
            Operation::Describe => Operation::Read,
            Operation::DescribeConfigs => Operation::AlterConfigs,
            other => other,
        };
        let expected = !has(Permission::Deny, &[Operation::All, wanted])
            && (has(Permission::Allow, &[Operation::All, wanted, implying]) || applicable.is_empty() && allows_without_acl);
        let config = AuthorizerConfig { is_enabled: true, super_users: ["User:root".to_owned()].into(), allows_without_acl };
        let subject = |principal| AclSubject { principal, legacy_principal: None, address: Ipv4Addr::LOCALHOST.into() };
        prop_assert_eq!(acls.allows(&config, subject("User:a"), wanted, (ResourceKind::Topic, &name)), expected);
        prop_assert!(acls.allows(&config, subject("User:root"), wanted, (ResourceKind::Topic, &name)));
        prop_assert!(!expected || acls.allows_any_resource(&config, subject("User:a"), wanted, ResourceKind::Topic));
    }
}
