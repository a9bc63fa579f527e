//! The default limits admit large models that are really run.

use std::sync::Arc;

use anyhow::Result;
use ulna::layers::*;
use ulna::{DataType, Graph, Limits, Loader, Tensor, TensorInfo, ValueId};

use crate::floats;

/// Whether the process may have so much memory. Compiling these models allocates little of it.
fn has_gib(gib: u64) -> bool {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let memory = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    let has = usize::BITS == 64 && memory >= gib << 30;
    if !has {
        // The test harness would hide `eprintln!`.
        std::io::Write::write_all(&mut std::io::stderr(), format!("skipped: it takes {gib} GiB\n").as_bytes()).unwrap();
    }
    has
}

fn zeros(graph: &mut Graph, shape: &[usize]) -> Result<ValueId> {
    Ok(graph.constant(Tensor::zeros(floats(shape))?))
}

#[test]
fn the_best_of_a_long_prompts_logits_are_found() -> Result<()> {
    if !has_gib(8) {
        return Ok(());
    }
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[2048, 2]));
    let weights = zeros(&mut graph, &[151_936, 2])?;
    let logits = graph.add(FullyConnected::new(), &[x, weights])?;
    let best = graph.add_node("", TopK::new(5), &[logits], &[])?[1];
    graph.output("best", best)?;
    Loader::new().compile(graph)?;
    Ok(())
}

#[test]
fn a_4k_image_of_64_channels_goes_through_many_layers() -> Result<()> {
    if !has_gib(12) {
        return Ok(());
    }
    let mut graph = Graph::new();
    let mut x = graph.input("x", floats(&[1, 2160, 3840, 64]));
    let filter = zeros(&mut graph, &[64, 3, 3, 64])?;
    for _ in 0..20 {
        x = graph.add(Convolution2d::new().padding([[1; 2]; 2]), &[x, filter])?;
    }
    graph.output("y", x)?;
    Loader::new().compile(graph)?;
    Ok(())
}

#[test]
fn the_widest_layers_of_mobilenet_take_a_batch_of_256() -> Result<()> {
    if !has_gib(8) {
        return Ok(());
    }
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[256, 112, 112, 16]));
    let [expansion, projection] = [zeros(&mut graph, &[96, 1, 1, 16])?, zeros(&mut graph, &[24, 1, 1, 96])?];
    let wide = graph.add(Convolution2d::new(), &[x, expansion])?;
    let y = graph.add(Convolution2d::new(), &[wide, projection])?;
    graph.output("y", y)?;
    Loader::new().compile(graph)?;
    Ok(())
}

/// A loop that counts to a constant.
fn counting(rounds: i32) -> Result<Graph> {
    let counter = TensorInfo::new([], DataType::I32)?;
    let with_constant = |layer: ulna::Layer, constant: i32| -> Result<_> {
        let mut graph = Graph::new();
        let operands = [graph.input("", counter.clone()), graph.constant(Tensor::from_values([], &[constant])?)];
        let result = graph.add(layer, &operands)?;
        graph.output("", result)?;
        Ok(Arc::new(graph))
    };
    let condition = with_constant(Comparison::new(ComparisonOperation::Less).into(), rounds)?;
    let body = with_constant(ElementwiseBinary::new(BinaryOperation::Add).into(), 1)?;
    let mut graph = Graph::new();
    let start = graph.constant(Tensor::from_values([], &[0])?);
    let end = graph.add(While::new(condition, body), &[start])?;
    graph.output("end", end)?;
    Ok(graph)
}

#[test]
fn a_loop_has_the_rounds_of_a_bidirectional_gru_of_60_000_steps() -> Result<()> {
    let mut session = Loader::new().compile(counting(120_000)?)?.session()?;
    session.run()?;
    assert_eq!(session.output(0)?.to_i64(), [120_000]);
    Ok(())
}

#[test]
fn a_loop_of_too_many_rounds_is_refused_before_the_first() -> Result<()> {
    // Each round on the reference allocates.
    let mut limits = Limits::default();
    limits.iterations = 1000;
    let mut session = Loader::new().backends(["cpu-ref"]).limits(limits).compile(counting(1001)?)?.session()?;
    let taken = allocation_counter::measure(|| {
        let message = session.run().unwrap_err().to_string();
        assert!(message.contains("past the limit of 1000 loop iterations"), "{message}");
    });
    assert!(taken.count_total < 100, "{taken:?}");
    Ok(())
}
