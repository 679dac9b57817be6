//! What the machine, and any container around the process, leaves for us.

use std::fs;
use std::path::Path;

/// One per physical core, within the process's affinity and CPU quota. Hardware threads of one core share
/// the units that the kernels already fill.
pub fn default_threads() -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    allowed.min(num_cpus::get_physical()).max(1)
}

pub fn cpu_name() -> String {
    let mut system = sysinfo::System::new();
    system.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
    let brand = system.cpus().first().map(|cpu| cpu.brand().trim()).filter(|brand| !brand.is_empty());
    brand.unwrap_or(std::env::consts::ARCH).into()
}

/// Bytes that can be taken without swapping, counting file cache as free. `None` if the system won't say.
pub fn available_memory() -> Option<u64> {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let machine = Some(system.available_memory()).filter(|&bytes| bytes > 0);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    machine.into_iter().chain(cgroup_headroom(Path::new("/sys/fs/cgroup"), &membership)).min()
}

/// The least room under the limits of the process's control groups and their ancestors.
fn cgroup_headroom(root: &Path, membership: &str) -> Option<u64> {
    let of_hierarchy = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, limit_file, held_key) = match controllers {
            "" => (root.to_owned(), "memory.max", "anon "),
            "memory" => (root.join("memory"), "memory.limit_in_bytes", "total_rss "),
            _ => return None,
        };
        let headroom = |group: &Path| {
            let read = |name: &str| fs::read_to_string(root.join(group).join(name)).ok();
            let limit: u64 = read(limit_file)?.trim().parse().ok()?;
            let held =
                read("memory.stat")?.lines().find_map(|line| line.strip_prefix(held_key)?.parse().ok());
            Some(limit.saturating_sub(held.unwrap_or(0)))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(headroom).min()
    };
    membership.lines().filter_map(of_hierarchy).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_of_any_ancestor_counts() {
        let root = tempfile::tempdir().unwrap();
        for (group, limit, held) in [("pod", "1000", 400), ("pod/app", "max", 300), ("other", "10", 0)] {
            let folder = root.path().join(group);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("memory.max"), format!("{limit}\n")).unwrap();
            fs::write(folder.join("memory.stat"), format!("anon {held}\nfile 555\n")).unwrap();
        }
        assert_eq!(cgroup_headroom(root.path(), "0::/pod/app\n"), Some(600));
        assert_eq!(cgroup_headroom(root.path(), "0::/\n3:cpu:/other\n"), None);
    }
}
