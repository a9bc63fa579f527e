//! A growing cache leaves the plans of the layers with weights as they are.

use std::sync::mpsc::{Receiver, channel};

use ulna_core::layers::*;
use ulna_core::{Backend, BackendRegistry, DataType, Dim, Graph, Limit, Tensor, TensorInfo};
use ulna_cpu_ref::CpuRef;
use ulna_runtime::{Error, Model, Options, Session};

use crate::backend::compiling;
use crate::{binary, session, sized};

const WIDTH: usize = 4;

/// Each block projects the tokens, appends them to its cache, and adds the cache's mean to them. Sizes that are not
/// given are dynamic.
fn decoder(blocks: usize, sizes: Option<[usize; 2]>) -> Graph {
    decoder_with(blocks, sizes, false)
}

/// With `renames_sizes`, each block has a formula of its own for the number of tokens.
fn decoder_with(blocks: usize, sizes: Option<[usize; 2]>, renames_sizes: bool) -> Graph {
    let mut graph = Graph::new();
    let tokens = sizes.map_or_else(|| graph.dimension("tokens", 1), |[tokens, _]| tokens.into());
    let mut x = graph.input("x", sized(&[tokens, WIDTH.into()]));
    for block in 0..blocks {
        // As exporters write it, each cache has a length of its own.
        let past = sizes.map_or_else(|| graph.dimension(format!("past {block}"), 1), |[_, past]| past.into());
        let cache = graph.input(format!("past {block}"), sized(&[past, WIDTH.into()]));
        if sizes.is_none() && renames_sizes {
            let same = graph.size(Dim::from(tokens).min(1_000_000 + block)).unwrap();
            x = graph.add(Reshape::sized(vec![same, WIDTH.into()]), &[x]).unwrap();
        }
        let weights = graph.constant(noise(&[WIDTH, WIDTH], block));
        let projected = graph.add(FullyConnected::new(), &[x, weights]).unwrap();
        let present = graph.add(Concat::new(0), &[cache, projected]).unwrap();
        graph.output(format!("present {block}"), present).unwrap();
        // The last block is no twin of the others, if only by a constant.
        let factor = graph.constant(Tensor::from_values([], &[if block + 1 == blocks { 2f32 } else { 0.5 }]).unwrap());
        let scaled = binary(&mut graph, BinaryOperation::Mul, present, factor);
        let mean = graph.add(Reduce::new(ReduceOperation::Mean).axes(Some(vec![0])), &[scaled]).unwrap();
        x = binary(&mut graph, BinaryOperation::Add, x, mean);
    }
    graph.output("y", x).unwrap();
    graph
}

fn noise(shape: &[usize], seed: usize) -> Tensor {
    let values = (0..shape.iter().product()).map(|at: usize| ((7 * at + seed) as f32).sin() / 2.0);
    Tensor::from_values(shape, &Vec::from_iter(values)).unwrap()
}

/// A session, and a channel that tells the kinds of the layers whenever its backend compiles some.
fn watched(graph: Graph, options: &Options) -> Result<(Session, Receiver<Vec<&'static str>>), Error> {
    let ((sender, receiver), mut registry) = (channel(), BackendRegistry::new());
    registry.register(compiling("own", move |graph, options| {
        sender.send(graph.nodes().map(|node| node.layer().kind()).collect()).unwrap();
        CpuRef::new().compile(graph, options)
    }));
    Ok((Model::compile(&graph.into(), &registry, options)?.session()?, receiver))
}

fn step(session: &mut Session, [tokens, past]: [usize; 2]) -> Result<Vec<Tensor>, Error> {
    for input in 0..session.signature().inputs.len() {
        session.set_input(input, noise(&[if input == 0 { tokens } else { past }, WIDTH], input))?;
    }
    session.run()?;
    Ok(session.outputs().cloned().collect())
}

