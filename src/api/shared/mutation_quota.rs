//! The quota on partitions that are created or deleted (KIP-599).

use super::item_error::ItemError;
use crate::api::ConnectionContext;
use crate::protocol::types::ErrorCode;
use crate::protocol::wire::RequestHead;
use crate::security::quota::{AppliedQuota, QuotaType};

/// One request's use of the quota.
pub struct MutationQuota {
    quota: Option<AppliedQuota>,
    /// Whether the client understands a refusal. An older one is served, and then paused.
    is_strict: bool,
    pub throttle_time_ms: i32,
}

impl MutationQuota {
    pub fn of(ctx: &ConnectionContext, head: &RequestHead, strict_since: i16) -> Self {
        Self {
            quota: ctx.quota(head, QuotaType::Mutation),
            is_strict: head.version >= strict_since,
            throttle_time_ms: 0,
        }
    }

    /// A change of any size is allowed while the client has no debt.
    pub async fn check(&mut self, ctx: &ConnectionContext) -> Result<(), ItemError> {
        if self.is_strict {
            self.throttle_time_ms = ctx.throttle(self.quota, 0).await.unwrap_or(0);
            if self.throttle_time_ms > 0 {
                return Err(ItemError::new(
                    ErrorCode::ThrottlingQuotaExceeded,
                    "controller_mutation_rate is exceeded",
                ));
            }
        }
        Ok(())
    }

    pub async fn charge(&mut self, ctx: &ConnectionContext, partitions: usize) {
        let units = partitions * QuotaType::Mutation.scale() as usize;
        match self.quota {
            Some(quota) if self.is_strict => drop(ctx.charge(quota, units).await),
            quota => self.throttle_time_ms = ctx.throttle(quota, units).await.unwrap_or(0),
        }
    }
}
