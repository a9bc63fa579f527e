//! How many cores are fast, on a processor that has slow ones too.

use std::path::Path;

#[cfg(not(any(target_vendor = "apple", windows)))]
pub fn count() -> Option<usize> {
    count_in_sysfs(Path::new(super::SYSFS))
}

/// Counts the online cores that have more than half the capacity of the best.
#[cfg_attr(any(target_vendor = "apple", windows), allow(dead_code))]
fn count_in_sysfs(folder: &Path) -> Option<usize> {
    let number = |core: &Path, name| std::fs::read_to_string(core.join(name)).ok()?.trim().parse::<u32>().ok();
    let online =
        folder.read_dir().ok()?.flatten().map(|core| core.path()).filter(|core| number(core, "online") != Some(0));
    let capacities: Vec<_> = online.filter_map(|core| number(&core, "cpu_capacity")).collect();
    let greatest = *capacities.iter().max()?;
    Some(capacities.iter().filter(|&&capacity| capacity > greatest / 2).count())
}

#[cfg(target_vendor = "apple")]
pub fn count() -> Option<usize> {
    super::sysctl(c"hw.perflevel0.logicalcpu")
}

/// Counts the cores that are not of the most frugal class, if there are several classes.
#[cfg(windows)]
pub fn count() -> Option<usize> {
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
        assert_eq!(count_in_sysfs(folder.path()), None);
        let cores = [(1, Some(400)), (0, None), (1, Some(400)), (1, Some(870)), (0, Some(1024)), (1, Some(1024))];
        for (index, (online, capacity)) in cores.into_iter().enumerate() {
            let core = folder.path().join(format!("cpu{index}"));
            std::fs::create_dir(&core).unwrap();
            std::fs::write(core.join("online"), format!("{online}\n")).unwrap();
            capacity.inspect(|capacity| std::fs::write(core.join("cpu_capacity"), format!("{capacity}\n")).unwrap());
        }
        assert_eq!(count_in_sysfs(folder.path()), Some(2));
    }
}
