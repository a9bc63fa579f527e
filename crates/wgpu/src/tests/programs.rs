//! What a partition becomes: which layers share a kernel, a pipeline or a buffer.

use std::collections::HashSet;
use std::sync::Arc;

use ulna_conformance::{Suite, Tolerance};
use ulna_core::layers::*;
use ulna_core::semantics::tolerance::F16_ARITHMETIC;
use ulna_core::{Backend, BackendOptions, DataType, Encoding, Graph, Tensor, TensorInfo, ValueId};

use super::{floats, gpu, has, run};
use crate::lower::lower;
use crate::lowered::Storage;
use crate::{AdapterKind, Wgpu};

fn pointwise(graph: &mut Graph, input: ValueId) -> ValueId {
    let filter = graph.constant(Tensor::from_values([8, 1, 1, 8], &[0.125f32; 64]).unwrap());
    graph.add(Convolution2d::new(), &[input, filter]).unwrap()
}

/// Residual blocks with a SiLU each, whose results stay one.
fn blocks(count: usize) -> Graph {
    let mut graph = Graph::new();
    let mut x = graph.input("x", floats(&[1, 4, 4, 8]));
    for _ in 0..count {
        let convolved = pointwise(&mut graph, x);
        let gate = graph.add(Activation::new(ActivationFunction::Sigmoid), &[convolved]).unwrap();
        let gated = graph.add(ElementwiseBinary::new(BinaryOperation::Mul), &[convolved, gate]).unwrap();
        x = graph.add(ElementwiseBinary::new(BinaryOperation::Maximum), &[gated, x]).unwrap();
    }
    graph.output("y", x).unwrap();
    graph
}

#[test]
fn equal_blocks_are_one_kernel_each_and_share_a_shader_and_two_buffers() {
    let Some(gpu) = gpu(AdapterKind::Integrated, wgpu::Limits::default()) else { return };
    let lowered = lower(&gpu, &blocks(10), &BackendOptions::default()).unwrap();
    assert_eq!(lowered.dispatches.len(), 10);
    assert_eq!(
        lowered.dispatches[0].step.layers,
        ["Convolution2d", "Activation", "ElementwiseBinary", "ElementwiseBinary"]
    );
    assert_eq!(lowered.dispatches.iter().map(|dispatch| &dispatch.source).collect::<HashSet<_>>().len(), 1);
    assert_eq!(lowered.pool().sizes, [512, 4, 512], "the second is the fault");
}

#[test]
fn weights_stay_on_the_device_for_another_shape_until_no_program_has_them() {
    let Some(gpu) = gpu(AdapterKind::Integrated, wgpu::Limits::default()) else { return };
    let (filter, options) =
        (Tensor::from_values([8, 1, 1, 8], &[0.125f32; 64]).unwrap().into_shared(), BackendOptions::default());
    let weights_for = |height| {
        let mut graph = Graph::new();
        let operands = [graph.input("x", floats(&[1, height, 4, 8])), graph.constant(filter.clone())];
        let y = graph.add(Convolution2d::new(), &operands).unwrap();
        graph.output("y", y).unwrap();
        let mut storages = lower(&gpu, &graph, &options).unwrap().storages.into_iter();
        storages
            .find_map(|storage| if let Storage::Constant(weights) = storage { Some(weights) } else { None })
            .unwrap()
    };
    let first = weights_for(4);
    assert!(Arc::ptr_eq(&first, &weights_for(5)));
    assert_eq!((first.buffer.size(), Arc::strong_count(&first)), (256, 1));
}

#[test]
fn layers_that_differ_only_in_their_quantization_parameters_share_a_shader() {
    let Some(gpu) = gpu(AdapterKind::Integrated, wgpu::Limits::default()) else { return };
    let mut graph = Graph::new();
    let x = graph.input("x", TensorInfo::new([16], Encoding::quantized(DataType::I8, 0.1, 3)).unwrap());
    for (scale, zero_point) in [(0.2, -5), (0.3, 9)] {
        let y = graph.add_as(Quantize::new(), &[x], Encoding::quantized(DataType::I8, scale, zero_point)).unwrap();
        graph.output("", y).unwrap();
    }
    let [first, second] = &lower(&gpu, &graph, &BackendOptions::default()).unwrap().dispatches[..] else { panic!() };
    assert!(first.source == second.source && first.numbers[2..] != second.numbers[2..]);
}

#[test]
fn whole_slices_are_views() {
    let Some(gpu) = gpu(AdapterKind::Integrated, wgpu::Limits::default()) else { return };
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[2, 10]));
    let pieces = graph.add_node("", Splitter::along(&[2, 10], 1, &[4, 6]), &[x], &[]).unwrap();
    let reshaped = graph.add(Reshape::new(vec![1, 2, 6]), &[pieces[1]]).unwrap();
    graph.output("y", reshaped).unwrap();
    assert!(lower(&gpu, &graph, &BackendOptions::default()).unwrap().dispatches.is_empty());
    let input = Tensor::from_values([2, 10], &std::array::from_fn::<_, 20, _>(|at| at as f32)).unwrap();
    let output = run(&Wgpu::on(Ok(gpu)), &graph, &[input]).unwrap();
    assert_eq!(output[0].to_f32(), [4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 14.0, 15.0, 16.0, 17.0, 18.0, 19.0]);
}

