//! Admin requests for SCRAM users and ACLs.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest,
    DescribeUserScramCredentialsRequest,
};
use kafka_protocol::protocol::StrBytes;

use crate::client::network::sasl;
use crate::client::{ClientError, ClusterClient};
use crate::security::{Acl, AclFilter, PatternFilter, ScramHash, WireCode};

const ANY: i8 = 1;
const MATCH: i8 = 2;

/// What a broker is given in place of a password.
pub struct SaltedPassword {
    pub hash: ScramHash,
    pub salt: [u8; 16],
    pub iterations: u32,
    pub salted: Vec<u8>,
}

impl SaltedPassword {
    pub fn new(hash: ScramHash, password: &str, iterations: u32) -> Self {
        let salt = sasl::random();
        Self { hash, salt, iterations, salted: hash.salt_password(password.as_bytes(), &salt, iterations) }
    }
}

impl ClusterClient {
    /// The hashes for which each user has a credential.
    pub fn users(&mut self) -> Result<BTreeMap<String, BTreeSet<ScramHash>>, ClientError> {
        // Null means all users too, but Apache Kafka 3.9 never answers such a request if it has to refuse it.
        let request = DescribeUserScramCredentialsRequest::default().with_users(Some(Vec::new()));
        let response = self.bootstrap.call(&request)?;
        ClientError::check(response.error_code, response.error_message.as_ref(), || {
            "listing the users".to_owned()
        })?;
        let users = response.results.into_iter().filter(|it| it.error_code == 0).map(|it| {
            let credentials =
                it.credential_infos.iter().filter_map(|info| ScramHash::from_code(info.mechanism));
            (it.user.to_string(), credentials.collect())
        });
        Ok(users.collect())
    }

    /// Replaces all of the user's credentials, so that no old password stays valid. Returns whether the user existed.
    pub fn replace_credentials(
        &mut self,
        user: &str,
        passwords: &[SaltedPassword],
    ) -> Result<bool, ClientError> {
        let old = self.users()?.remove(user);
        passwords.iter().try_for_each(|password| self.set_credential(user, password))?;
        for &hash in old.iter().flatten().filter(|hash| passwords.iter().all(|new| new.hash != **hash)) {
            self.delete_credential(user, hash)?;
        }
        Ok(old.is_some())
    }

