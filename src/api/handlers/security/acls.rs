//! DescribeAcls, CreateAcls and DeleteAcls.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    ApiKey, CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};
use kafka_protocol::protocol::StrBytes;

use crate::api::shared::controller_requests::{await_latest_metadata, submit_policy_changes};
use crate::api::shared::item_error::{ItemError, code_and_message, invalid_request};
use crate::api::{AclResource, ConnectionContext};
use crate::cluster::controller::MAX_POLICY_CHANGES;
use crate::cluster::metadata::PolicyChange;
use crate::protocol::types::ErrorCode;
use crate::security::{Acl, AclFilter, PatternFilter, WireCode};

const ANY: i8 = 1;
const MATCH: i8 = 2;

pub async fn describe(ctx: &ConnectionContext, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let asked = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    let found = async {
        authorize_acl_request(ctx, ApiKey::DescribeAcls)?;
        matching(ctx, &asked, usize::MAX).await
    }
    .await;
    let ((code, message), found) = (code_and_message(&found), found.unwrap_or_default());
    let resources = found
        .chunk_by(|one, other| (one.kind, one.pattern, &one.name) == (other.kind, other.pattern, &other.name))
        .map(|acls| {
            let entries = acls.iter().map(|acl| {
                AclDescription::default()
                    .with_principal(acl.principal.clone().into())
                    .with_host(acl.host.clone().into())
                    .with_operation(acl.operation.code())
                    .with_permission_type(acl.permission.code())
            });
            DescribeAclsResource::default()
                .with_resource_type(acls[0].kind.code())
                .with_resource_name(acls[0].name.clone().into())
                .with_pattern_type(acls[0].pattern.code())
                .with_acls(entries.collect())
        });
    DescribeAclsResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_resources(resources.collect())
}

pub async fn create(ctx: &ConnectionContext, request: CreateAclsRequest) -> CreateAclsResponse {
    let authorized = authorize_acl_request(ctx, ApiKey::CreateAcls);
    let change = |creation| {
        Ok(vec![PolicyChange::Acl {
            acl: authorized.clone().and_then(|()| acl_of(creation))?,
            is_present: true,
        }])
    };
    let results = submit_policy_changes(ctx, request.creations.iter().map(change).collect())
        .await
        .into_iter()
        .map(|outcome| {
            let (code, message) = code_and_message(&outcome);
            AclCreationResult::default().with_error_code(code).with_error_message(message)
        });
    CreateAclsResponse::default().with_results(results.collect())
}

pub async fn delete(ctx: &ConnectionContext, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let authorized = async {
        authorize_acl_request(ctx, ApiKey::DeleteAcls)?;
        await_latest_metadata(ctx).await
    }
    .await;
    let (mut found, mut remaining, mut pacer) = (Vec::new(), MAX_POLICY_CHANGES, ctx.shard.io.pacer());
    for filter in &request.filters {
        let acls = async {
            authorized.clone()?;
            matching(ctx, filter, remaining).await
        }
        .await;
        remaining -= acls.as_ref().map_or(0, Vec::len);
        found.push(acls);
        pacer.pace().await;
    }
    let removals =
        |acls: Vec<Acl>| acls.into_iter().map(|acl| PolicyChange::Acl { acl, is_present: false }).collect();
    let outcomes =
        submit_policy_changes(ctx, found.iter().cloned().map(|acls| acls.map(removals)).collect()).await;
    let results = found.into_iter().zip(outcomes).map(|(acls, outcome)| {
        let ((code, message), acls) = (code_and_message(&outcome), outcome.and(acls).unwrap_or_default());
        DeleteAclsFilterResult::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_matching_acls(acls.into_iter().map(deleted).collect())
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

fn authorize_acl_request(ctx: &ConnectionContext, api: ApiKey) -> Result<(), ItemError> {
    ctx.authorize(api, AclResource::Cluster)?;
    let is_off = || {
        ItemError::new(
            ErrorCode::SecurityDisabled,
            "ACLs are off; set authorizer.class.name=StandardAuthorizer",
        )
    };
    ctx.shard.config.authorizer.is_enabled.then_some(()).ok_or_else(is_off)
}

async fn matching(
    ctx: &ConnectionContext,
    filter: &DeleteAclsFilter,
    limit: usize,
) -> Result<Vec<Acl>, ItemError> {
    let (filter, policy, mut found, mut pacer) =
        (filter_of(filter)?, ctx.policy(), Vec::new(), ctx.shard.io.pacer());
    for acl in policy.acls.iter() {
        if filter.matches(acl) {
            if found.len() == limit {
                return Err(ItemError::new(
                    ErrorCode::PolicyViolation,
                    format!("one request deletes at most {MAX_POLICY_CHANGES} ACLs"),
                ));
            }
            found.push(acl.clone());
        }
        pacer.pace().await;
    }
    Ok(found)
}

fn filter_of(filter: &DeleteAclsFilter) -> Result<AclFilter, ItemError> {
    fn unless_any<T: WireCode>(code: i8, what: &str) -> Result<Option<T>, ItemError> {
        (code != ANY).then(|| parse_code(code, what)).transpose()
    }
    let text = |text: &Option<StrBytes>| text.as_deref().map(str::to_owned);
    Ok(AclFilter {
        kind: unless_any(filter.resource_type_filter, "resource type")?,
        pattern: match filter.pattern_type_filter {
            ANY => PatternFilter::Any,
            MATCH => PatternFilter::Match,
            code => PatternFilter::Only(parse_code(code, "pattern type")?),
        },
        name: text(&filter.resource_name_filter),
        principal: text(&filter.principal_filter),
        host: text(&filter.host_filter),
        operation: unless_any(filter.operation, "operation")?,
        permission: unless_any(filter.permission_type, "permission type")?,
    })
}

fn acl_of(creation: &AclCreation) -> Result<Acl, ItemError> {
    let acl = Acl {
        kind: parse_code(creation.resource_type, "resource type")?,
        pattern: parse_code(creation.resource_pattern_type, "pattern type")?,
        name: creation.resource_name.to_string(),
        principal: creation.principal.to_string(),
        host: creation.host.to_string(),
        operation: parse_code(creation.operation, "operation")?,
        permission: parse_code(creation.permission_type, "permission type")?,
    };
    acl.check().map(|()| acl).map_err(invalid_request)
}

fn parse_code<T: WireCode>(code: i8, what: &str) -> Result<T, ItemError> {
    T::from_code(code).ok_or_else(|| invalid_request(format!("{code} is not a valid {what} for an ACL")))
}

fn deleted(acl: Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.kind.code())
        .with_resource_name(acl.name.into())
        .with_pattern_type(acl.pattern.code())
        .with_principal(acl.principal.into())
        .with_host(acl.host.into())
        .with_operation(acl.operation.code())
        .with_permission_type(acl.permission.code())
}
