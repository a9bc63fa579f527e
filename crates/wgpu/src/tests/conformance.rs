use ulna_conformance::Suite;

use super::gpu;
use crate::{AdapterKind, Wgpu};

#[test]
fn agrees_with_the_reference_at_the_default_limits() {
    let Some(gpu) = gpu(AdapterKind::Software, wgpu::Limits::default()) else { return };
    let report = Suite::new().only(std::env::var("ONLY").unwrap_or_default()).run(&Wgpu::on(Ok(gpu)));
    println!("{report}");
    report.assert_passed();
}
