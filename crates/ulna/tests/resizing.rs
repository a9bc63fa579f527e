//! What changing shapes cost in memory, on the default backends.

mod onnx_writer;

use std::sync::Arc;

use anyhow::Result;
use ulna::layers::*;
use ulna::{Borrow, DataType, Graph, Limits, Loader, Model, RuntimeError, Session, Shape, Tensor, TensorInfo};
use ulna_runtime::{Options, Source};

const WIDTH: usize = 256;
const WEIGHT_BYTES: u64 = (4 * WIDTH * WIDTH) as u64;

/// A dense layer and a softmax over `[rows, columns, WIDTH]`; or `None` without a fast backend.
fn session() -> Result<Option<Session>> {
    let mut graph = Graph::new();
    let shape = [graph.dimension("rows", 1), graph.dimension("columns", 1), WIDTH.into()];
    let x = graph.input("x", TensorInfo::sized(shape, DataType::F32)?);
    let weights = graph.constant(Tensor::from_values([WIDTH; 2], &vec![0.5f32; WIDTH * WIDTH])?);
    let dense = graph.add(FullyConnected::new().keep_dims(true), &[x, weights])?;
    let y = graph.add(Softmax::new(), &[dense])?;
    graph.output("y", y)?;
    if ulna::default_backends() == ["cpu-ref"] {
        // The test harness would hide `eprintln!`.
        std::io::Write::write_all(&mut std::io::stderr(), b"skipped: there is no fast backend for this processor\n")?;
        return Ok(None);
    }
    // Packed weights are mapped, which only the limit sees. It leaves no room to pack them for each of many shapes.
    let mut limits = Limits::default();
    limits.memory_bytes = 32 * WEIGHT_BYTES;
    Ok(Some(Loader::new().limits(limits).threads(1).compile(graph)?.session()?))
}

fn plan(session: &mut Session, rows: usize, columns: usize) {
    session.resize_input(0, [rows, columns, WIDTH]).unwrap();
    session.plan().unwrap();
}

#[test]
fn a_new_shape_packs_no_weights_and_memory_stays_that_of_the_largest() -> Result<()> {
    let Some(mut session) = session()? else { return Ok(()) };
    plan(&mut session, 30, 30);
    let one = allocation_counter::measure(|| plan(&mut session, 2, 3));
    assert!(one.bytes_total < WEIGHT_BYTES / 4, "{one:?}");
    let mut sweep = |rows: std::ops::Range<usize>| {
        allocation_counter::measure(|| {
            rows.for_each(|rows| (1..30).for_each(|columns| plan(&mut session, rows, columns)))
        })
    };
    // Both end with the same shapes, so the plans that are kept are alike.
    sweep(27..30);
    let many = sweep(1..30);
    assert!(many.bytes_current < 1024, "{many:?}");
    Ok(())
}

#[test]
fn a_warm_run_allocates_nothing_on_the_sessions_memory_or_on_the_callers() -> Result<()> {
    let Some(mut session) = session()? else { return Ok(()) };
    let (input, mut output) = (vec![1f32; 6 * WIDTH], vec![0f32; 6 * WIDTH]);
    plan(&mut session, 2, 3);
    let mut run = || {
        session.run().unwrap();
        session.run_with(&mut [Borrow::input(0, &[2, 3, WIDTH], &input), Borrow::output(0, &mut output)]).unwrap();
    };
    run();
    assert_eq!(allocation_counter::measure(run).count_total, 0);
    assert!(output.iter().all(|share| (share * WIDTH as f32 - 1.0).abs() < 1e-5));
    Ok(())
}

/// By how many bytes the heap grows in a second sweep over some batch sizes, which ends as the first does.
fn growth(session: &mut Session, width: usize, batches: std::ops::RangeInclusive<usize>) -> i64 {
    let mut sweep = |batches: &[usize]| {
        for &batch in batches {
            session.resize_input(0, [batch, width]).unwrap();
            session.plan().unwrap();
        }
    };
    let batches: Vec<_> = batches.rev().collect();
    // The largest comes first, so that the session's own tensors have their final size.
    sweep(&batches[..1]);
    sweep(&batches[batches.len() - 8..]);
    allocation_counter::measure(|| sweep(&batches.repeat(3))).bytes_current
}

#[test]
#[cfg(feature = "onnx")]
fn a_model_that_is_read_again_for_each_size_does_not_grow() -> Result<()> {
    let weights = onnx_writer::listed_weights(120, &0.1f32.to_le_bytes().repeat(120 * 120));
    let mut session = Loader::new().threads(1).load_bytes(onnx_writer::squeezed_dense(120, &weights))?.session()?;
    let bytes = growth(&mut session, 120, 1..=8);
    assert!(bytes < 4096, "{bytes}");
    Ok(())
}

/// Makes a dense layer whose weights and bias depend on the batch size, as a parser may fold them.
#[derive(Debug)]
struct OtherWeightsForEachSize;

impl Source for OtherWeightsForEachSize {
    fn graph(&self, _: &str, shapes: &[Shape]) -> Result<Graph, RuntimeError> {
        let value = 0.1 + shapes[0][0] as f32;
        let mut graph = Graph::new();
        let x = graph.input("x", TensorInfo::new(shapes[0], DataType::F32)?);
        let weights = graph.constant(Tensor::from_values([64, 64], &[value; 64 * 64])?);
        let bias = graph.constant(Tensor::from_values([64], &[value; 64])?);
        let y = graph.add(FullyConnected::new(), &[x, weights, bias])?;
        graph.output("y", y)?;
        Ok(graph)
    }
}

#[test]
fn weights_that_were_packed_for_sizes_of_the_past_are_let_go() -> Result<()> {
    let mut options = Options::new(ulna::default_backends());
    options.source = Some(Arc::new(OtherWeightsForEachSize));
    options.backend_options.threads = Some(1);
    // Packed weights are mapped, which only the limit sees. Those of all sizes take 1.6 MB.
    options.limits.memory_bytes = 1 << 20;
    let graph = OtherWeightsForEachSize.graph("", &[Shape::new([1, 64])?])?;
    let mut session = Model::compile(&graph.into(), &ulna::registry(), &options)?.session()?;
    let bytes = growth(&mut session, 64, 1..=100);
    assert!(bytes < 4096, "{bytes}");
    session.resize_input(0, [50, 64])?;
    session.run()?;
    assert_eq!(session.output(0)?.to_f32()[0], 50.1);
    Ok(())
}
