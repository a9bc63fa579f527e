//! Medians and percentiles of times.

use std::time::Duration;

/// The times of one or more runs, in rising order.
pub struct Times(Vec<Duration>);

impl Times {
    pub fn new(mut times: Vec<Duration>) -> Self {
        times.sort_unstable();
        Self(times)
    }

    pub fn median_ms(&self) -> f64 {
        milliseconds((self.0[(self.0.len() - 1) / 2] + self.0[self.0.len() / 2]) / 2)
    }

    /// The least time that this share of the runs kept to.
    pub fn percentile_ms(&self, percent: usize) -> f64 {
        milliseconds(self.0[(self.0.len() * percent).div_ceil(100).saturating_sub(1)])
    }
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_time_of_a_run() {
        let times = Times::new((1..=50).rev().map(Duration::from_secs).collect());
        assert_eq!([0, 90, 99, 100].map(|percent| times.percentile_ms(percent)), [1e3, 45e3, 50e3, 50e3]);
        assert_eq!(times.median_ms(), 25.5e3);
    }
}