#[test]
fn the_answers_are_those_of_fixed_graphs() -> Result<(), Error> {
    let mut dynamic = session(decoder(5, None));
    for sizes in [[3, 0], [1, 3], [1, 4], [1, 4], [7, 2], [1, 3]] {
        assert_eq!(step(&mut dynamic, sizes)?, step(&mut session(decoder(5, Some(sizes))), sizes)?, "{sizes:?}");
    }
    dynamic.resize_input(0, [2, WIDTH])?;
    assert!(dynamic.plan()?);
    assert_eq!([dynamic.output(4)?.shape(), dynamic.output("y")?.shape()], [[5, WIDTH], [2, WIDTH]]);
    Ok(())
}

#[test]
fn a_longer_cache_compiles_one_of_each_kind_of_block_and_no_weights() -> Result<(), Error> {
    let (mut session, compiled) = watched(decoder(8, None), &Options::new(["own"]))?;
    step(&mut session, [1, 5])?;
    compiled.try_iter().for_each(drop);
    step(&mut session, [1, 6])?;
    assert_eq!(Vec::from_iter(compiled.try_iter()), [["Concat", "ElementwiseBinary", "Reduce"]; 2]);
    Ok(())
}

#[test]
fn blocks_that_share_their_plans_may_have_caches_of_different_lengths() -> Result<(), Error> {
    let mut session = session(decoder(4, None));
    for lengths in [[2, 5, 2, 3], [5, 2, 7, 7]] {
        for (block, length) in lengths.into_iter().enumerate() {
            session.set_input(block + 1, noise(&[length, WIDTH], block))?;
        }
        session.run()?;
        assert_eq!([0, 1, 2, 3].map(|block| session.output(block).unwrap().shape()[0] - 1), lengths);
    }
    Ok(())
}

fn binding(blocks: usize) -> Options {
    let mut options = Options::new(["own"]);
    options.bindings = (0..blocks).map(|block| (format!("present {block}"), format!("past {block}"))).collect();
    options
}

#[test]
fn bound_caches_give_what_fed_ones_do_as_they_outgrow_their_room() -> Result<(), Error> {
    let (mut bound, _compiled) = watched(decoder(3, None), &binding(3))?;
    let mut fed = session(decoder(3, None));
    for (block, length) in [2, 0, 5].into_iter().enumerate() {
        bound.set_input(block + 1, noise(&[length, WIDTH], block))?;
        fed.set_input(block + 1, noise(&[length, WIDTH], block))?;
    }
    for (round, tokens) in [3, 1, 1, 30, 1, 1, 50, 1].into_iter().enumerate() {
        for session in [&mut bound, &mut fed] {
            session.set_input(0, noise(&[tokens, WIDTH], round))?;
            if round == 5 {
                session.input_mut("past 1")?.values_mut()?[0] = 9f32;
            }
            session.run()?;
        }
        assert_eq!(Vec::from_iter(bound.outputs()), Vec::from_iter(fed.outputs()), "round {round}");
        for block in 0..3 {
            fed.set_input(block + 1, fed.output(block)?.clone())?;
        }
    }
    Ok(())
}

#[test]
fn a_bound_cache_is_no_backends_result_and_its_blocks_share_a_plan() -> Result<(), Error> {
    let (mut session, compiled) = watched(decoder(8, None), &binding(8))?;
    step(&mut session, [1, 5])?;
    compiled.try_iter().for_each(drop);
    session.run()?;
    assert_eq!(Vec::from_iter(compiled.try_iter()), [["Slice", "ElementwiseBinary", "Reduce"]; 2]);
    Ok(())
}

