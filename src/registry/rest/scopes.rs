//! The config and the mode of a scope: a subject, a context, or "" for the whole registry.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::call::{Call, Handled, Outcome, no_subject};
use super::deletion::{require_unreferenced, tombstones};
use crate::registry::error::{RegistryError, RegistryErrorCode as Code};
use crate::registry::records::Change;
use crate::registry::settings::{Config, Mode};
use crate::registry::subject::{self, MAX_SUBJECT_BYTES};
use crate::security::Operation;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ConfigBody {
    compatibility: Option<String>,
    /// The name in responses, which some clients send back.
    compatibility_level: Option<String>,
    normalize: Option<bool>,
    compatibility_group: Option<String>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
struct ModeBody {
    mode: String,
}

fn is_subject(scope: &str) -> bool {
    subject::context_of(scope) != scope
}

fn require_describe(call: &Call, scope: &str) -> Result<(), RegistryError> {
    if is_subject(scope) { call.access.require(Operation::Describe, scope) } else { Ok(()) }
}

fn require_alter(call: &Call, scope: &str) -> Result<(), RegistryError> {
    subject::check(scope)?;
    match is_subject(scope) {
        true => call.access.require(Operation::AlterConfigs, scope),
        false => call.access.require_on_cluster(Operation::AlterConfigs),
    }
}

fn parse_name<T: DeserializeOwned>(name: &str, code: Code) -> Result<T, RegistryError> {
    serde_json::from_value(name.trim().to_ascii_uppercase().into())
        .map_err(|error| code.because(format!("The body has an {error}.")))
}

pub fn config(call: &Call, scope: &str) -> Handled {
    require_describe(call, scope)?;
    if !scope.is_empty() && !call.flag("defaultToGlobal") && !call.state.configs.contains_key(scope) {
        return Err(Code::NoSubjectConfig.because(format!("Subject '{scope}' has no config of its own.")));
    }
    Outcome::of(call.state.config_for(scope))
}

pub fn set_config(call: &Call, scope: &str) -> Handled {
    require_alter(call, scope)?;
    let ConfigBody { compatibility, compatibility_level, normalize, compatibility_group, others } =
        call.body(Code::InvalidConfig)?;
    let is_set = |value: &Value| !matches!(value, Value::Null | Value::Bool(false)) && value != "";
    if let Some((name, _)) = others
        .iter()
        .find(|(name, value)| is_set(value) && (*name != "compatibilityPolicy" || *value != "STRICT"))
    {
        let message = format!(
            "The setting {name:?} is not supported. There are compatibility, normalize and compatibilityGroup."
        );
        return Err(Code::InvalidConfig.because(message));
    }
    if compatibility_group.as_ref().is_some_and(|name| name.len() > MAX_SUBJECT_BYTES) {
        return Err(
            Code::InvalidConfig.because(format!("compatibilityGroup may have {MAX_SUBJECT_BYTES} bytes."))
        );
    }
    let compatibility_level = compatibility
        .or(compatibility_level)
        .map(|name| parse_name(&name, Code::InvalidConfig))
        .transpose()?;
    let (asked, old) =
        (Config { compatibility_level, normalize, compatibility_group }, call.state.configs.get(scope));
    if asked == Config::default() {
        return Err(Code::InvalidConfig
            .because("The body has none of compatibility, normalize and compatibilityGroup."));
    }
    call.require_writable(scope)?;
    old.map_or_else(|| call.require_room(), |_| Ok(()))?;
    let mut echo = json!(asked);
    if let Some(level) = echo.as_object_mut().and_then(|it| it.remove("compatibilityLevel")) {
        echo["compatibility"] = level;
    }
    let value = Some(asked.or(old.cloned().unwrap_or_default()));
    Outcome::after(vec![Change::Config { subject: scope.to_owned(), value }], echo)
}

pub fn delete_config(call: &Call, scope: &str) -> Handled {
    require_alter(call, scope)?;
    if !scope.is_empty() && !call.state.configs.contains_key(scope) {
        return Err(no_subject(scope));
    }
    call.require_writable(scope)?;
    Outcome::after(
        vec![Change::Config { subject: scope.to_owned(), value: None }],
        call.state.config_for(scope),
    )
}

pub fn mode(call: &Call, scope: &str) -> Handled {
    require_describe(call, scope)?;
    let inherited = (scope.is_empty() || call.flag("defaultToGlobal")).then(|| call.state.mode_for(scope));
    let mode = inherited.or(call.state.modes.get(scope).copied());
    let mode = mode
        .ok_or_else(|| Code::NoSubjectMode.because(format!("Subject '{scope}' has no mode of its own.")))?;
    Outcome::of(json!({ "mode": mode }))
}

pub fn set_mode(call: &Call, scope: &str) -> Handled {
    require_alter(call, scope)?;
    let mode = parse_name(&call.body::<ModeBody>(Code::InvalidMode)?.mode, Code::InvalidMode)?;
    call.state.modes.get(scope).map_or_else(|| call.require_room(), |_| Ok(()))?;
    let mut changes = Vec::new();
    if mode == Mode::Import {
        // Ids belong to all subjects, and an import can take one that old records still name.
        call.access.require_on_cluster(Operation::AlterConfigs)?;
        if call.state.mode_for(scope) != Mode::Import && !call.flag("force") {
            changes = clear_for_import(call, scope)?;
        }
    }
    changes.push(Change::Mode { subject: scope.to_owned(), value: Some(mode) });
    Outcome::after(changes, json!({ "mode": mode }))
}

/// As in Confluent's registry, the scope must be empty, and loses its soft-deleted versions.
fn clear_for_import(call: &Call, scope: &str) -> Result<Vec<Change>, RegistryError> {
    let versions = Vec::from_iter(call.state.versions_in(scope));
    if let Some(((subject, _), _)) = versions.iter().find(|(_, it)| !it.is_deleted) {
        return Err(Code::NotPermitted.because(format!(
            "Cannot import while '{subject}' has versions. Add force=true to import beside them."
        )));
    }
    require_unreferenced(call, &versions, true, |other| {
        other != scope && subject::context_of(other) != scope
    })?;
    Ok(if versions.is_empty() { Vec::new() } else { tombstones(call, &versions) })
}

pub fn delete_mode(call: &Call, scope: &str) -> Handled {
    require_alter(call, scope)?;
    let old = call
        .state
        .modes
        .get(scope)
        .copied()
        .or(scope.is_empty().then(Mode::default))
        .ok_or_else(|| no_subject(scope))?;
    Outcome::after(vec![Change::Mode { subject: scope.to_owned(), value: None }], json!({ "mode": old }))
}
