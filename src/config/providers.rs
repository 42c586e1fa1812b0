//! Kafka's config providers, which fill in placeholders such as `${env:PASSWORD}` and `${file:/a/b:key}`.

use std::collections::BTreeMap;
use std::path::Path;

use super::error::quoted;
use super::properties;
use super::schema::value::items;
use super::sources::{ConfigSources, RawSetting};

const NAMES_KEY: &str = "config.providers";
const KAFKA_PACKAGE: &str = "org.apache.kafka.common.config.provider.";

pub struct Providers<'a> {
    /// By the name that placeholders use.
    classes: BTreeMap<&'a str, &'a str>,
    sources: &'a ConfigSources,
}

pub fn is_provider_key(key: &str) -> bool {
    key.starts_with(NAMES_KEY)
}

/// Whether what stands between these is all of a setting, or all of an option in a JAAS line.
fn is_whole_value(before: &str, after: &str) -> bool {
    let (before, after) = (before.trim_end(), after.chars().next());
    (before.is_empty() || before.trim_end_matches(['"', '\'']).trim_end().ends_with('='))
        && after.is_none_or(|next| next.is_whitespace() || "\"';".contains(next))
}

impl<'a> Providers<'a> {
    /// `settings` are in ascending precedence.
    pub fn new(settings: &'a [RawSetting], sources: &'a ConfigSources) -> Self {
        let last = |key: &str| settings.iter().rfind(|it| it.key == key).map_or("", |it| it.text.trim());
        let classes = items(last(NAMES_KEY)).map(|name| (name, last(&format!("{NAMES_KEY}.{name}.class"))));
        Self { classes: classes.collect(), sources }
    }

    /// A secret may look like a placeholder, so inside one an undeclared provider's name stays as it is.
    pub fn expand(&self, mut rest: &str, is_secret: bool) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once("${")
            && let Some((placeholder, after)) = after.split_once('}')
        {
            expanded.push_str(before);
            match placeholder.split_once(':') {
                Some((name, reference)) if self.classes.contains_key(name) => {
                    let failed = |problem| format!("cannot fill in {}: {problem}", quoted(placeholder));
                    expanded.push_str(&self.look_up(name, reference).map_err(failed)?);
                }
                Some((name, _)) if !is_secret => {
                    return Err(format!("{NAMES_KEY} does not list the provider {}", quoted(name)));
                }
                _ if is_secret && is_whole_value(&expanded, after) => {
                    return Err(format!(
                        "a secret is only a placeholder, and {NAMES_KEY} lists no provider that fills it in"
                    ));
                }
                _ => expanded.extend(["${", placeholder, "}"]),
            }
            rest = after;
        }
        Ok(expanded + rest)
    }

    fn look_up(&self, name: &str, reference: &str) -> Result<String, String> {
        let (path, key) = reference.split_once(':').unwrap_or(("", reference));
        let path = Path::new(path);
        match self.classes[name].strip_prefix(KAFKA_PACKAGE) {
            Some("EnvVarConfigProvider") => self
                .sources
                .variable(key)
                .map(str::to_owned)
                .ok_or_else(|| "no such variable is set".to_owned()),
            Some("DirectoryConfigProvider") => self.sources.read_text(&path.join(key)),
            Some("FileConfigProvider") => {
                let file = properties::parse(path, &self.sources.read(path)?).map_err(|it| it.to_string())?;
                let property = file.into_iter().rfind(|it| it.key == key);
                property.map(|it| it.value).ok_or_else(|| "the file has no such key".to_owned())
            }
            _ => Err(format!(
                "{NAMES_KEY}.{}.class must be EnvVarConfigProvider, FileConfigProvider or \
                 DirectoryConfigProvider, after {KAFKA_PACKAGE} A mounted secret works with the last",
                name.escape_debug()
            )),
        }
    }
}
