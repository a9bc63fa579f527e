//! A software adapter takes a tenth of a second to compile each case, so each test takes its own share of the suite.

use ulna_conformance::{Report, Suite};

use super::gpu;
use crate::{AdapterKind, Wgpu};

/// The cases of every kind and precision that have a number.
fn numbered(number: usize, kind: AdapterKind, limits: wgpu::Limits) -> Option<Report> {
    let report = Suite::new().only(format!("#{number:02}")).run(&Wgpu::on(Ok(gpu(kind, limits)?)));
    report.assert_passed();
    Some(report)
}

#[test]
fn tuned_for_a_phone_at_the_default_limits() {
    let Some(report) = numbered(0, AdapterKind::Integrated, wgpu::Limits::default()) else { return };
    let kinds = "Activation ArgMinMax BatchMatMul BatchToSpaceNd Cast Concat Convolution2d DepthwiseConvolution2d \
                 ElementwiseBinary FullyConnected Gather L2Normalization Pad Pooling2d Reduce Resize Softmax \
                 StridedSlice Transpose TransposeConvolution2d graph:attention graph:bottleneck";
    let declined: Vec<_> = kinds.split(' ').filter(|kind| report.taken(kind) == 0).collect();
    assert!(declined.is_empty(), "{declined:?}");
}

#[test]
fn tuned_for_a_discrete_gpu_with_few_bindings_and_short_rows_of_workgroups() {
    let limits = wgpu::Limits {
        max_storage_buffers_per_shader_stage: 4,
        max_compute_workgroups_per_dimension: 200,
        ..wgpu::Limits::default()
    };
    numbered(1, AdapterKind::Discrete, limits);
}

#[test]
fn tuned_for_software_with_extreme_weights() {
    numbered(3, AdapterKind::Software, wgpu::Limits::default());
}

/// The suite's layers are too small to be given the larger tiles, unless any number of threads counts as enough.
#[test]
fn every_tile_and_strip() {
    for kind in [AdapterKind::Discrete, AdapterKind::Integrated, AdapterKind::Software] {
        let Some(mut gpu) = gpu(kind, wgpu::Limits::default()) else { return };
        let tiles = gpu.tuning.tiles;
        (gpu.tuning.busy, gpu.tuning.subgroup, gpu.tuning.workgroup) = (1, 4, 4);
        for first in 0..tiles.len() {
            let mut gpu = gpu.clone();
            gpu.tuning.tiles = &tiles[first..];
            let backend = Wgpu::on(Ok(gpu));
            for name in ["Convolution2d F32 #02", "Convolution2d U8 #02", "BatchMatMul F32 #02"] {
                Suite::new().seed(first as u64 + 8 * kind as u64).only(name).run(&backend).assert_passed();
            }
        }
    }
}
