//! The `KAFKA_` variables with which the container images of Apache Kafka, Confluent and Bitnami are set up.
//!
//! Other programs use that prefix too, so a variable counts only if it names a broker's setting, or nearly.

use std::path::Path;

use super::error::{ConfigError, Errors, Origin};
use super::schema::kafka_only::{self, JAAS};
use super::schema::keys::{is_service_link, known_keys, misspelt_key, setting_of};
use super::schema::table;
use super::schema::value::items;
use super::sources::{ConfigSources, RawSetting};
use super::{jaas, properties, providers};

const PREFIXES: [&str; 2] = ["KAFKA_CFG_", "KAFKA_"];
const SECRETS_DIR: &str = "/etc/kafka/secrets";
/// Variables that name a file in [`SECRETS_DIR`], and the settings that take its path.
const STORES: [(&str, &str); 2] = [
    ("KAFKA_SSL_KEYSTORE_FILENAME", "ssl.keystore.location"),
    ("KAFKA_SSL_TRUSTSTORE_FILENAME", "ssl.truststore.location"),
];
/// Likewise, and the settings that take its content.
const PASSWORDS: [(&str, &str); 2] = [
    ("KAFKA_SSL_KEYSTORE_CREDENTIALS", "ssl.keystore.password"),
    ("KAFKA_SSL_TRUSTSTORE_CREDENTIALS", "ssl.truststore.password"),
];
const APPLICATION_KEYS: [&str; 2] = ["fetch.min.bytes", "max.message.size"];
/// What some images' scripts act on.
const IMAGE_KEYS: [&str; 3] = ["create.topics", "client.users", "client.passwords"];
const JAVA_OPTIONS: &str = "KAFKA_OPTS";
const JAAS_FILE_OPTION: &str = "-Djava.security.auth.login.config=";

/// Adds the variables' settings after those of the file.
pub fn apply(sources: &ConfigSources, of_file: &mut Vec<RawSetting>, errors: &mut Errors) {
    let mut added = settings(sources, errors);
    // In Kafka, `log.dirs` wins wherever it is set.
    added.retain(|it| it.key != "log.dir" || of_file.iter().all(|other| other.key != "log.dirs"));
    // A container that names its listeners is meant for others, which the image's loopback address would mislead.
    if added.iter().any(|it| it.key == "listeners") {
        of_file.retain(|it| it.key != "advertised.listeners" || !it.text.contains("://127.0.0.1:"));
    }
    of_file.append(&mut added);
}

/// In ascending precedence.
fn settings(sources: &ConfigSources, errors: &mut Errors) -> Vec<RawSetting> {
    let named =
        variables(sources).filter_map(|(name, text)| errors.note(named_setting(name, text)).flatten());
    let mut named: Vec<_> = named.collect();
    named.sort_by_key(|it| it.origin.to_string());
    let mut settings = from_secret_files(sources, errors);
    settings.extend(implied_listeners(&named));
    if named.iter().any(|it| it.text.contains("SASL_")) {
        settings.extend(from_jaas_file(sources));
    }
    settings.extend(named);
    settings
}

fn variables(sources: &ConfigSources) -> impl Iterator<Item = &(String, String)> {
    sources.environment.iter().filter(|(name, text)| !is_service_link(name, text))
}

fn setting(variable: &str, key: &str, text: String) -> RawSetting {
    RawSetting { key: key.to_owned(), text, origin: Origin::KafkaVariable(variable.to_owned()) }
}

/// A warning that names the variables which are passed over, but were probably meant for a broker.
pub fn list_lookalikes(sources: &ConfigSources) -> Option<String> {
    let is_lookalike = |key: &str| {
        let is_start_of = |known: &str| known.strip_prefix(key).is_some_and(|rest| rest.starts_with('.'));
        let is_near = || misspelt_key(key).is_some() || known_keys().any(is_start_of);
        IMAGE_KEYS.contains(&key) || key.contains('.') && !is_broker_key(key) && is_near()
    };
    let names = variables(sources)
        .map(|(name, _)| &**name)
        .filter(|name| key_of(name).is_some_and(|(_, key)| is_lookalike(&key)));
    let names = Vec::from_iter(names.map(|name| name.escape_debug().to_string()));
    (!names.is_empty()).then(|| format!("ignoring variables that are no settings here: {}", names.join(", ")))
}

