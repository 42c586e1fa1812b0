//! One ACL in Kafka's model, and the filters that select ACLs.

use serde::{Deserialize, Serialize};

pub const CLUSTER_NAME: &str = "kafka-cluster";
pub(super) const ANY: &str = "*";
const MAX_TEXT_BYTES: usize = 1024;

/// An enum whose variants have numeric codes in Kafka's protocol.
pub trait WireCode: Copy + 'static {
    const ALL: &[Self];

    fn code(self) -> i8;

    fn from_code(code: i8) -> Option<Self> {
        Self::ALL.iter().copied().find(|known| known.code() == code)
    }
}

macro_rules! coded {
    ($name:ident { $($variant:ident = $code:literal),* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
        #[serde(rename_all = "kebab-case")]
        pub enum $name {
            $($variant = $code),*
        }

        impl WireCode for $name {
            const ALL: &[Self] = &[$(Self::$variant),*];

            fn code(self) -> i8 {
                self as i8
            }
        }
    };
}

coded!(ResourceKind { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7 });
coded!(Pattern { Literal = 3, Prefixed = 4 });
coded!(Permission { Deny = 2, Allow = 3 });
coded!(Operation {
    All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8, ClusterAction = 9,
    DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12, CreateTokens = 13, DescribeTokens = 14
});

impl ResourceKind {
    /// The operations that apply to this kind of resource.
    pub fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Topic => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Self::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Cluster => {
                &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite]
            }
            Self::TransactionalId => &[Write, Describe],
            Self::DelegationToken => &[Describe],
            Self::User => &[CreateTokens, DescribeTokens],
        }
    }
}

/// The field order makes ACLs sort by resource, and then by principal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acl {
    pub kind: ResourceKind,
    pub pattern: Pattern,
    /// A literal `*` is every resource of the kind.
    pub name: String,
    /// Such as `User:ada`, or `User:*`.
    pub principal: String,
    /// An IP address, or `*`.
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

impl Acl {
    pub fn check(&self) -> Result<(), String> {
        if [&self.name, &self.principal, &self.host].iter().any(|text| text.len() > MAX_TEXT_BYTES) {
            return Err(format!(
                "an ACL's name, principal and host have at most {MAX_TEXT_BYTES} bytes each"
            ));
        }
        if self.name.is_empty() {
            return Err("an ACL needs the name of a resource".to_owned());
        }
        if self.kind == ResourceKind::Cluster && self.name != CLUSTER_NAME {
            return Err(format!("the cluster's name in an ACL is {CLUSTER_NAME}"));
        }
        if !self.principal.contains(':') {
            return Err(format!("the principal {:?} is not TYPE:NAME, such as User:ada", self.principal));
        }
        Ok(())
    }

    /// Allowing an operation also allows the matching describe operation. Denying one implies nothing.
    pub(super) fn covers_operation(&self, wanted: Operation) -> bool {
        use Operation::*;
        let is_implied = matches!(
            (self.operation, wanted),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        self.operation == All
            || self.operation == wanted
            || is_implied && self.permission == Permission::Allow
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PatternFilter {
    #[default]
    Any,
    /// Every ACL that applies to the named resource.
    Match,
    Only(Pattern),
}

/// `None` matches anything.
#[derive(Clone, Debug, Default)]
pub struct AclFilter {
    pub kind: Option<ResourceKind>,
    pub pattern: PatternFilter,
    pub name: Option<String>,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

impl AclFilter {
    pub fn matches(&self, acl: &Acl) -> bool {
        fn accepts<T: PartialEq>(wanted: &Option<T>, found: &T) -> bool {
            wanted.as_ref().is_none_or(|wanted| wanted == found)
        }
        let name_matches = match (self.pattern, acl.pattern, &self.name) {
            (PatternFilter::Only(pattern), ..) if pattern != acl.pattern => false,
            (PatternFilter::Match, Pattern::Prefixed, Some(name)) => name.starts_with(&acl.name),
            (PatternFilter::Match, Pattern::Literal, _) if acl.name == ANY => true,
            _ => accepts(&self.name, &acl.name),
        };
        name_matches
            && accepts(&self.kind, &acl.kind)
            && accepts(&self.principal, &acl.principal)
            && accepts(&self.host, &acl.host)
            && accepts(&self.operation, &acl.operation)
            && accepts(&self.permission, &acl.permission)
    }
}
