//! DescribeClientQuotas and AlterClientQuotas.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use crate::client::{ClientError, ClusterClient};

/// Whom a quota is for: a name for each of `user`, `client-id` and `ip` that it has. `None` is the default.
pub type QuotaEntity = BTreeMap<String, Option<String>>;

impl ClusterClient {
    /// Every entity's quotas, by their keys.
    pub fn quotas(&mut self) -> Result<BTreeMap<QuotaEntity, BTreeMap<String, f64>>, ClientError> {
        let response = self.bootstrap.call(&DescribeClientQuotasRequest::default())?;
        ClientError::check(response.error_code, response.error_message.as_ref(), || {
            "listing the quotas".to_owned()
        })?;
        let entries = response.entries.into_iter().flatten().map(|entry| {
            let parts = entry
                .entity
                .iter()
                .map(|it| (it.entity_type.to_string(), it.entity_name.as_deref().map(str::to_owned)));
            (parts.collect(), entry.values.iter().map(|it| (it.key.to_string(), it.value)).collect())
        });
        Ok(entries.collect())
    }

    /// `None` removes a quota.
    pub fn alter_quotas(
        &mut self,
        entity: &QuotaEntity,
        changes: &[(String, Option<f64>)],
    ) -> Result<(), ClientError> {
        let parts = entity.iter().map(|(kind, name)| {
            EntityData::default()
                .with_entity_type(kind.clone().into())
                .with_entity_name(name.clone().map(Into::into))
        });
        let changes = changes.iter().map(|(key, value)| {
            OpData::default()
                .with_key(key.clone().into())
                .with_value(value.unwrap_or_default())
                .with_remove(value.is_none())
        });
        let entry = EntryData::default().with_entity(parts.collect()).with_ops(changes.collect());
        let response = self.bootstrap.call(&AlterClientQuotasRequest::default().with_entries(vec![entry]))?;
        let result = self.single_result(response.entries)?;
        ClientError::check(result.error_code, result.error_message.as_ref(), || {
            "changing the quotas".to_owned()
        })
    }
}
