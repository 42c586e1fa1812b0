//! DescribeUserScramCredentials and AlterUserScramCredentials. No response holds a salt or a key.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse, ApiKey,
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};
use kafka_protocol::protocol::StrBytes;

use crate::api::shared::controller_requests::{await_latest_metadata, submit_policy_changes};
use crate::api::shared::item_error::{ItemError, code_and_message};
use crate::api::{AclResource, ConnectionContext};
use crate::cluster::metadata::PolicyChange;
use crate::protocol::types::ErrorCode;
use crate::security::{ScramCredential, ScramHash, ScramUsers, check_user_name};

pub fn describe(
    ctx: &ConnectionContext,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let response = DescribeUserScramCredentialsResponse::default().with_error_message(None);
    if let Err(code) = ctx.authorize(ApiKey::DescribeUserScramCredentials, AclResource::Cluster) {
        return response.with_error_code(code.code());
    }
    let (policy, named) = (ctx.policy(), request.users.unwrap_or_default());
    let names: Vec<StrBytes> = match named.is_empty() {
        true => policy.users.keys().map(|name| name.clone().into()).collect(),
        false => named.into_iter().map(|user| user.name).collect(),
    };
    let results = reject_duplicate_users(names.into_iter().map(|name| (name, Ok(())))).into_iter().map(
        |(name, once)| {
            let own = once.and_then(|()| policy.users.get(&*name).ok_or_else(no_credential));
            let (code, message) = code_and_message(&own);
            let infos = own.into_iter().flatten().map(|(hash, credential)| {
                CredentialInfo::default()
                    .with_mechanism(*hash as i8)
                    .with_iterations(credential.iterations as i32)
            });
            let result = DescribeUserScramCredentialsResult::default().with_credential_infos(infos.collect());
            result.with_user(name).with_error_code(code).with_error_message(message)
        },
    );
    response.with_results(results.collect())
}

pub async fn alter(
    ctx: &ConnectionContext,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let authorized = async {
        ctx.authorize(ApiKey::AlterUserScramCredentials, AclResource::Cluster)?;
        await_latest_metadata(ctx).await
    }
    .await;
    let (policy, mut changes, mut pacer) = (ctx.policy(), Vec::new(), ctx.shard.io.pacer());
    for deletion in &request.deletions {
        changes.push((
            deletion.name.clone(),
            authorized.clone().and_then(|()| removal(&policy.users, &deletion.name, deletion.mechanism)),
        ));
        pacer.pace().await;
    }
    for upsertion in &request.upsertions {
        changes.push((upsertion.name.clone(), authorized.clone().and_then(|()| addition(upsertion))));
        pacer.pace().await;
    }
    let (names, changes): (Vec<_>, Vec<_>) = reject_duplicate_users(changes.into_iter()).into_iter().unzip();
    let results = names.into_iter().zip(submit_policy_changes(ctx, changes).await).map(|(name, outcome)| {
        let (code, message) = code_and_message(&authorized.clone().and(outcome));
        AlterUserScramCredentialsResult::default()
            .with_user(name)
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

fn reject_duplicate_users<T>(
    items: impl Iterator<Item = (StrBytes, Result<T, ItemError>)>,
) -> BTreeMap<StrBytes, Result<T, ItemError>> {
    let (duplicated, mut by_user) = (
        ItemError::new(ErrorCode::DuplicateResource, "the request names this user more than once"),
        BTreeMap::new(),
    );
    for (name, item) in items {
        by_user.entry(name).and_modify(|earlier| *earlier = Err(duplicated.clone())).or_insert(item);
    }
    by_user
}

fn removal(users: &ScramUsers, user: &str, mechanism: i8) -> Result<Vec<PolicyChange>, ItemError> {
    let hash = hash_for(user, mechanism)?;
    users.get(user).and_then(|own| own.get(&hash)).ok_or_else(no_credential)?;
    Ok(vec![PolicyChange::Credential { user: user.to_owned(), hash, credential: None }])
}

fn addition(new: &ScramCredentialUpsertion) -> Result<Vec<PolicyChange>, ItemError> {
    let hash = hash_for(&new.name, new.mechanism)?;
    let credential =
        ScramCredential::new(hash, &new.salted_password, &new.salt, new.iterations.try_into().unwrap_or(0));
    Ok(vec![PolicyChange::Credential {
        user: new.name.to_string(),
        hash,
        credential: Some(credential.map_err(unacceptable)?),
    }])
}

fn hash_for(user: &str, mechanism: i8) -> Result<ScramHash, ItemError> {
    check_user_name(user).map_err(unacceptable)?;
    let unknown = || {
        ItemError::new(
            ErrorCode::UnsupportedSaslMechanism,
            "the mechanism is neither SCRAM-SHA-256 nor SCRAM-SHA-512",
        )
    };
    ScramHash::from_code(mechanism).ok_or_else(unknown)
}

fn unacceptable(cause: String) -> ItemError {
    ItemError::new(ErrorCode::UnacceptableCredential, cause)
}

fn no_credential() -> ItemError {
    ItemError::new(ErrorCode::ResourceNotFound, "the user has no such credential")
}
