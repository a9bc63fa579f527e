use std::sync::LazyLock;

/// The number of cores that this process may use, without the slow ones of a processor that has both kinds.
pub static FAST_CORES: LazyLock<usize> = LazyLock::new(|| {
    let available = std::thread::available_parallelism().map_or(1, usize::from);
    let capacity = |core| std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{core}/cpu_capacity")).ok();
    let capacities: Vec<u32> = (0..).map_while(|core: usize| capacity(core)?.trim().parse().ok()).collect();
    let greatest = capacities.iter().copied().max().unwrap_or(0);
    match capacities.iter().filter(|&&capacity| 2 * capacity > greatest).count() {
        0 => available,
        fast => fast.min(available),
    }
});
