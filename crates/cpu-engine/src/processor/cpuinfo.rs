//! The processor as Linux and Android describe it, in `/proc/cpuinfo` and in sysfs.

use std::path::Path;

use super::{CoreKind, Processor};

/// Arm's number among the implementers of cores.
const ARM: u32 = 0x41;

/// A kind of core in `/proc/cpuinfo`.
#[derive(Clone, Copy, Default)]
struct Core {
    /// The number of the first such core.
    number: u32,
    implementer: u32,
    part: u32,
}

impl Core {
    /// Whether it is a Cortex-A53, A35, A55, A510 or A520.
    fn is_in_order(&self) -> bool {
        matches!(self.part, 0xd03 | 0xd04 | 0xd05 | 0xd46 | 0xd80)
    }

    /// What chips with this core usually have, counted as [`cache_in_sysfs`] counts.
    fn usual_cache(&self) -> Option<usize> {
        let kib = match (self.implementer, self.part) {
            // The small cores, and Cortex-A75.
            (ARM, 0xd03 | 0xd04 | 0xd05 | 0xd46 | 0xd80 | 0xd0a) => 256,
            // Cortex-A72, A73, A76, A77, A78, A710, A715 and A720.
            (ARM, 0xd08 | 0xd09 | 0xd0b | 0xd0d | 0xd41 | 0xd47 | 0xd4d | 0xd81) => 512,
            // Neoverse N1, V1, N2 and V2, and Cortex-X1 to X4.
            (ARM, 0xd0c | 0xd40 | 0xd49 | 0xd4f | 0xd44 | 0xd48 | 0xd4e | 0xd82) => 1024,
            _ => return None,
        };
        Some(kib << 10)
    }
}

pub fn describe(cpuinfo: &str, sysfs: &Path) -> Processor {
    let mut cores = kinds_of_core(cpuinfo);
    let in_order = cores.iter().all(Core::is_in_order);
    // Where there are other cores too, those do the work.
    if !in_order {
        cores.retain(|core| !core.is_in_order());
    }
    let caches = cores.iter().filter_map(|core| cache_in_sysfs(sysfs, core.number).or(core.usual_cache()));
    Processor::new(if in_order { CoreKind::InOrder } else { CoreKind::Other }, caches.min())
}

/// There is always at least one, which may be unknown.
fn kinds_of_core(cpuinfo: &str) -> Vec<Core> {
    let (mut kinds, mut core) = (Vec::<Core>::new(), Core::default());
    for line in cpuinfo.lines() {
        let Some((key, value)) = line.split_once(':') else { continue };
        let (digits, radix) = value.trim().strip_prefix("0x").map_or((value.trim(), 10), |digits| (digits, 16));
        let Ok(value) = u32::from_str_radix(digits, radix) else { continue };
        match key.trim() {
            "processor" => core.number = value,
            "CPU implementer" => core.implementer = value,
            "CPU part" if kinds.iter().all(|known| known.part != value) => kinds.push(Core { part: value, ..core }),
            _ => {}
        }
    }
    if kinds.is_empty() {
        kinds.push(Core::default());
    }
    kinds
}

/// The size of a core's second-level cache. One that it shares counts half, as its neighbours may or may not be busy.
fn cache_in_sysfs(sysfs: &Path, core: u32) -> Option<usize> {
    for index in 0..4 {
        let folder = sysfs.join(format!("cpu{core}/cache/index{index}"));
        if read(&folder, "level")? == "2" {
            let kib: usize = read(&folder, "size")?.strip_suffix('K')?.parse().ok()?;
            let is_shared = read(&folder, "shared_cpu_list").is_some_and(|cores| cores.contains([',', '-']));
            return kib.checked_mul(if is_shared { 512 } else { 1024 });
        }
    }
    None
}

fn read(folder: &Path, name: &str) -> Option<String> {
    Some(std::fs::read_to_string(folder.join(name)).ok()?.trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpuinfo(parts: &[u32]) -> String {
        let entries = parts.iter().enumerate().map(|(number, part)| {
            format!("processor\t: {number}\nBogoMIPS\t: 48.00\nCPU implementer\t: 0x41\nCPU part\t: {part:#x}\n\n")
        });
        entries.collect()
    }

    #[test]
    fn the_part_number_tells_what_the_system_does_not() {
        let sysfs = tempfile::tempdir().unwrap();
        for (parts, kind, kib) in [
            (&[0xd03, 0xd03][..], CoreKind::InOrder, 256),
            (&[0xd05, 0xd05, 0xd44], CoreKind::Other, 1024),
            (&[0xd05, 0xd41, 0xd44], CoreKind::Other, 512),
            (&[0xfff], CoreKind::Other, 512),
            (&[], CoreKind::Other, 512),
        ] {
            let processor = describe(&cpuinfo(parts), sysfs.path());
            assert_eq!((processor.kind, processor.l2_cache >> 10), (kind, kib), "{parts:x?}");
        }
    }

    #[test]
    fn sysfs_gives_the_cache_of_the_fast_cores() {
        let sysfs = tempfile::tempdir().unwrap();
        for (sharers, kib) in [("1", 2048), ("1-2", 1024)] {
            for (index, (level, size)) in [("1", "64K"), ("1", "64K"), ("2", "2048K")].into_iter().enumerate() {
                let folder = sysfs.path().join(format!("cpu1/cache/index{index}"));
                std::fs::create_dir_all(&folder).unwrap();
                for (name, text) in [("level", level), ("size", size), ("shared_cpu_list", sharers)] {
                    std::fs::write(folder.join(name), format!("{text}\n")).unwrap();
                }
            }
            assert_eq!(describe(&cpuinfo(&[0xd05, 0xd0b, 0xd0b]), sysfs.path()).l2_cache >> 10, kib);
        }
    }
}
