//! A certificate's subject, spelled as Java's `X500Principal.getName` spells it, so that ACLs and mapping
//! rules written for Kafka match it.

use std::fmt::Write;

use x509_cert::Certificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Decode, Encode, Tag, Tagged};
use x509_cert::name::Name;

use crate::config::PrincipalRules;

/// The keywords of RFC 2253. Any other attribute is written as its OID, with its value in hexadecimal.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

#[derive(Default)]
pub struct DistinguishedName {
    pub text: String,
    /// The RFC 4514 spelling, which ACLs stored under format 1 use.
    legacy_text: String,
}

/// The user that a certificate identifies.
#[derive(Default)]
pub struct CertificateUser {
    pub name: String,
    /// The RFC 4514 spelling, if it differs. ACLs for this name apply to the user too.
    pub legacy_name: Option<String>,
}

impl DistinguishedName {
    pub fn subject_of(certificate: &[u8]) -> Option<Self> {
        Self::of(&Certificate::from_der(certificate).ok()?.tbs_certificate.subject)
    }

    pub(super) fn of(name: &Name) -> Option<Self> {
        let parts = name
            .0
            .iter()
            .rev()
            .map(|part| Some(part.0.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+")));
        Some(Self { text: parts.collect::<Option<Vec<_>>>()?.join(","), legacy_text: name.to_string() })
    }

    /// Returns `None` if no mapping rule matches.
    pub fn user(&self, rules: &PrincipalRules) -> Option<CertificateUser> {
        let legacy_name = Some(self.legacy_text.clone()).filter(|it| *it != self.text && rules.is_identity());
        Some(CertificateUser { name: rules.user_name(&self.text)?, legacy_name })
    }
}

fn attribute(AttributeTypeAndValue { oid, value }: &AttributeTypeAndValue) -> Option<String> {
    let (number, bytes) = (oid.to_string(), value.value());
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == number).map(|(_, keyword)| *keyword);
    let text = match value.tag() {
        Tag::Utf8String => Some(String::from_utf8_lossy(bytes).into_owned()),
        Tag::PrintableString | Tag::TeletexString | Tag::Ia5String => {
            Some(bytes.iter().copied().map(char::from).collect())
        }
        Tag::BmpString => {
            let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect();
            Some(String::from_utf16_lossy(&units))
        }
        _ => None,
    };
    let mut out = format!("{}=", keyword.unwrap_or(&number));
    match keyword.and(text) {
        Some(text) => escape(&text, &mut out),
        None => {
            out.push('#');
            value.to_der().ok()?.iter().try_for_each(|byte| write!(out, "{byte:02x}")).ok()?;
        }
    }
    Some(out)
}

fn escape(text: &str, out: &mut String) {
    const BLANK: [char; 2] = [' ', '\r'];
    let inner = text.len() - text.trim_start_matches(BLANK).len()..text.trim_end_matches(BLANK).len();
    for (at, c) in text.char_indices() {
        match c {
            '\0' => out.push_str("\\00"),
            _ if ",=+<>#;\"\\".contains(c) || !inner.contains(&at) => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
}
