//! DescribeClientQuotas and AlterClientQuotas, for users, client ids and addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;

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
use crate::security::quota::{CONNECTION_RATE_KEY, EntityPart, MAX_NAME_BYTES, QuotaEntity, QuotaType};

const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const IP: &str = "ip";
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY_SPECIFIED: i8 = 2;

/// Whom a quota is for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Client(QuotaEntity),
    /// `None` is the default.
    Address(Option<IpAddr>),
}

impl Subject {
    fn parts(&self) -> [(&'static str, EntityPart); 3] {
        use EntityPart::{Default, Named, Unspecified};
        let [user, client_id, ip] = match self {
            Self::Client(entity) => [entity.user.clone(), entity.client_id.clone(), Unspecified],
            Self::Address(address) => {
                [Unspecified, Unspecified, address.map_or(Default, |it| Named(it.to_string()))]
            }
        };
        [(USER, user), (CLIENT_ID, client_id), (IP, ip)]
    }
}

pub fn describe(
    ctx: &ConnectionContext,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let checked = ctx.authorize(ApiKey::DescribeClientQuotas, AclResource::Cluster).map_err(ItemError::from);
    let (code, message) = code_and_message(&checked.and_then(|()| check_filter(&request.components)));
    let (policy, mut by_subject) = (ctx.policy(), BTreeMap::<_, Vec<_>>::new());
    let of_clients = policy.quotas.iter().map(|((entity, quota_type), &rate)| {
        (Subject::Client(entity.clone()), quota_type.key(), quota_type.value_of(rate))
    });
    let of_addresses = policy
        .connection_quotas
        .iter()
        .map(|(&address, &rate)| (Subject::Address(address), CONNECTION_RATE_KEY, rate.into()));
    for (subject, key, value) in of_clients.chain(of_addresses) {
        if code == 0 && matches_filter(&subject, &request) {
            by_subject
                .entry(subject)
                .or_default()
                .push(described::ValueData::default().with_key(key.into()).with_value(value));
        }
    }
    let entries = by_subject.into_iter().map(|(subject, values)| {
        let specified = subject.parts().into_iter().filter(|(_, part)| *part != EntityPart::Unspecified).map(
            |(kind, part)| {
                let name = if let EntityPart::Named(name) = part { Some(name.into()) } else { None };
                described::EntityData::default().with_entity_type(kind.into()).with_entity_name(name)
            },
        );
        described::EntryData::default().with_entity(specified.collect()).with_values(values)
    });
    let response = DescribeClientQuotasResponse::default().with_error_code(code).with_error_message(message);
    response.with_entries((code == 0).then(|| entries.collect()))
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

fn matches_filter(subject: &Subject, request: &DescribeClientQuotasRequest) -> bool {
    subject.parts().iter().all(|(kind, part)| {
        match (request.components.iter().find(|it| &*it.entity_type == *kind), part) {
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
    let level = ctx.shard.router.borrow().image().feature_level();
    let duplicated = duplicates(request.entries.iter().filter_map(|entry| subject_of(entry).ok()));
    let changes = request.entries.iter().map(|entry| {
        authorized?;
        let subject = Some(subject_of(entry)?).filter(|it| !duplicated.contains(it));
        let subject = subject
            .filter(|_| duplicates(entry.ops.iter().map(|op| &op.key)).is_empty())
            .ok_or_else(ItemError::duplicate)?;
        // Removing a quota that could not have been set succeeds.
        let can_be_set = |op| change(&subject, op).is_ok_and(|it| it.required_level() <= level);
        let ops = entry.ops.iter().filter(|op| !op.remove || can_be_set(op));
        let changes = ops.map(|op| change(&subject, op)).collect::<Result<_, _>>()?;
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

fn subject_of(entry: &EntryData) -> Result<Subject, ItemError> {
    if let [only] = &entry.entity[..]
        && &*only.entity_type == IP
    {
        let parse = |name: &str| {
            let address = name.parse::<IpAddr>().map(|it| it.to_canonical());
            address.map_err(|_| invalid_request(format!("{name:?} is not an IP address")))
        };
        return only.entity_name.as_deref().map(parse).transpose().map(Subject::Address);
    }
    let mut entity = QuotaEntity { user: EntityPart::Unspecified, client_id: EntityPart::Unspecified };
    let invalid_entity = || {
        invalid_request(format!(
            "a quota is for an ip, or for a user, a client-id or both, each with a name of at most {MAX_NAME_BYTES} bytes"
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
    if entry.entity.is_empty() { Err(invalid_entity()) } else { Ok(Subject::Client(entity)) }
}

fn change(subject: &Subject, op: &OpData) -> Result<PolicyChange, ItemError> {
    let value = |is_whole: bool| match op.value {
        _ if op.remove => Ok(None),
        value if value > 0.0 && value.is_finite() && (!is_whole || value.fract() == 0.0) => Ok(Some(value)),
        _ if is_whole => Err(invalid_request(format!("{} must be a whole number from 1", op.key))),
        _ => Err(invalid_request(format!("{} must be a number above 0", op.key))),
    };
    match (subject, QuotaType::named(&op.key)) {
        (Subject::Client(entity), Some(quota_type)) => {
            let rate = value(quota_type.scale() == 1)?.map(|it| quota_type.rate_of(it));
            Ok(PolicyChange::Quota { entity: entity.clone(), quota_type, rate })
        }
        (Subject::Client(_), None) => Err(invalid_request(format!(
            "{:?} is none of {}",
            op.key,
            QuotaType::ALL.map(QuotaType::key).join(", ")
        ))),
        (&Subject::Address(address), _) if &*op.key == CONNECTION_RATE_KEY => {
            Ok(PolicyChange::ConnectionQuota { address, rate: value(true)?.map(|it| it as u32) })
        }
        (Subject::Address(_), _) => {
            Err(invalid_request(format!("the only quota of an ip is {CONNECTION_RATE_KEY}")))
        }
    }
}
