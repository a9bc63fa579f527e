//! What changing shapes cost in memory, on the default backends.

use anyhow::Result;
use ulna::layers::*;
use ulna::{Borrow, DataType, Graph, Loader, Session, Tensor, TensorInfo};

const WIDTH: usize = 256;
const WEIGHT_BYTES: u64 = (4 * WIDTH * WIDTH) as u64;

/// A dense layer and a softmax over `[rows, columns, WIDTH]`; or `None` without a fast backend.
fn session() -> Result<Option<Session>> {
    let mut graph = Graph::new();
    let shape = [graph.dimension("rows", 1), graph.dimension("columns", 1), WIDTH];
    let x = graph.input("x", TensorInfo::new(shape, DataType::F32)?);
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
    let mut limits = ulna::Limits::default();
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
