//! How much memory this process may use: the host's memory, or the lowest limit of its cgroup and that
//! cgroup's ancestors.

use std::fs;
use std::path::Path;

pub fn usable_memory_bytes() -> usize {
    // SAFETY: neither call takes a pointer.
    let installed =
        unsafe { libc::sysconf(libc::_SC_PHYS_PAGES).checked_mul(libc::sysconf(libc::_SC_PAGESIZE)) };
    let installed = installed.and_then(|bytes| usize::try_from(bytes).ok()).unwrap_or(usize::MAX);
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(Path::new("/sys/fs/cgroup"), &memberships).map_or(installed, |limit| limit.min(installed))
}

/// In a container the mount may start at the process's own cgroup, so missing directories are skipped.
fn cgroup_limit(mount: &Path, memberships: &str) -> Option<usize> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, files) = match controllers {
            "" => (mount.to_owned(), &["memory.max", "memory.high"][..]),
            _ if controllers.split(',').any(|it| it == "memory") => {
                (mount.join("memory"), &["memory.limit_in_bytes"][..])
            }
            _ => return None,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors().map(|group| root.join(group));
        let paths = groups.flat_map(|group| files.iter().map(move |file| group.join(file)));
        paths.filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).min()
    };
    memberships.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_to_the_root_counts_in_either_version() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pod/app/memory.max", "max\n"),
            ("pod/memory.max", "2000\n"),
            ("soft/memory.high", "1000\n"),
            ("memory/memory.limit_in_bytes", "3000\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
        }
        let limits = ["0::/pod/app\n", "0::/soft", "0::/", "5:cpu:/pod\n4:memory:/docker/1f\n0::/"]
            .map(|memberships| cgroup_limit(mount.path(), memberships));
        assert_eq!(limits, [Some(2000), Some(1000), None, Some(3000)]);
    }
}