    fn set_credential(&mut self, user: &str, password: &SaltedPassword) -> Result<(), ClientError> {
        let upsertion = ScramCredentialUpsertion::default()
            .with_name(user.to_owned().into())
            .with_mechanism(password.hash as i8)
            .with_iterations(password.iterations as i32)
            .with_salt(password.salt.to_vec().into())
            .with_salted_password(password.salted.clone().into());
        self.alter_user(user, AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]))
    }

    fn delete_credential(&mut self, user: &str, hash: ScramHash) -> Result<(), ClientError> {
        let deletion =
            ScramCredentialDeletion::default().with_name(user.to_owned().into()).with_mechanism(hash as i8);
        self.alter_user(user, AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]))
    }

    fn alter_user(
        &mut self,
        user: &str,
        request: AlterUserScramCredentialsRequest,
    ) -> Result<(), ClientError> {
        let response = self.bootstrap.call(&request)?;
        let result = self.single_result(response.results)?;
        ClientError::check(result.error_code, result.error_message.as_ref(), || {
            format!("changing user {user:?}")
        })
    }

    pub fn acls(&mut self, filter: &AclFilter) -> Result<Vec<Acl>, ClientError> {
        let filter = wire_filter(filter);
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(filter.resource_type_filter)
            .with_resource_name_filter(filter.resource_name_filter)
            .with_pattern_type_filter(filter.pattern_type_filter)
            .with_principal_filter(filter.principal_filter)
            .with_host_filter(filter.host_filter)
            .with_operation(filter.operation)
            .with_permission_type(filter.permission_type);
        let response = self.bootstrap.call(&request)?;
        ClientError::check(response.error_code, response.error_message.as_ref(), || {
            "listing the ACLs".to_owned()
        })?;
        let entries = response.resources.iter().flat_map(|on| on.acls.iter().map(move |it| (on, it)));
        entries
            .map(|(on, it)| {
                self.acl(
                    [on.resource_type, on.pattern_type, it.operation, it.permission_type],
                    [&on.resource_name, &it.principal, &it.host],
                )
            })
            .collect()
    }

    pub fn create_acls(&mut self, acls: &[Acl]) -> Result<(), ClientError> {
        let creations = acls.iter().map(|acl| {
            AclCreation::default()
                .with_resource_type(acl.kind.code())
                .with_resource_name(acl.name.clone().into())
                .with_resource_pattern_type(acl.pattern.code())
                .with_principal(acl.principal.clone().into())
                .with_host(acl.host.clone().into())
                .with_operation(acl.operation.code())
                .with_permission_type(acl.permission.code())
        });
        let response =
            self.bootstrap.call(&CreateAclsRequest::default().with_creations(creations.collect()))?;
        response.results.iter().try_for_each(|it| {
            ClientError::check(it.error_code, it.error_message.as_ref(), || "adding an ACL".to_owned())
        })
    }

    /// Returns the ACLs that were deleted.
    pub fn delete_acls(&mut self, filters: &[AclFilter]) -> Result<Vec<Acl>, ClientError> {
        let response = self
            .bootstrap
            .call(&DeleteAclsRequest::default().with_filters(filters.iter().map(wire_filter).collect()))?;
        let (action, mut deleted) = (|| "deleting ACLs".to_owned(), Vec::new());
        for result in &response.filter_results {
            ClientError::check(result.error_code, result.error_message.as_ref(), action)?;
            for it in &result.matching_acls {
                ClientError::check(it.error_code, it.error_message.as_ref(), action)?;
                deleted.push(self.acl(
                    [it.resource_type, it.pattern_type, it.operation, it.permission_type],
                    [&it.resource_name, &it.principal, &it.host],
                )?);
            }
        }
        Ok(deleted)
    }

    fn acl(
        &self,
        [kind, pattern, operation, permission]: [i8; 4],
        texts: [&StrBytes; 3],
    ) -> Result<Acl, ClientError> {
        let [name, principal, host] = texts.map(ToString::to_string);
        let acl = || {
            let (kind, pattern) = (WireCode::from_code(kind)?, WireCode::from_code(pattern)?);
            Some(Acl {
                kind,
                pattern,
                name,
                principal,
                host,
                operation: WireCode::from_code(operation)?,
                permission: WireCode::from_code(permission)?,
            })
        };
        acl().ok_or_else(|| self.bootstrap.protocol_error("it has an ACL of a kind that is not known here"))
    }
}

fn wire_filter(filter: &AclFilter) -> DeleteAclsFilter {
    let text = |text: &Option<String>| text.clone().map(StrBytes::from);
    DeleteAclsFilter::default()
        .with_resource_type_filter(filter.kind.map_or(ANY, WireCode::code))
        .with_resource_name_filter(text(&filter.name))
        .with_pattern_type_filter(match filter.pattern {
            PatternFilter::Any => ANY,
            PatternFilter::Match => MATCH,
            PatternFilter::Only(pattern) => pattern.code(),
        })
        .with_principal_filter(text(&filter.principal))
        .with_host_filter(text(&filter.host))
        .with_operation(filter.operation.map_or(ANY, WireCode::code))
        .with_permission_type(filter.permission.map_or(ANY, WireCode::code))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::thread;

    use kafka_protocol::messages::DescribeUserScramCredentialsResponse;
    use kafka_protocol::protocol::Request;

    use super::*;
    use crate::client::ConnectOptions;
    use crate::client::mock::Broker;
    use crate::protocol::types::ErrorCode;

    #[test]
    fn users_are_asked_for_with_an_empty_list_so_that_kafka_can_refuse() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let denied = ErrorCode::ClusterAuthorizationFailed;
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut broker = Broker::accept(&listener, &[(DescribeUserScramCredentialsRequest::KEY, 0)]);
                let (header, request) = broker.read::<DescribeUserScramCredentialsRequest>();
                assert_eq!(request.users, Some(Vec::new()));
                let refusal = DescribeUserScramCredentialsResponse::default().with_error_code(denied.code());
                broker.respond(&header, &refusal);
            });
            let mut cluster = ClusterClient::connect(&address, ConnectOptions::default()).unwrap();
            assert_eq!(cluster.users().unwrap_err().code(), Some(denied));
        });
    }
}
