//! DescribeClientQuotas and AlterClientQuotas, for the byte rates of users and client ids.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_client_quotas_request::{EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, ApiKey, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, alter_client_quotas_response as altered,
    describe_client_quotas_response as described,
};

use crate::api::shared::controller_requests::submit_policy_changes;
use crate::api::shared::item_error::{ItemError, code_and_message, duplicates, invalid_request};
use crate::api::{AclResource, ConnectionContext};
use crate::cluster::metadata::PolicyChange;
use crate::security::quota::{EntityPart, MAX_NAME_BYTES, QuotaEntity, QuotaType};

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const IP: &str = "ip";
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY_SPECIFIED: i8 = 2;

pub fn describe(
    ctx: &ConnectionContext,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let checked = ctx.authorize(ApiKey::DescribeClientQuotas, AclResource::Cluster).map_err(ItemError::from);
    let (code, message) = code_and_message(&checked.and_then(|()| check_filter(&request.components)));
    let (policy, mut by_entity) = (ctx.policy(), BTreeMap::<_, Vec<_>>::new());
    for ((entity, direction), rate) in
        policy.quotas.iter().filter(|((entity, _), _)| code == 0 && matches_filter(entity, &request))
    {
        by_entity
            .entry(entity)
            .or_default()
            .push(described::ValueData::default().with_key(direction.key().into()).with_value(*rate as f64));
    }
    let entries = by_entity.into_iter().map(|(entity, values)| {
        let specified = parts(entity).into_iter().filter(|(_, part)| **part != EntityPart::Unspecified).map(
            |(kind, part)| {
                let name = if let EntityPart::Named(name) = part { Some(name.clone().into()) } else { None };
                described::EntityData::default().with_entity_type(kind.into()).with_entity_name(name)
            },
        );
        described::EntryData::default().with_entity(specified.collect()).with_values(values)
    });
    let response = DescribeClientQuotasResponse::default().with_error_code(code).with_error_message(message);
    response.with_entries((code == 0).then(|| entries.collect()))
}

fn parts(entity: &QuotaEntity) -> [(&'static str, &EntityPart); 2] {
    [(USER, &entity.user), (CLIENT_ID, &entity.client_id)]
}

fn check_filter(components: &[ComponentData]) -> Result<(), ItemError> {
    let is_valid = |it: &ComponentData| {
        [USER, CLIENT_ID, IP].contains(&&*it.entity_type)
            && matches!((it.match_type, &it._match), (EXACT, Some(_)) | (DEFAULT | ANY_SPECIFIED, _))
    };
    match components.iter().all(is_valid)
        && duplicates(components.iter().map(|it| &it.entity_type)).is_empty()
    {
        true => Ok(()),
        false => Err(invalid_request(
            "a filter may name each of user, client-id and ip once, and must match an exact name, the default or any name",
        )),
    }
}

fn matches_filter(entity: &QuotaEntity, request: &DescribeClientQuotasRequest) -> bool {
    parts(entity).into_iter().chain([(IP, &EntityPart::Unspecified)]).all(|(kind, part)| {
        match (request.components.iter().find(|it| &*it.entity_type == kind), part) {
            (None, _) => !request.strict || *part == EntityPart::Unspecified,
            (Some(_), EntityPart::Unspecified) => false,
            (Some(it), EntityPart::Default) => it.match_type != EXACT,
            (Some(it), EntityPart::Named(name)) => {
                it.match_type == ANY_SPECIFIED || it.match_type == EXACT && it._match.as_deref() == Some(name)
            }
        }
    })
}

pub async fn alter(ctx: &ConnectionContext, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let authorized = ctx.authorize(ApiKey::AlterClientQuotas, AclResource::Cluster);
    let duplicated = duplicates(request.entries.iter().filter_map(|entry| entity_of(entry).ok()));
    let changes = request.entries.iter().map(|entry| {
        authorized?;
        if matches!(&entry.entity[..], [only] if &*only.entity_type == IP)
            && entry.ops.iter().all(|op| op.remove)
        {
            return Ok(Vec::new());
        }
        let entity = Some(entity_of(entry)?).filter(|entity| !duplicated.contains(entity));
        let entity = entity
            .filter(|_| duplicates(entry.ops.iter().map(|op| &op.key)).is_empty())
            .ok_or_else(ItemError::duplicate)?;
        // No other quota can be set, and removing one that is not set succeeds.
        let ops = entry.ops.iter().filter(|op| !op.remove || direction_of(op).is_some());
        let changes = ops.map(|op| change(&entity, op)).collect::<Result<_, _>>()?;
        Ok(if request.validate_only { Vec::new() } else { changes })
    });
    let outcomes = submit_policy_changes(ctx, changes.collect()).await;
    let entries = request.entries.into_iter().zip(outcomes).map(|(entry, outcome)| {
        let entity = entry.entity.into_iter().map(|it| {
            altered::EntityData::default().with_entity_type(it.entity_type).with_entity_name(it.entity_name)
        });
        let (code, message) = code_and_message(&outcome);
        altered::EntryData::default()
            .with_entity(entity.collect())
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn entity_of(entry: &EntryData) -> Result<QuotaEntity, ItemError> {
    let mut entity = QuotaEntity { user: EntityPart::Unspecified, client_id: EntityPart::Unspecified };
    let invalid_entity = || {
        invalid_request(format!(
            "a quota is for a user, a client-id or both, each with a name of at most {MAX_NAME_BYTES} bytes"
        ))
    };
    for given in &entry.entity {
        let part = match &*given.entity_type {
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client_id,
            _ => return Err(invalid_entity()),
        };
        *part = match given.entity_name.as_deref() {
            name if *part != EntityPart::Unspecified
                || name.is_some_and(|name| name.len() > MAX_NAME_BYTES) =>
            {
                return Err(invalid_entity());
            }
            name => name.map_or(EntityPart::Default, |name| EntityPart::Named(name.to_owned())),
        };
    }
    if entry.entity.is_empty() { Err(invalid_entity()) } else { Ok(entity) }
}

fn direction_of(op: &OpData) -> Option<QuotaType> {
    QuotaType::ALL.into_iter().find(|direction| direction.key() == &*op.key)
}

fn change(entity: &QuotaEntity, op: &OpData) -> Result<PolicyChange, ItemError> {
    let direction = direction_of(op).ok_or_else(|| {
        invalid_request(format!("{:?} is neither producer_byte_rate nor consumer_byte_rate", op.key))
    })?;
    if !(op.remove || op.value >= 1.0 && op.value.fract() == 0.0) {
        return Err(invalid_request(format!("{} must be a whole number from 1", direction.key())));
    }
    Ok(PolicyChange::Quota {
        entity: entity.clone(),
        direction,
        bytes_per_second: (!op.remove).then_some(op.value as u64),
    })
}
