//! Adds the users that were created while the node was stopped. They wait in a file, since only the quorum
//! can change the metadata.

use std::path::Path;
use std::rc::Rc;

use super::submit::RETRY_AFTER;
use super::{ControlPlane, OpenError};
use crate::cluster::controller::ControllerRequest;
use crate::cluster::metadata::{MetadataCommand, PolicyChange, stored};
use crate::protocol::types::ErrorCode;
use crate::runtime::io::Io;
use crate::security::DecoySecret;
use crate::storage::log::LogError;

/// Holds one `ChangePolicy` command.
pub const BOOTSTRAP_USERS_FILE: &str = "new-users";
const MAX_FILE_BYTES: usize = 16 << 20;

pub(super) async fn check_version(io: &Io, data_dir: &Path) -> Result<(), LogError> {
    let path = data_dir.join(BOOTSTRAP_USERS_FILE);
    let bytes = io.read_file(&path, MAX_FILE_BYTES).await?.unwrap_or_default();
    stored::version_above(stored::VERSION, &bytes)
        .map_or(Ok(()), |version| Err(LogError::NewerFormat { path, version }))
}

impl ControlPlane {
    /// Waits for a controller without a timeout.
    pub async fn add_bootstrap_users(self: &Rc<Self>) -> Result<(), OpenError> {
        let path = self.config.data_dir.join(BOOTSTRAP_USERS_FILE);
        let Some(bytes) = self.io.read_file(&path, MAX_FILE_BYTES).await? else { return Ok(()) };
        let Ok(MetadataCommand::ChangePolicy(changes)) = MetadataCommand::decode(&bytes) else {
            return Err(OpenError::BootstrapUsers(path, "the file is damaged".to_owned()));
        };
        self.submit_until_decided(changes)
            .await
            .map_err(|cause| OpenError::BootstrapUsers(path.clone(), cause))?;
        self.io.remove(&path).await?;
        self.io.sync_dir(&self.config.data_dir).await?;
        tracing::info!("added the users that were created while this node was stopped");
        Ok(())
    }

    /// Must run before this node authenticates a client, so that all nodes give the same SASL response for a
    /// user that does not exist.
    pub async fn agree_on_decoy_secret(self: &Rc<Self>) -> Result<(), String> {
        let uses_sasl = self.config.all_listeners().any(|it| !it.security.mechanisms.is_empty());
        if !uses_sasl || self.shard.router.borrow().image().policy().decoy_secret.is_some() {
            return Ok(());
        }
        self.submit_until_decided(vec![PolicyChange::DecoySecret(DecoySecret(self.io.random()))]).await
    }

    async fn submit_until_decided(self: &Rc<Self>, changes: Vec<PolicyChange>) -> Result<(), String> {
        let request = ControllerRequest::ChangePolicy(changes);
        while let Err(refused) = self.submit(&request).await {
            if refused.code() != ErrorCode::RequestTimedOut {
                return Err(refused.message);
            }
            self.io.sleep(RETRY_AFTER).await;
        }
        Ok(())
    }
}
