//! What a model's partitions and signatures share: packed weights, and in a session the arena and the workers.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ulna::layers::*;
use ulna::{
    Buffer, DataType, Encoding, Graph, Layer, Limit, Limits, Loader, Network, Storage, Tensor, TensorInfo, ValueId,
};
use ulna_conformance::Tolerance;
use ulna_core::semantics::tolerance::DYNAMIC_RANGE;

fn has_fast_backend() -> bool {
    let fast = ulna::default_backends() != ["cpu-ref"];
    if !fast {
        std::io::Write::write_all(&mut std::io::stderr(), b"skipped: this processor has no fast backend\n").unwrap();
    }
    fast
}

fn noise(shape: &[usize], encoding: &Encoding, seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    let values: Vec<_> = (0..shape.iter().product()).map(|_: usize| random.f32() - 0.5).collect();
    Tensor::from_f32(TensorInfo::new(shape, encoding.clone()).unwrap(), &values).unwrap()
}

/// The lowest limit on memory under which a network compiles, to within a tenth.
fn memory_needed(network: &Network) -> u64 {
    let mut bounds: Range<u64> = 1..1 << 32;
    while bounds.end - bounds.start > bounds.end / 10 {
        let mut limits = Limits::default();
        limits.memory_bytes = (bounds.start * bounds.end).isqrt().max(bounds.start + 1);
        match Loader::new().threads(1).limits(limits).compile(network.clone()) {
            Ok(_) => bounds.end = limits.memory_bytes,
            Err(error) => {
                assert_eq!(error.limit(), Some(Limit::MemoryBytes), "{error}");
                bounds.start = limits.memory_bytes;
            }
        }
    }
    bounds.end
}

/// Each signature's answers must be those of the reference.
fn assert_answers(network: &Network, tolerance: Tolerance) {
    let [mut fast, mut reference] = [Loader::new(), Loader::new().backends(["cpu-ref"])]
        .map(|loader| loader.compile(network.clone()).unwrap().session().unwrap());
    for (seed, signature) in
        (0..2 * network.signatures().len()).map(|run| (run as u64, run % network.signatures().len()))
    {
        for session in [&mut fast, &mut reference] {
            session.select(signature).unwrap();
            let info = session.signature().inputs[0].info.clone();
            session.set_input(0, noise(&info.shape(), info.encoding(), seed)).unwrap();
            session.run().unwrap();
        }
        tolerance.check(fast.outputs(), &reference.outputs().cloned().collect::<Vec<_>>()).unwrap();
    }
}

fn network(graphs: impl IntoIterator<Item = Graph>) -> Network {
    let mut graphs = graphs.into_iter();
    let mut network = Network::from(graphs.next().unwrap());
    graphs.enumerate().for_each(|(number, graph)| network.add_signature(number.to_string(), graph).unwrap());
    network
}

fn one_layer(layer: &Layer, input: TensorInfo, constants: Vec<Tensor>, result: Encoding) -> Graph {
    let mut graph = Graph::new();
    let mut operands = vec![graph.input("x", input)];
    operands.extend(constants.into_iter().map(|tensor| graph.constant(tensor)));
    let y = graph.add_as(layer.clone(), &operands, result).unwrap();
    graph.output("y", y).unwrap();
    graph
}