/// Writes rows into a cache of `[2, positions, WIDTH]`, which becomes as long as the mask. `y` is its sum over those.
fn cache_with_starts() -> Graph {
    let mut graph = Graph::new();
    let [past, count, total] = ["past", "count", "total"].map(|name| graph.dimension(name, 1));
    let cache = graph.input("past 0", sized(&[2.into(), past, WIDTH.into()]));
    let rows = graph.input("rows", sized(&[2.into(), count, WIDTH.into()]));
    let starts = graph.input("starts", TensorInfo::new([2], DataType::I64).unwrap());
    graph.input("mask", sized(&[total]));
    let length = graph.size(Dim::from(past).max(total)).unwrap();
    let present = graph.add(UpdateCache::sized(1, length), &[cache, rows, starts]).unwrap();
    let seen = graph.add(Slice::sized(vec![0.into(); 3], vec![2.into(), total, WIDTH.into()]), &[present]).unwrap();
    let sum = graph.add(Reduce::new(ReduceOperation::Sum).axes(Some(vec![1])), &[seen]).unwrap();
    graph.output("present 0", present).unwrap();
    graph.output("y", sum).unwrap();
    graph
}

fn write_rows(session: &mut Session, count: usize, starts: [i64; 2], total: usize) -> Result<(), Error> {
    session.set_input("rows", noise(&[2, count, WIDTH], total))?;
    session.set_input("starts", Tensor::from_values([2], &starts)?)?;
    session.set_input("mask", noise(&[total], 0))?;
    session.run()
}

#[test]
fn rows_go_to_each_entrys_own_start_and_gaps_are_zeros() -> Result<(), Error> {
    let (mut bound, compiled) = watched(cache_with_starts(), &binding(1))?;
    let mut fed = session(cache_with_starts());
    for (count, starts, total) in [(3, [0, 0], 3), (1, [3, 1], 4), (2, [9, 2], 11), (1, [0, 4], 5), (1, [40, 11], 41)] {
        write_rows(&mut bound, count, starts, total)?;
        write_rows(&mut fed, count, starts, total)?;
        assert_eq!(Vec::from_iter(bound.outputs()), Vec::from_iter(fed.outputs()), "{starts:?}");
        fed.set_input(0, fed.output(0)?.clone())?;
    }
    assert_eq!(compiled.try_iter().last().unwrap(), ["Slice", "Reduce"]);
    Ok(())
}

#[test]
fn a_refused_step_leaves_a_bound_cache_as_it_was() -> Result<(), Error> {
    let (mut session, _compiled) = watched(cache_with_starts(), &binding(1))?;
    write_rows(&mut session, 3, [0, 0], 3)?;
    let before = session.input(0)?.clone();
    // The room is no part of the cache.
    for (starts, total) in [([0, 4], 4), ([-1, 0], 4), ([0, i64::MAX], 100)] {
        let message = write_rows(&mut session, 1, starts, total).unwrap_err().to_string();
        assert!(message.contains(&format!("do not lie in a cache of {total}")), "{message}");
        assert_eq!(*session.input(0)?, before);
    }
    Ok(())
}

#[test]
fn a_cache_of_a_fixed_length_is_updated_in_place() -> Result<(), Error> {
    for is_dynamic in [false, true] {
        let mut graph = Graph::new();
        let count = if is_dynamic { graph.dimension("count", 1) } else { 1.into() };
        let cache = graph.input("past 0", TensorInfo::new([3, WIDTH], DataType::F32)?);
        let rows = graph.input("rows", sized(&[count, WIDTH.into()]));
        let starts = graph.input("starts", TensorInfo::new([1], DataType::I64)?);
        let present = graph.add(UpdateCache::new(0, 3), &[cache, rows, starts])?;
        let sum = graph.add(Reduce::new(ReduceOperation::Sum), &[present])?;
        graph.output("present 0", present)?;
        graph.output("y", sum)?;

        let (mut session, compiled) = watched(graph, &binding(1))?;
        let mut expected = [0.0; 3 * WIDTH];
        for start in [2, 0] {
            session.set_input("rows", noise(&[1, WIDTH], start))?;
            session.set_input("starts", Tensor::from_values([1], &[start as i64])?)?;
            session.run()?;
            expected[start * WIDTH..][..WIDTH].copy_from_slice(&noise(&[1, WIDTH], start).to_f32());
            assert_eq!(session.output(0)?.to_f32(), expected);
        }
        let layers = Vec::from_iter(compiled.try_iter().flatten());
        assert!(layers.contains(&"Reduce") && !layers.contains(&"UpdateCache"), "{layers:?}");
    }
    Ok(())
}

