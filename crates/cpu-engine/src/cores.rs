//! Which cores a thread may use, and how many of them are fast.

use std::path::Path;
use std::sync::LazyLock;

/// The cores that one thread may use. Threads of a process can differ in that.
#[derive(Clone, Copy, PartialEq)]
pub struct Cores {
    /// How many of them can be busy at once, which a cgroup's quota may lower.
    pub count: usize,
    #[cfg(any(target_os = "linux", target_os = "android"))]
    affinity: Option<rustix::thread::CpuSet>,
    /// The process in which they were found.
    pub process: u32,
}

impl Cores {
    pub fn of_this_thread() -> Self {
        Self {
            count: std::thread::available_parallelism().map_or(1, usize::from),
            #[cfg(any(target_os = "linux", target_os = "android"))]
            affinity: rustix::thread::sched_getaffinity(None).ok(),
            process: std::process::id(),
        }
    }

    /// The count, without the slow cores of a processor that has both kinds.
    pub fn fast(&self) -> usize {
        static FAST_CORES: LazyLock<Option<usize>> = LazyLock::new(fast_cores);
        FAST_CORES.filter(|&fast| fast > 0).unwrap_or(usize::MAX).min(self.count)
    }

    /// Moves the calling thread to these cores. On Linux, a new thread has those of whichever thread started it.
    pub fn bind_this_thread(&self) {
        #[cfg(any(target_os = "linux", target_os = "android"))]
        if let Some(affinity) = &self.affinity {
            // If the cores have been taken from the process since, the thread stays where it is.
            let _ = rustix::thread::sched_setaffinity(None, affinity);
        }
    }
}

#[cfg(not(any(target_vendor = "apple", windows)))]
fn fast_cores() -> Option<usize> {
    fast_cores_in_sysfs(Path::new("/sys/devices/system/cpu"))
}

/// Counts the online cores that have more than half the capacity of the best.
#[cfg_attr(any(target_vendor = "apple", windows), allow(dead_code))]
fn fast_cores_in_sysfs(folder: &Path) -> Option<usize> {
    let number = |core: &Path, name| std::fs::read_to_string(core.join(name)).ok()?.trim().parse::<u32>().ok();
    let online =
        folder.read_dir().ok()?.flatten().map(|core| core.path()).filter(|core| number(core, "online") != Some(0));
    let capacities: Vec<_> = online.filter_map(|core| number(&core, "cpu_capacity")).collect();
    let greatest = *capacities.iter().max()?;
    Some(capacities.iter().filter(|&&capacity| capacity > greatest / 2).count())
}

#[cfg(target_vendor = "apple")]
fn fast_cores() -> Option<usize> {
    let (name, mut count, mut size) = (c"hw.perflevel0.logicalcpu", 0u32, size_of::<u32>());
    // SAFETY: `count` has room for `size` bytes, and no new value is given.
    let status =
        unsafe { libc::sysctlbyname(name.as_ptr(), (&raw mut count).cast(), &mut size, std::ptr::null_mut(), 0) };
    (status == 0).then_some(count as usize)
}

/// Counts the cores that are not of the most frugal class, if there are several classes.
#[cfg(windows)]
fn fast_cores() -> Option<usize> {
    use std::ptr::null_mut;

    use windows_sys::Win32::System::SystemInformation::{GetSystemCpuSetInformation, SYSTEM_CPU_SET_INFORMATION};

    const MOST_CORES: usize = 2048;
    let mut cores = vec![SYSTEM_CPU_SET_INFORMATION::default(); MOST_CORES];
    let (room, mut written) = (size_of_val(&*cores) as u32, 0);
    // SAFETY: `cores` has `room` bytes. A null process asks about the whole system.
    let succeeded = unsafe { GetSystemCpuSetInformation(cores.as_mut_ptr(), room, &mut written, null_mut(), 0) } != 0;
    let size = size_of::<SYSTEM_CPU_SET_INFORMATION>();
    if !succeeded || cores[0].Size as usize != size {
        return None;
    }
    let cores = cores.get(..written as usize / size)?;
    // SAFETY: the union has only this member.
    let classes: Vec<_> = cores.iter().map(|core| unsafe { core.Anonymous.CpuSet.EfficiencyClass }).collect();
    let least = *classes.iter().min()?;
    Some(classes.iter().filter(|&&class| class > least).count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fast_cores_are_found_beyond_an_offline_one() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(fast_cores_in_sysfs(folder.path()), None);
        let cores = [(1, Some(400)), (0, None), (1, Some(400)), (1, Some(870)), (0, Some(1024)), (1, Some(1024))];
        for (index, (online, capacity)) in cores.into_iter().enumerate() {
            let core = folder.path().join(format!("cpu{index}"));
            std::fs::create_dir(&core).unwrap();
            std::fs::write(core.join("online"), format!("{online}\n")).unwrap();
            capacity.inspect(|capacity| std::fs::write(core.join("cpu_capacity"), format!("{capacity}\n")).unwrap());
        }
        assert_eq!(fast_cores_in_sysfs(folder.path()), Some(2));
    }
}
