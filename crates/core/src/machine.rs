//! How much memory the process may have.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::LazyLock;

/// The least of the machine's memory, the limits of the process's cgroups and rlimits, and its address space.
pub(crate) fn allowed_memory() -> u64 {
    /// For a system that tells nothing.
    const ASSUMED: u64 = 4 << 30;
    /// 3 GiB on a 32-bit system, which keeps a quarter of the addresses for itself.
    const ADDRESS_SPACE: u64 = (usize::MAX as u64 / 4 + 1) * 3;
    static INSTALLED: LazyLock<u64> = LazyLock::new(|| {
        let physical = physical_memory().unwrap_or(ASSUMED);
        physical.min(own_cgroup_limit().unwrap_or(u64::MAX))
    });
    // A program may change its rlimits as it runs.
    INSTALLED.min(rlimit().unwrap_or(u64::MAX)).min(ADDRESS_SPACE)
}

#[cfg(unix)]
fn physical_memory() -> Option<u64> {
    // SAFETY: `sysconf` has no conditions.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    u64::try_from(pages).ok()?.checked_mul(rustix::param::page_size() as u64)
}

#[cfg(windows)]
fn physical_memory() -> Option<u64> {
    use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};

    let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: `status` is writable, and holds its own size.
    let succeeded = unsafe { GlobalMemoryStatusEx(&mut status) } != 0;
    succeeded.then_some(status.ullTotalPhys)
}

#[cfg(not(any(unix, windows)))]
fn physical_memory() -> Option<u64> {
    None
}

#[cfg(any(target_os = "linux", target_os = "android"))]
fn rlimit() -> Option<u64> {
    use rustix::process::{Resource, getrlimit};

    [Resource::As, Resource::Data].into_iter().filter_map(|resource| getrlimit(resource).current).min()
}

/// Other systems do not enforce these limits.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
fn rlimit() -> Option<u64> {
    None
}

fn own_cgroup_limit() -> Option<u64> {
    let membership = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    cgroup_limit(&membership, Path::new("/sys/fs/cgroup"))
}

/// The least limit of the groups that `membership` lists as `id:controllers:path`, and of their ancestors.
///
/// A container sees its own group as the root, whatever path is listed.
fn cgroup_limit(membership: &str, root: &Path) -> Option<u64> {
    let mut limits = Vec::new();
    for line in membership.lines() {
        let fields: Vec<_> = line.splitn(3, ':').collect();
        let (hierarchy, group, file) = match fields[..] {
            [_, "", group] => (root.to_path_buf(), group, "memory.max"),
            [_, "memory", group] => (root.join("memory"), group, "memory.limit_in_bytes"),
            _ => continue,
        };
        for ancestor in Path::new(group.trim_start_matches('/')).ancestors() {
            let text = std::fs::read_to_string(hierarchy.join(ancestor).join(file)).unwrap_or_default();
            // A group without a limit has "max".
            limits.extend(text.trim().parse::<u64>().ok());
        }
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_has_the_least_limit_of_its_ancestors() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("memory.max", "9000\n"),
            ("slice/memory.max", "5000\n"),
            ("slice/service/memory.max", "max\n"),
            ("slice/small/memory.max", "1000\n"),
            ("memory/old/memory.limit_in_bytes", "3000\n"),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        for (membership, expected) in [
            ("0::/slice/service\n", Some(5000)),
            ("0::/slice/small\n", Some(1000)),
            ("0::/as/the/host/calls/it\n", Some(9000)),
            ("5:cpu:/slice/small\n4:memory:/old\n0::/\n", Some(3000)),
            ("5:cpu:/slice\n", None),
        ] {
            assert_eq!(cgroup_limit(membership, root.path()), expected, "{membership}");
        }
    }
}