#[test]
fn a_bound_cache_may_fill_the_limit_on_one_tensor() -> Result<(), Error> {
    let mut options = binding(1);
    options.limits.tensor_bytes = (2 * 100 * WIDTH * size_of::<f32>()) as u64;
    let (mut session, _compiled) = watched(cache_with_starts(), &options)?;
    write_rows(&mut session, 1, [0, 99], 100)?;
    let message = write_rows(&mut session, 1, [0, 100], 101).unwrap_err().to_string();
    assert!(message.contains("\"past 0\" is past the limit"), "{message}");
    Ok(())
}

#[test]
fn resizing_a_bound_cache_keeps_it_only_if_the_shape_is_the_same() -> Result<(), Error> {
    let (mut session, _compiled) = watched(cache_with_starts(), &binding(1))?;
    write_rows(&mut session, 3, [0, 0], 3)?;
    session.resize_input(0, [2, 3, WIDTH])?;
    assert_eq!(session.take_output(0)?, noise(&[2, 3, WIDTH], 3));
    session.resize_input(0, [2, 1, WIDTH])?;
    assert_eq!(session.input(0)?.to_f32(), [0.0; 2 * WIDTH]);
    Ok(())
}

#[test]
fn loading_warns_if_no_cache_can_be_kept_in_f16() -> Result<(), Error> {
    for (blocks, warnings) in [(0, 1), (1, 0)] {
        let mut options = binding(blocks);
        options.f16_cache = true;
        let (session, _compiled) = watched(cache_with_starts(), &options)?;
        assert_eq!(session.model().warnings().iter().filter(|warning| warning.contains("f16_cache")).count(), warnings);
    }
    Ok(())
}

#[test]
fn a_cache_in_f16_is_rounded_and_still_read_as_f32() -> Result<(), Error> {
    let mut options = binding(1);
    options.f16_cache = true;
    let (mut session, _compiled) = watched(cache_with_starts(), &options)?;
    session.set_input(0, noise(&[2, 2, WIDTH], 1))?;
    write_rows(&mut session, 1, [2, 2], 3)?;
    let mut exact = crate::session(cache_with_starts());
    exact.set_input(0, noise(&[2, 2, WIDTH], 1))?;
    write_rows(&mut exact, 1, [2, 2], 3)?;
    let rounded = Tensor::from_f32(TensorInfo::new([2, 3, WIDTH], DataType::F16)?, &exact.output(0)?.to_f32())?;
    assert_eq!(session.output(0)?.values::<f32>()?, rounded.to_f32());
    assert_ne!(session.output(0)?, exact.output(0)?);
    Ok(())
}

#[test]
fn the_tensors_between_blocks_share_their_memory_and_count_once() -> Result<(), Error> {
    const BLOCKS: usize = 40;
    const TOKENS: usize = 4096;
    // Each block's cache is an output. Its other two tensors would triple that.
    let outcome = |tensors: usize| {
        let mut options = Options::new(["own"]);
        options.limits.memory_bytes = (tensors * TOKENS * WIDTH * 4) as u64;
        let (mut session, _compiled) = watched(decoder_with(BLOCKS, None, true), &options)?;
        step(&mut session, [TOKENS, 0]).map(drop)
    };
    outcome(2 * BLOCKS)?;
    assert_eq!(outcome(BLOCKS).unwrap_err().limit(), Some(Limit::MemoryBytes));
    Ok(())
}

#[test]
fn the_work_of_all_segments_is_refused_before_the_first_runs() -> Result<(), Error> {
    let mut options = Options::new(["own"]);
    options.limits.work = 100_000;
    let (mut session, _compiled) = watched(decoder(10, None), &options)?;
    // One block takes about a fifth of the limit.
    session.resize_input(0, [1000, WIDTH])?;
    assert_eq!(session.plan().unwrap_err().limit(), Some(Limit::Work));
    step(&mut session, [1, 1]).map(drop)
}
