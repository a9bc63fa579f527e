//! The one description of the processor, from which all tuning follows.

#[cfg(any(test, not(any(target_arch = "x86_64", target_vendor = "apple"))))]
mod cpuinfo;
mod fast_cores;

use std::sync::{LazyLock, OnceLock};

/// Where Linux describes each core.
#[cfg_attr(any(target_vendor = "apple", windows), allow(dead_code))]
const SYSFS: &str = "/sys/devices/system/cpu";

/// The kinds of core that get other kernels than their instruction set alone would.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CoreKind {
    /// Any of Intel's.
    Intel,
    /// AMD's family 19h: Zen 3 and Zen 4.
    Zen3Or4,
    /// Arm's small cores, which issue in order.
    InOrder,
    /// All others.
    Other,
}

/// What the engine and the kernel crates know of the cores that do the work: the fast ones, if there are several kinds.
#[derive(Debug)]
pub struct Processor {
    /// Their kind.
    pub kind: CoreKind,
    /// The bytes of second-level cache that one of them can count on.
    pub l2_cache: usize,
    /// Whether they have Arm's Scalable Matrix Extension. Rust's own detection of that is not stable yet.
    pub has_sme: bool,
    /// Counted when first asked for, since that reads two files for each core.
    fast_cores: OnceLock<Option<usize>>,
}

impl Processor {
    /// The processor of this machine, which is examined once.
    pub fn get() -> &'static Self {
        static PROCESSOR: LazyLock<Processor> = LazyLock::new(detect);
        &PROCESSOR
    }

    fn new(kind: CoreKind, l2_cache: Option<usize>) -> Self {
        const USUAL_CACHE: usize = 512 << 10;
        let l2_cache = l2_cache.filter(|&bytes| bytes > 0).unwrap_or(USUAL_CACHE);
        Self { kind, l2_cache, has_sme: detect_sme(), fast_cores: OnceLock::new() }
    }

    /// The number of fast cores, if the system tells them from slow ones.
    pub(crate) fn fast_cores(&self) -> Option<usize> {
        self.fast_cores.get_or_init(fast_cores::count).filter(|&count| count > 0)
    }
}

#[cfg(target_arch = "x86_64")]
fn detect() -> Processor {
    use std::arch::x86_64::__cpuid;

    let kind = match &__cpuid(0).ebx.to_le_bytes() {
        b"Genu" => CoreKind::Intel,
        b"Auth" if __cpuid(1).eax & 0x0ff0_0f00 == 0x00a0_0f00 => CoreKind::Zen3Or4,
        _ => CoreKind::Other,
    };
    let cache_kib = __cpuid(0x8000_0006).ecx >> 16;
    Processor::new(kind, Some(cache_kib as usize * 1024))
}

#[cfg(all(target_vendor = "apple", not(target_arch = "x86_64")))]
fn detect() -> Processor {
    let sharers = sysctl(c"hw.perflevel0.cpusperl2").unwrap_or(1).max(1);
    Processor::new(CoreKind::Other, sysctl(c"hw.perflevel0.l2cachesize").map(|bytes| bytes / sharers))
}

#[cfg(not(any(target_arch = "x86_64", target_vendor = "apple")))]
fn detect() -> Processor {
    let text = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpuinfo::describe(&text, std::path::Path::new(SYSFS))
}

#[cfg(all(target_arch = "aarch64", any(target_os = "linux", target_os = "android")))]
fn detect_sme() -> bool {
    const HWCAP2_SME: libc::c_ulong = 1 << 23;
    // SAFETY: it takes any number, and gives 0 for one that it does not know.
    unsafe { libc::getauxval(libc::AT_HWCAP2) & HWCAP2_SME != 0 }
}

#[cfg(all(target_arch = "aarch64", target_vendor = "apple"))]
fn detect_sme() -> bool {
    sysctl(c"hw.optional.arm.FEAT_SME") == Some(1)
}

#[cfg(not(all(target_arch = "aarch64", any(target_os = "linux", target_os = "android", target_vendor = "apple"))))]
fn detect_sme() -> bool {
    false
}

/// A number of 32 or 64 bits that the system knows by name.
#[cfg(target_vendor = "apple")]
fn sysctl(name: &std::ffi::CStr) -> Option<usize> {
    let (mut bytes, mut size) = ([0u8; 8], 8);
    // SAFETY: `bytes` has room for `size` bytes, and no new value is given.
    let status =
        unsafe { libc::sysctlbyname(name.as_ptr(), bytes.as_mut_ptr().cast(), &mut size, std::ptr::null_mut(), 0) };
    (status == 0).then_some(u64::from_le_bytes(bytes) as usize)
}
