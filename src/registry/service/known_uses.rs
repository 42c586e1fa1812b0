//! Remembers for a moment which schemas are registered for which topics, so that a batch seldom has to ask.

use std::rc::Rc;
use std::time::Duration;

use super::Registry;
use super::rpc::{RegistryRpc, RegistryRpcResponse};
use crate::registry::schema_use::SchemaUse;

/// A deletion takes effect within this time.
const LIFETIME: Duration = Duration::from_secs(1);
/// While the registry is down, what it has confirmed before stays valid, and is asked about this often.
const OUTAGE_LIFETIME: Duration = Duration::from_secs(10);
const RENEWAL_TIMEOUT: Duration = Duration::from_millis(200);
const FIRST_TIMEOUT: Duration = Duration::from_secs(2);
/// After a failure, batches do not wait again for this long. One request may have many.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
const MAX_KNOWN_USES: usize = 50_000;

impl Registry {
    /// Returns those that are not registered, or why the registry could not tell.
    pub async fn unregistered(self: &Rc<Self>, mut uses: Vec<SchemaUse>) -> Result<Vec<SchemaUse>, String> {
        let now = self.shard.io.now();
        uses.retain(|it| self.known_uses.borrow().get(it).is_none_or(|until| *until <= now));
        if uses.is_empty() {
            return Ok(uses);
        }
        let is_renewal = uses.iter().all(|it| self.known_uses.borrow().contains_key(it));
        let (verdicts, lifetime) = match self.ask_about(&uses, is_renewal).await {
            Ok(verdicts) => (verdicts, LIFETIME),
            Err(_) if is_renewal => (vec![true; uses.len()], OUTAGE_LIFETIME),
            Err(cause) => return Err(cause),
        };
        let (mut known, mut unregistered) = (self.known_uses.borrow_mut(), Vec::new());
        for (schema_use, is_registered) in uses.into_iter().zip(verdicts) {
            known.remove(&schema_use);
            match is_registered {
                true => {
                    if known.len() >= MAX_KNOWN_USES {
                        known.pop_first();
                    }
                    known.insert(schema_use, now + lifetime);
                }
                false => unregistered.push(schema_use),
            }
        }
        Ok(unregistered)
    }

    async fn ask_about(self: &Rc<Self>, uses: &[SchemaUse], is_renewal: bool) -> Result<Vec<bool>, String> {
        let io = &self.shard.io;
        if let Some((_, cause)) =
            self.last_failure.borrow().as_ref().filter(|(at, _)| io.now() - *at < PAUSE_AFTER_FAILURE)
        {
            return Err(cause.clone());
        }
        let timeout = if is_renewal { RENEWAL_TIMEOUT } else { FIRST_TIMEOUT };
        let cause = match Box::pin(self.call_leader(RegistryRpc::Check(uses.to_vec()), true, timeout)).await {
            Ok(RegistryRpcResponse::Checked(verdicts)) if verdicts.len() == uses.len() => {
                return Ok(verdicts);
            }
            Ok(_) => "its response is malformed".to_owned(),
            Err(failure) => failure.cause,
        };
        self.last_failure.replace(Some((io.now(), cause.clone())));
        Err(cause)
    }
}
