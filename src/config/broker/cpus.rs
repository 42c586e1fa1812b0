//! Which CPUs the shards are pinned to.

use crate::config::error::quoted;

/// The size of the kernel's `cpu_set_t`.
const MAX_CPUS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CpuPinning {
    /// The first CPUs that the process is allowed to use.
    FirstAvailable,
    /// No pinning.
    None,
    /// Never empty; in the order given, each CPU once.
    List(Vec<usize>),
}

impl CpuPinning {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("none") {
            return Ok(Self::None);
        }
        let number = |digits: &str| digits.trim().parse().ok().filter(|cpu| *cpu < MAX_CPUS);
        let mut list = Vec::new();
        for range in text.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let Some((first, last)) = number(first).zip(number(last)).filter(|(first, last)| first <= last)
            else {
                return Err(format!(
                    "{} is neither none nor a list of CPUs below {MAX_CPUS}, such as 0-3,8",
                    quoted(text)
                ));
            };
            for cpu in first..=last {
                if list.contains(&cpu) {
                    return Err(format!("CPU {cpu} is listed twice"));
                }
                list.push(cpu);
            }
        }
        Ok(Self::List(list))
    }
}