/// The name without its prefix, and the key that it stands for.
fn key_of(name: &str) -> Option<(&str, String)> {
    let rest = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix))?;
    Some((rest, rest.to_ascii_lowercase().replace('_', ".").replace("...", "-").replace("..", "_")))
}

fn named_setting(name: &str, text: &str) -> Result<Option<RawSetting>, ConfigError> {
    let Some((rest, key)) = key_of(name) else { return Ok(None) };
    if is_broker_key(&key) {
        // The images copy a value into a properties file as it is.
        return Ok(Some(setting(name, &key, properties::unescape(text).unwrap_or_else(|| text.to_owned()))));
    }
    let nearest = misspelt_key(&key).filter(|near| setting_of(near).is_some());
    match nearest.filter(|near| !may_be_for_application(&key, near)) {
        None => Ok(None),
        Some(nearest) => Err(ConfigError::Unknown {
            origin: Origin::KafkaVariable(name.to_owned()),
            nearest: Some(format!(
                "{}{}",
                &name[..name.len() - rest.len()],
                nearest.to_uppercase().replace('.', "_")
            )),
            key,
        }),
    }
}

/// `retention.ms` is as likely an application's variable as a mistake for `log.retention.ms`.
fn may_be_for_application(key: &str, nearest: &str) -> bool {
    !key.contains('.')
        || key.ends_with(".ip")
        || nearest.strip_prefix("log.") == Some(key)
        || APPLICATION_KEYS.contains(&key)
        || table::topic_settings().any(|setting| setting.name == key)
}

/// Clients have `ssl.` and `sasl.` keys of their own, such as `sasl.username`.
fn is_broker_key(key: &str) -> bool {
    let may_be_for_clients = (key.starts_with("ssl.") || key.starts_with("sasl."))
        && ![".class", ".cipher.suites", JAAS].iter().any(|end| key.ends_with(end));
    setting_of(key).is_some()
        || providers::is_provider_key(key)
        || kafka_only::is_known(key) && !may_be_for_clients
}

fn from_secret_files(sources: &ConfigSources, errors: &mut Errors) -> Vec<RawSetting> {
    let path = |variable| Some(Path::new(SECRETS_DIR).join(sources.variable(variable)?));
    let stores = STORES.map(|(name, key)| Some(setting(name, key, path(name)?.display().to_string())));
    let passwords = PASSWORDS.map(|(name, key)| {
        let text = sources.read_text(&path(name)?);
        let text = errors.note(text.map_err(|problem| setting(name, key, String::new()).invalid(problem)))?;
        Some(setting(name, key, text))
    });
    stores.into_iter().chain(passwords).flatten().collect()
}

/// Without `KAFKA_LISTENERS`, each advertised listener is bound on every interface.
fn implied_listeners(named: &[RawSetting]) -> Option<RawSetting> {
    let advertised = named.iter().rfind(|it| it.key == "advertised.listeners")?;
    let bound = items(&advertised.text).map(|item| {
        let (name, address) = item.split_once("://")?;
        Some(format!("{name}://0.0.0.0:{}", address.rsplit_once(':')?.1))
    });
    let text = bound.collect::<Option<Vec<_>>>().filter(|bound| !bound.is_empty())?.join(",");
    let is_implied = named.iter().all(|it| it.key != "listeners");
    is_implied.then(|| RawSetting { key: "listeners".to_owned(), text, origin: advertised.origin.clone() })
}

/// A file that cannot be read gives no users, and so lets nobody in.
fn from_jaas_file(sources: &ConfigSources) -> Vec<RawSetting> {
    let mut options = sources.variable(JAVA_OPTIONS).unwrap_or_default().split_whitespace();
    let path = options.find_map(|option| option.trim_matches('"').strip_prefix(JAAS_FILE_OPTION));
    let file = path.and_then(|path| sources.read_text(Path::new(path)).ok()).unwrap_or_default();
    let of_server = |(name, line): (String, String)| {
        let key = match name.strip_suffix("KafkaServer")? {
            "" => JAAS.to_owned(),
            listener => format!("listener.name.{listener}plain.{JAAS}"),
        };
        Some(setting(JAVA_OPTIONS, &key, line))
    };
    jaas::sections(&file).into_iter().filter_map(of_server).collect()
}
