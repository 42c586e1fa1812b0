//! Users and ACLs.

use serde::Deserialize;
use serde_json::json;

use super::{CallError, CallResult, Session, done, respond};
use crate::client::SaltedPassword;
use crate::config::Secret;
use crate::protocol::types::ErrorCode;
use crate::security::{
    Acl, AclFilter, PatternFilter, SCRAM_ITERATIONS, ScramHash, check_password, check_user_name,
};

#[derive(Deserialize)]
struct UserArguments {
    user: String,
    password: Option<Secret>,
}

pub fn list_users(session: &Session) -> CallResult {
    let users = session.connect()?.users()?.into_iter().map(|(user, hashes)| {
        json!({ "user": user, "mechanisms": Vec::from_iter(hashes.iter().map(|hash| hash.mechanism().name())) })
    });
    respond(&Vec::from_iter(users))
}

pub fn set_user(session: &Session) -> CallResult {
    let UserArguments { user, password } = session.arguments()?;
    let password = password.map(|it| it.0).unwrap_or_default();
    check_user_name(&user).and(check_password(&password)).map_err(CallError::invalid)?;
    let salted = ScramHash::ALL.map(|hash| SaltedPassword::new(hash, &password, *SCRAM_ITERATIONS.start()));
    session.connect()?.replace_credentials(&user, &salted)?;
    done()
}

pub fn delete_user(session: &Session) -> CallResult {
    session.connect()?.replace_credentials(&session.arguments::<UserArguments>()?.user, &[])?;
    done()
}

/// The response is null if ACLs are off.
pub fn list_acls(session: &Session) -> CallResult {
    match session.connect()?.acls(&AclFilter::default()) {
        Err(error) if error.code() == Some(ErrorCode::SecurityDisabled) => done(),
        acls => respond(&acls?),
    }
}

pub fn create_acl(session: &Session) -> CallResult {
    session.connect()?.create_acls(&session.arguments::<Vec<Acl>>()?)?;
    done()
}

pub fn delete_acl(session: &Session) -> CallResult {
    let Acl { kind, pattern, name, principal, host, operation, permission } = session.arguments()?;
    session.connect()?.delete_acls(&[AclFilter {
        kind: Some(kind),
        pattern: PatternFilter::Only(pattern),
        name: Some(name),
        principal: Some(principal),
        host: Some(host),
        operation: Some(operation),
        permission: Some(permission),
    }])?;
    done()
}
