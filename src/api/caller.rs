//! Who is at the other end of a connection, by whichever door it came.

use std::cell::RefCell;
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;

use super::login::Login;
use super::throttle::Pause;
use crate::config::{HostPort, Mechanism, Protection};
use crate::security::tls::CertifiedUser;
use crate::security::{ANONYMOUS, principal_of};

pub struct Caller {
    pub address: IpAddr,
    /// Where this client is told to find the broker.
    pub advertised: HostPort,
    /// By which of their listeners it is told to find the others. `None` is their first.
    pub listener: Option<String>,
    /// The program that holds the broker, and its files too. No ACL or quota binds it.
    pub is_in_process: bool,
    pub has_certificate: bool,
    /// Empty where nobody logs in.
    pub(super) mechanisms: Vec<Mechanism>,
    pub(super) login_lifetimes_ms: [u64; 3],
    /// `None` until it has logged in.
    pub(super) principal: RefCell<Option<String>>,
    pub(super) former_principal: Option<String>,
    pub(super) login: RefCell<Login>,
    pub(super) pause: RefCell<Option<Pause>>,
}

impl Caller {
    /// Where there are mechanisms, only a login counts.
    pub fn remote(
        address: IpAddr,
        (listener, advertised): (Option<String>, HostPort),
        Protection { mechanisms, login_lifetimes_ms, .. }: &Protection,
        user: Option<CertifiedUser>,
    ) -> Self {
        let (has_certificate, user) = (user.is_some(), user.filter(|_| mechanisms.is_empty()));
        let principal = user.as_ref().map_or(ANONYMOUS.to_owned(), |user| principal_of(&user.name));
        Self {
            address,
            advertised,
            listener,
            is_in_process: false,
            principal: RefCell::new(mechanisms.is_empty().then_some(principal)),
            former_principal: user.and_then(|user| user.former_name).as_deref().map(principal_of),
            has_certificate,
            mechanisms: mechanisms.clone(),
            login_lifetimes_ms: *login_lifetimes_ms,
            login: RefCell::default(),
            pause: RefCell::default(),
        }
    }

    pub fn in_process(advertised: HostPort) -> Rc<Self> {
        Rc::new(Self {
            is_in_process: true,
            ..Self::remote(Ipv4Addr::LOCALHOST.into(), (None, advertised), &Protection::default(), None)
        })
    }

    pub fn is_known(&self) -> bool {
        self.principal.borrow().is_some()
    }
}
