//! Parses `max.connections.per.ip.overrides`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::value::items;
use crate::config::error::quoted;

pub const IP_LIMITS_KEY: &str = "max.connections.per.ip.overrides";

pub fn parse_ip_limits(list: &str) -> Result<BTreeMap<IpAddr, usize>, String> {
    let limit = |item: &str| {
        let (address, count) = item.rsplit_once(':')?;
        let address: IpAddr = address.trim().trim_matches(['[', ']']).parse().ok()?;
        Some((address.to_canonical(), count.trim().parse().ok()?))
    };
    let malformed = |item| {
        format!("{} is not IP:COUNT, such as 127.0.0.1:200; host names are not looked up", quoted(item))
    };
    items(list).map(|item| limit(item).ok_or_else(|| malformed(item))).collect()
}
