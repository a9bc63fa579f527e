//! Whatever goes wrong is an error value, or is ignored where it does no harm.

use ulna_core::layers::{Activation, FullyConnected, Gather};
use ulna_core::{Backend, BackendError, BackendOptions, Budget, DataType, Graph, Limits, Tensor, TensorInfo};

use super::{floats, gpu, has, run};
use crate::{AdapterKind, Wgpu};

fn relu(size: usize) -> (Graph, [Tensor; 1]) {
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[size]));
    let y = graph.add(Activation::relu(), &[x]).unwrap();
    graph.output("y", y).unwrap();
    (graph, [Tensor::from_values([size], &vec![2f32; size]).unwrap()])
}

#[test]
fn an_unknown_adapter_is_unavailable() {
    let reason = Wgpu::new().adapter("no such GPU").availability().unwrap_err();
    let Some(best) = crate::adapters().into_iter().next() else {
        return assert_eq!(reason, "there is no Vulkan, Metal or DirectX 12 adapter");
    };
    assert!(reason.starts_with("no adapter matches \"no such GPU\"") && reason.contains(&best.name), "{reason}");
    for wanted in ["0".into(), best.name.to_uppercase()] {
        assert_eq!(Wgpu::new().adapter(wanted).availability(), Ok(best.to_string()));
    }
}

#[test]
fn what_is_too_large_to_bind_is_declined_with_the_limit() {
    let limits = wgpu::Limits { max_storage_buffer_binding_size: 1024, ..wgpu::Limits::default() };
    let Some(gpu) = gpu(AdapterKind::Integrated, limits) else { return };
    let backend = Wgpu::on(Ok(gpu));
    let (graph, inputs) = relu(256);
    assert_eq!(backend.supports(graph.node(0)), Ok(()));
    assert_eq!(run(&backend, &graph, &inputs).unwrap(), inputs);
    let reason = backend.supports(relu(257).0.node(0)).unwrap_err();
    assert_eq!(reason, "float32[257] would take 1040 bytes on the device, whose limit for a binding is 1024");

    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[32]));
    let weights = graph.constant(Tensor::zeros(floats(&[32, 32])).unwrap());
    graph.add(FullyConnected::new(), &[x, weights]).unwrap();
    assert!(backend.supports(graph.node(0)).unwrap_err().starts_with("its weights would take 4096 bytes"));
}

#[test]
fn weights_past_the_memory_limit_refuse_the_model() {
    let Some(gpu) = gpu(AdapterKind::Integrated, wgpu::Limits::default()) else { return };
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[32]));
    let weights = graph.constant(Tensor::zeros(floats(&[32, 32])).unwrap());
    graph.add(FullyConnected::new(), &[x, weights]).unwrap();
    let (mut limits, mut options) = (Limits::default(), BackendOptions::default());
    limits.memory_bytes = 4000;
    options.budget = Budget::new(&limits);
    let error = Wgpu::on(Ok(gpu)).compile(&graph, &options).err().unwrap();
    assert!(error.past_limit().is_some(), "{error}");
}

#[test]
fn an_index_out_of_range_fails_that_run_alone() {
    let Some(gpu) = gpu(AdapterKind::Integrated, wgpu::Limits::default()) else { return };
    let mut graph = Graph::new();
    let table = graph.constant(Tensor::from_values([3], &[5f32, 6.0, 7.0]).unwrap());
    let index = graph.input("index", TensorInfo::new([1], DataType::I64).unwrap());
    let found = graph.add_node("look-up", Gather::new(), &[table, index], &[]).unwrap()[0];
    graph.output("found", found).unwrap();
    let mut executor = Wgpu::on(Ok(gpu)).compile(&graph, &BackendOptions::default()).unwrap().executor().unwrap();
    let mut outputs = [Tensor::zeros(floats(&[1])).unwrap()];
    let mut look_up = |index: i64| {
        let inputs = [Tensor::from_values([1], &[index]).unwrap()];
        executor
            .run(inputs[..].into(), &mut outputs)
            .map(|()| outputs[0].to_f32()[0])
            .map_err(|error| error.to_string())
    };
    for index in [3, -1, 1 << 32, i64::MIN] {
        assert_eq!(look_up(index).unwrap_err(), "layer 0 \"look-up\" (Gather): an index is out of range for sizes [3]");
        assert_eq!(look_up(2), Ok(7.0));
    }
}

#[test]
fn a_lost_device_is_an_error_whoever_owns_it() {
    for is_the_applications in [false, true] {
        let Some(gpu) = gpu(AdapterKind::Integrated, wgpu::Limits::default()) else { return };
        let device = gpu.device.clone();
        let backend = if is_the_applications { Wgpu::with_wgpu31(gpu.device, gpu.queue) } else { Wgpu::on(Ok(gpu)) };
        let (graph, inputs) = relu(8);
        let mut executor = backend.compile(&graph, &BackendOptions::default()).unwrap().executor().unwrap();
        let mut outputs = [Tensor::zeros(floats(&[8])).unwrap()];
        executor.run(inputs[..].into(), &mut outputs).unwrap();
        assert_eq!(outputs, inputs);

        device.destroy();
        for error in
            [executor.run(inputs[..].into(), &mut outputs).unwrap_err(), run(&backend, &graph, &inputs).unwrap_err()]
        {
            assert!(error.to_string().starts_with("the GPU was lost"), "{error}");
        }
    }
}

#[test]
fn what_wgpu_refuses_is_an_error_and_not_a_panic() {
    let Some(gpu) = gpu(AdapterKind::Integrated, wgpu::Limits::default()) else { return };
    let error: BackendError = gpu.guarded(|| Ok(gpu.buffer(1 << 30, wgpu::BufferUsages::STORAGE))).unwrap_err();
    assert!(error.to_string().starts_with("the GPU refuses the work"), "{error}");
}

#[test]
fn a_damaged_cache_is_replaced_and_an_unwritable_one_is_done_without() {
    let Some(gpu) = gpu(AdapterKind::Integrated, wgpu::Limits::default()) else { return };
    let folder = tempfile::tempdir().unwrap();
    let has_cache = has(&gpu, wgpu::Features::PIPELINE_CACHE);
    let backend = Wgpu::on(Ok(gpu)).cache_folder(folder.path().join("new"));
    let (graph, inputs) = relu(8);
    assert_eq!(run(&backend, &graph, &inputs).unwrap(), inputs);
    let files: Vec<_> = std::fs::read_dir(folder.path().join("new")).into_iter().flatten().flatten().collect();
    assert_eq!(files.len(), usize::from(has_cache));
    for path in files.iter().map(|file| file.path()) {
        let whole = std::fs::read(&path).unwrap();
        let flipped = [&whole[..whole.len() - 1], &[!whole[whole.len() - 1]]].concat();
        for damaged in [&flipped[..], &whole[..whole.len() / 2], &[]] {
            std::fs::write(&path, damaged).unwrap();
            assert_eq!(run(&backend, &graph, &inputs).unwrap(), inputs);
            assert_ne!(std::fs::read(&path).unwrap(), damaged);
        }
        assert_eq!(run(&backend.clone().cache_folder(&path), &graph, &inputs).unwrap(), inputs);
    }
}