#[test]
fn a_long_partition_runs_and_profiles_in_several_submissions() {
    let Some(gpu) = gpu(AdapterKind::Integrated, wgpu::Limits::default()) else { return };
    let has_clock = has(&gpu, wgpu::Features::TIMESTAMP_QUERY);
    let program = Wgpu::on(Ok(gpu)).compile(&blocks(300), &BackendOptions::default()).unwrap();
    let mut executor = program.executor().unwrap();
    let inputs = [Tensor::from_values([1, 4, 4, 8], &[1f32; 128]).unwrap()];
    let mut outputs = [(); 2].map(|()| [Tensor::zeros(floats(&[1, 4, 4, 8])).unwrap()]);
    executor.run(inputs[..].into(), &mut outputs[0]).unwrap();
    let steps = executor.profile(inputs[..].into(), &mut outputs[1]).unwrap();
    assert_eq!(outputs, [inputs.clone(), inputs]);
    assert_eq!(steps.len(), if has_clock { 300 } else { 0 });
    assert!(steps.iter().all(|step| step.multiply_adds == 1024 && step.kernel.starts_with("GEMM f32")));
    assert_eq!(steps.iter().any(|step| !step.time.is_zero()), has_clock);
}

#[test]
fn f16_is_used_only_if_allowed_and_stays_near() {
    let Some(gpu) = gpu(AdapterKind::Integrated, wgpu::Limits::default()) else { return };
    let mut options = BackendOptions::default();
    options.allow_f16 = true;
    let precision = if has(&gpu, wgpu::Features::SHADER_F16) { "f16" } else { "f32" };
    assert!(lower(&gpu, &blocks(1), &options).unwrap().dispatches[0].step.kernel.contains(precision));

    let (backend, mut tolerance) = (Wgpu::on(Ok(gpu)), Tolerance::LAYER);
    tolerance.float = F16_ARITHMETIC as f32;
    let taken = |graph: &Graph| graph.nodes().all(|node| backend.supports(node).is_ok());
    for case in
        Suite::new().only("F32 #00").cases().filter(|case| case.kind.starts_with("graph:") && taken(&case.graph))
    {
        let mut outputs = case.reference().unwrap();
        outputs.iter_mut().for_each(|output| output.bytes_mut().fill(0));
        let mut executor = backend.compile(&case.graph, &options).unwrap().executor().unwrap();
        executor.run(case.inputs[..].into(), &mut outputs).unwrap();
        assert_eq!(tolerance.check(&outputs, &case.reference().unwrap()), Ok(()), "{case}");
    }
}

#[test]
fn sessions_on_several_threads_share_a_device() {
    let Some(gpu) = gpu(AdapterKind::Integrated, wgpu::Limits::default()) else { return };
    let program = Wgpu::on(Ok(gpu)).compile(&blocks(3), &BackendOptions::default()).unwrap();
    std::thread::scope(|scope| {
        for value in [1f32, 2.0, 3.0, 4.0] {
            let mut executor = program.clone().executor().unwrap();
            scope.spawn(move || {
                let inputs = [Tensor::from_values([1, 4, 4, 8], &[value; 128]).unwrap()];
                for _ in 0..50 {
                    let mut outputs = [Tensor::zeros(floats(&[1, 4, 4, 8])).unwrap()];
                    executor.run(inputs[..].into(), &mut outputs).unwrap();
                    assert_eq!(outputs, inputs);
                }
            });
        }
    });
}

#[test]
fn more_workgroups_than_one_axis_takes_are_wrapped() {
    let limits = wgpu::Limits { max_compute_workgroups_per_dimension: 8, ..wgpu::Limits::default() };
    let Some(gpu) = gpu(AdapterKind::Integrated, limits) else { return };
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[1, 1, 1100, 8]));
    let means = pointwise(&mut graph, x);
    let y = graph.add(ReverseV2::new(vec![2]), &[means]).unwrap();
    graph.output("y", y).unwrap();
    let lowered = lower(&gpu, &graph, &BackendOptions::default()).unwrap();
    assert_eq!(lowered.dispatches.iter().map(|dispatch| dispatch.groups).collect::<Vec<_>>(), [[8, 5], [8, 5]]);
    let rising: Vec<_> = (0..8800).map(|at| (at / 8) as f32).collect();
    let output = run(&Wgpu::on(Ok(gpu)), &graph, &[Tensor::from_values([1, 1, 1100, 8], &rising).unwrap()]).unwrap();
    assert!(output[0].to_f32().into_iter().rev().eq(rising));
}