/// The inputs differ in size, and each signature has a copy of the weights of its own, as passes leave them.
#[test]
fn four_signatures_with_the_same_weights_pack_them_once() {
    if !has_fast_backend() {
        return;
    }
    let (float, bytes) = (Encoding::from(DataType::F32), Encoding::quantized(DataType::I8, 1.0 / 256.0, 0));
    let unsigned = Encoding::quantized(DataType::U8, 1.0 / 256.0, 121);
    let (dense, padded) = (Layer::from(FullyConnected::new()), Convolution2d::new().padding([[1; 2]; 2]));
    let cases: [(_, Layer, _, _, &[usize], &[usize]); 7] = [
        ("GEMM f32", dense.clone(), &float, &float, &[1, 512], &[256, 512]),
        ("GEMM i8", dense.clone(), &bytes, &bytes, &[1, 512], &[1024, 512]),
        ("GEMM i8", dense.clone(), &unsigned, &unsigned, &[1, 512], &[1024, 512]),
        ("dynamic-range", dense, &float, &bytes, &[1, 512], &[1024, 512]),
        ("Winograd", padded.into(), &float, &float, &[1, 16, 16, 320], &[320, 3, 3, 320]),
        (
            "depthwise",
            DepthwiseConvolution2d::new().padding([[15; 2]; 2]).into(),
            &float,
            &float,
            &[1, 1, 1, 256],
            &[1, 31, 31, 256],
        ),
        ("col2im", TransposeConvolution2d::new().into(), &float, &float, &[1, 1, 1, 256], &[128, 2, 2, 256]),
    ];
    for (kernel, layer, activations, encoding, input, filter) in cases {
        let signature = |(batch, seed): (usize, u64)| {
            let input = TensorInfo::new([&[batch], &input[1..]].concat(), activations.clone()).unwrap();
            let result =
                if *activations == float { float.clone() } else { Encoding::quantized(input.data_type(), 0.05, 9) };
            one_layer(&layer, input, vec![noise(filter, encoding, seed)], result)
        };
        let one = network([signature((1, 0))]);
        let steps = Loader::new().compile(one.clone()).unwrap().session().unwrap().profile().unwrap();
        assert!(steps.iter().any(|step| step.kernel.contains(kernel)), "{steps:#?}");
        let same = network([(1, 0), (2, 0), (1, 0), (1, 0)].map(signature));
        let different = network([(1, 0), (2, 1), (1, 2), (1, 3)].map(signature));
        let [one, same_bytes, different_bytes] = [&one, &same, &different].map(memory_needed);
        assert!(
            same_bytes < one * 3 / 2 && different_bytes > one * 5 / 2,
            "{kernel}: {one}, {same_bytes}, {different_bytes}"
        );
        let mut tolerance = Tolerance::LAYER;
        tolerance.float = if kernel == "dynamic-range" { DYNAMIC_RANGE as f32 } else { tolerance.float };
        assert_answers(&same, tolerance);
        assert_answers(&different, tolerance);
    }
}

#[test]
fn layers_that_share_weights_keep_their_own_biases_and_scales() {
    let cases: [(Layer, [usize; 4]); 2] =
        [(Convolution2d::new().into(), [24, 2, 2, 24]), (DepthwiseConvolution2d::new().into(), [1, 2, 2, 24])];
    for ((layer, filter), zero_point) in cases.iter().flat_map(|case| [(case, 0), (case, 5)]) {
        let weights = noise(filter, &Encoding::quantized(DataType::I8, 0.004, zero_point), 1).into_shared();
        let signature = |(input_scale, input_zero_point, bias, output_scale)| {
            let input = Encoding::quantized(DataType::I8, input_scale, input_zero_point);
            let constants = vec![weights.clone(), Tensor::from_values([24], &[bias; 24]).unwrap()];
            let result = Encoding::quantized(DataType::I8, output_scale, 0);
            one_layer(layer, TensorInfo::new([1, 5, 5, 24], input).unwrap(), constants, result)
        };
        let variants = [
            (0.004, 0, 0, 0.02),
            (0.008, 0, 0, 0.02),
            (0.004, 50, 0, 0.02),
            (0.004, 0, 9000, 0.02),
            (0.004, 0, 0, 0.01),
        ];
        assert_answers(&network(variants.map(signature)), Tolerance::LAYER);
    }
}

