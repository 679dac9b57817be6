//! What the machine, and any container around the process, leaves for us.

use std::fs;
use std::path::Path;

/// One per physical core, within the process's affinity and CPU quota. Hardware threads of one core
/// share the units that the kernels already fill.
pub fn default_threads() -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    allowed.min(num_cpus::get_physical()).max(1)
}

/// Starts reading the pages under `bytes` from the disk, if they are part of a mapped file.
#[cfg(unix)]
#[allow(unsafe_code)]
pub fn will_read(bytes: &[u8]) {
    // SAFETY: this only reads a constant of the system.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) }.max(1) as usize;
    let before = bytes.as_ptr().addr() % page;
    let start = bytes.as_ptr().wrapping_sub(before).cast_mut();
    // SAFETY: the pages are mapped, since they hold `bytes`, and this advice changes none of them.
    unsafe { libc::madvise(start.cast(), before + bytes.len(), libc::MADV_WILLNEED) };
}

#[cfg(not(unix))]
pub fn will_read(_bytes: &[u8]) {}

pub fn cpu_name() -> String {
    let mut system = sysinfo::System::new();
    system.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
    let brand = system
        .cpus()
        .first()
        .map(|cpu| cpu.brand().trim())
        .filter(|brand| !brand.is_empty());
    brand.unwrap_or(std::env::consts::ARCH).into()
}

/// The machine's memory, or the limit of a container or of `ulimit` if that is less. `None` if the
/// system won't say.
pub fn total_memory() -> Option<u64> {
    least_memory(sysinfo::System::total_memory, |limit, _| limit)
}

/// Bytes that can be taken without swapping, counting file cache as free.
pub fn available_memory() -> Option<u64> {
    least_memory(sysinfo::System::available_memory, u64::saturating_sub)
}

/// Bytes that can be taken before an allocation fails or the process is killed. `None` on systems
/// that add swap as they need it.
pub fn memory_left() -> Option<u64> {
    let with_swap = |system: &sysinfo::System| system.available_memory() + system.free_swap();
    cfg!(target_os = "linux").then(|| least_memory(with_swap, u64::saturating_sub))?
}

/// Makes a figure of a limit and what is held against it.
type OfLimit = fn(u64, u64) -> u64;

fn least_memory(of_machine: fn(&sysinfo::System) -> u64, of_limit: OfLimit) -> Option<u64> {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let machine = Some(of_machine(&system)).filter(|&bytes| bytes > 0);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let groups = least_of_groups(Path::new("/sys/fs/cgroup"), &membership, of_limit);
    machine
        .into_iter()
        .chain(groups)
        .chain(least_of_ulimits(of_limit))
        .min()
}

/// Over `ulimit -v` and `ulimit -d`, which only Linux enforces.
fn least_of_ulimits(of_limit: OfLimit) -> Option<u64> {
    let number = |file: &str, label: &str| {
        let text = fs::read_to_string(Path::new("/proc/self").join(file)).ok()?;
        text.lines()
            .find_map(|line| line.strip_prefix(label))?
            .split_whitespace()
            .next()?
            .parse::<u64>()
            .ok()
    };
    let figure = |(limit, held_kib)| {
        Some(of_limit(
            number("limits", limit)?,
            number("status", held_kib)? << 10,
        ))
    };
    [
        ("Max address space", "VmSize:"),
        ("Max data size", "VmData:"),
    ]
    .into_iter()
    .filter_map(figure)
    .min()
}

/// Over the process's control groups and their ancestors.
fn least_of_groups(root: &Path, membership: &str, of_limit: OfLimit) -> Option<u64> {
    let of_hierarchy = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, limit_file, held_key) = match controllers {
            "" => (root.to_owned(), "memory.max", "anon "),
            "memory" => (root.join("memory"), "memory.limit_in_bytes", "total_rss "),
            _ => return None,
        };
        let figure = |group: &Path| {
            let read = |name: &str| fs::read_to_string(root.join(group).join(name)).ok();
            let limit: u64 = read(limit_file)?.trim().parse().ok()?;
            let held = read("memory.stat")?
                .lines()
                .find_map(|line| line.strip_prefix(held_key)?.parse().ok());
            Some(of_limit(limit, held.unwrap_or(0)))
        };
        Path::new(group.trim_start_matches('/'))
            .ancestors()
            .filter_map(figure)
            .min()
    };
    membership.lines().filter_map(of_hierarchy).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_of_any_ancestor_counts() {
        let root = tempfile::tempdir().unwrap();
        for (group, limit, held) in [
            ("pod", "1000", 400),
            ("pod/app", "max", 300),
            ("other", "10", 0),
        ] {
            let folder = root.path().join(group);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("memory.max"), format!("{limit}\n")).unwrap();
            fs::write(
                folder.join("memory.stat"),
                format!("anon {held}\nfile 555\n"),
            )
            .unwrap();
        }
        assert_eq!(
            least_of_groups(root.path(), "0::/pod/app\n", u64::saturating_sub),
            Some(600)
        );
        assert_eq!(
            least_of_groups(root.path(), "0::/pod/app\n", |limit, _| limit),
            Some(1000)
        );
        assert_eq!(
            least_of_groups(root.path(), "0::/\n3:cpu:/other\n", u64::saturating_sub),
            None
        );
    }
}
