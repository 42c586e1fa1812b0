//! How many shards there are, and which CPU each is pinned to.

use super::ServerError;
use crate::config::{BrokerConfig, CpuPinning};

/// `usable` is how many CPUs the process can keep busy, which a cgroup may set below `allowed`.
pub fn cpus_of_shards(
    config: &BrokerConfig,
    allowed: &[usize],
    usable: usize,
    most_by_default: usize,
) -> Result<Vec<Option<usize>>, ServerError> {
    let cpus = match &config.cpus {
        CpuPinning::List(listed) => listed,
        CpuPinning::FirstAvailable | CpuPinning::None => allowed,
    };
    if let Some(&cpu) = cpus.iter().find(|cpu| !allowed.contains(cpu)) {
        return Err(ServerError::Cpu(cpu, allowed.to_vec()));
    }
    let usable = usable.min(cpus.len()).max(1);
    let shards = config.shards.unwrap_or(usable.min(most_by_default));
    if shards > usable {
        tracing::warn!("{shards} shards share {usable} CPUs, which is slower than one shard for each");
    }
    let mut cpus = cpus.iter().copied().cycle();
    Ok((0..shards)
        .map(|_| if matches!(config.cpus, CpuPinning::None) { None } else { cpus.next() })
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ConfigSources;

    fn placed(sets: &[&str], usable: usize) -> Result<Vec<Option<usize>>, ServerError> {
        let sources = ConfigSources {
            sets: sets.iter().map(ToString::to_string).collect(),
            ..ConfigSources::default()
        };
        cpus_of_shards(&BrokerConfig::load(&sources).unwrap().0, &[2, 3, 6], usable, usize::MAX)
    }

    #[test]
    fn shards_take_the_first_allowed_cpus_within_the_quota() {
        assert_eq!(placed(&[], 2).unwrap(), [Some(2), Some(3)]);
    }

    #[test]
    fn surplus_shards_share_the_listed_cpus() {
        assert_eq!(placed(&["cpus=3,6", "shards=3"], 3).unwrap(), [Some(3), Some(6), Some(3)]);
        assert_eq!(placed(&["cpus=none"], 3).unwrap(), [None; 3]);
    }

    #[test]
    fn a_cpu_outside_the_affinity_mask_is_refused() {
        assert!(matches!(placed(&["cpus=4"], 3), Err(ServerError::Cpu(4, _))));
    }
}