/// Rounds of two dense layers with the same weights, and layers that only `cpu-ref` takes.
fn rounds(count: usize) -> Graph {
    let float = Encoding::from(DataType::F32);
    let mut graph = Graph::new();
    let input = graph.input("x", TensorInfo::new([256, 64], DataType::F32).unwrap());
    let weights = graph.constant(noise(&[64, 64], &float, 1));
    let round = |graph: &mut Graph, x: ValueId| -> Result<_, ulna::CoreError> {
        let a = graph.add(FullyConnected::new(), &[x, weights])?;
        let b = graph.add(FullyConnected::new(), &[a, weights])?;
        let sum = graph.add(ElementwiseBinary::new(BinaryOperation::Maximum), &[a, b])?;
        let unit = graph.add(L2Normalization::new(), &[sum])?;
        let bytes = graph.add_as(Bitcast::new(), &[unit], DataType::U8)?;
        graph.add_as(Bitcast::new(), &[bytes], DataType::F32)
    };
    let y = (0..count).fold(input, |x, _| round(&mut graph, x).unwrap());
    graph.output("y", y).unwrap();
    graph
}

#[test]
fn partitions_share_weights_the_arena_and_the_tensors_between_them() {
    if !has_fast_backend() {
        return;
    }
    let (few, many) = (Network::from(rounds(2)), Network::from(rounds(40)));
    assert_eq!(Loader::new().compile(many.clone()).unwrap().signatures()[0].partitions.len(), 80);
    let (few_bytes, many_bytes) = (memory_needed(&few), memory_needed(&many));
    assert!(many_bytes < few_bytes * 5 / 4, "{few_bytes}, {many_bytes}");
    assert_answers(&rounds(4).into(), Tolerance::LAYER);
}

#[test]
fn a_session_asks_its_pool_for_one_set_of_helpers() {
    if !has_fast_backend() {
        return;
    }
    let asked = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&asked);
    // A helper that never starts is never asked for again.
    let pool = move |_: Box<dyn FnOnce() + Send>| _ = counter.fetch_add(1, Relaxed);
    let model = Loader::new().threads(3).pool(pool).compile(network([rounds(5), rounds(2)])).unwrap();
    let mut session = model.session().unwrap();
    for signature in [0, 1] {
        session.select(signature).unwrap();
        session.run().unwrap();
    }
    assert_eq!(asked.load(Relaxed), 2);
}

#[test]
fn a_storage_that_changes_its_answer_cannot_misalign_a_tensor() {
    struct Shifting(Vec<f32>, AtomicUsize);

    impl Storage for Shifting {
        fn bytes(&self) -> &[u8] {
            let shift = self.1.fetch_add(1, Relaxed).min(1);
            &bytemuck::cast_slice(&self.0)[shift..][..64 * 4]
        }
    }

    let info = TensorInfo::new([1, 64], DataType::F32).unwrap();
    let input = Tensor::from_buffer(info.clone(), Buffer::new(Shifting(vec![1.0; 65], AtomicUsize::new(0)))).unwrap();
    let weights = Tensor::from_values([16, 64], &[0.5f32; 16 * 64]).unwrap();
    let graph = one_layer(&FullyConnected::new().into(), info, vec![weights], DataType::F32.into());
    let mut session = Loader::new().compile(graph).unwrap().session().unwrap();
    session.set_input(0, input).unwrap();
    session.run().unwrap();
    assert_eq!(session.output(0).unwrap().to_f32(), [32.0; 16]);
}

#[test]
fn an_executor_refuses_bytes_in_the_place_of_floats() {
    if !has_fast_backend() {
        return;
    }
    let info = TensorInfo::new([4], DataType::F32).unwrap();
    let graph = one_layer(&Activation::relu().into(), info.clone(), Vec::new(), DataType::F32.into());
    let backend = ulna::registry().get(ulna::default_backends()[0]).unwrap().clone();
    let mut executor = backend.compile(&graph, &Default::default()).unwrap().executor().unwrap();
    let bytes = Tensor::from_values([16], &[0u8; 16]).unwrap();
    let error = executor.run([bytes][..].into(), &mut [Tensor::zeros(info).unwrap()]).unwrap_err();
    assert_eq!(error.to_string(), "the tensors are not those that the partition was compiled for");
}
