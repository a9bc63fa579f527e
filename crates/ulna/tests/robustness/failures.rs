//! An index that is out of range fails the run on every backend, and the session goes on as if nothing had happened.

use ulna::layers::*;
use ulna::{DataType, Graph, Session, Tensor, TensorInfo};

use crate::{floats, loaders, single};

/// Runs with one index set and the others zero. The indices are the input at `position`.
fn run(session: &mut Session, position: usize, at: usize, index: i64) -> Result<Vec<Tensor>, ulna::Error> {
    let input = session.input_mut(position)?;
    let mut indices = vec![0; input.info().elements()];
    indices[at] = index;
    input.set_i64(&indices)?;
    session.run()?;
    Ok(session.outputs().cloned().collect())
}

#[test]
fn an_index_out_of_range_is_an_error() {
    for (data_type, limits) in [DataType::I16, DataType::I32, DataType::I64].map(|of| (of, of.limits())) {
        let indices = |shape: &[usize]| TensorInfo::new(shape, data_type).unwrap();
        let scatter = |shape: &[usize]| ScatterNd::new(ScatterNdFunction::Add, shape.to_vec());
        let cases = [
            (single(Gather::new(), &[floats(&[5, 3]), indices(&[4])]), 1),
            (single(Gather::new().axis(1), &[floats(&[9000, 5]), indices(&[4])]), 1),
            (single(Gather::new().axis(1).batch_dims(1), &[floats(&[2, 5]), indices(&[2, 2])]), 1),
            (single(Gather::new(), &[floats(&[5, 0]), indices(&[4])]), 1),
            (single(GatherNd::new(), &[floats(&[2, 5]), indices(&[2, 2])]), 1),
            (single(scatter(&[5, 3]), &[indices(&[4, 1]), floats(&[4, 3])]), 0),
            (single(RoiAlign::new([1, 1]), &[floats(&[5, 2, 2, 1]), floats(&[4, 4]), indices(&[4])]), 2),
            (single(DynamicSlice::new(vec![1, 2, 2, 2]), &[floats(&[1, 2, 2, 6]), indices(&[4])]), 1),
            (single(ReverseSequence::new(1, 0), &[floats(&[4, 4, 3]), indices(&[4])]), 1),
            (single(scatter(&[5, 0]), &[indices(&[4, 1]), floats(&[4, 0])]), 0),
        ];
        for ((graph, position), loader) in cases.iter().flat_map(|case| loaders().map(|loader| (case, loader))) {
            let mut session = loader.threads(3).compile(graph.clone()).unwrap().session().unwrap();
            let answer = run(&mut session, *position, 3, 4).unwrap();
            for index in [5, -1, limits.0, limits.1] {
                let message = run(&mut session, *position, 3, index).unwrap_err().to_string();
                assert!(message.ends_with(&format!(" {index} is not in 0..5")), "{graph}{message}");
                assert_eq!(run(&mut session, *position, 3, 4).unwrap(), answer);
            }
        }
    }
}

#[test]
fn so_is_an_index_of_an_element_or_the_position_of_a_tap() {
    let indices = |data_type, shape: &[usize]| TensorInfo::new(shape, data_type).unwrap();
    let taps = [floats(&[5, 3]), indices(DataType::I32, &[1, 2, 2]), floats(&[1, 2, 2])];
    let mut cases = vec![(single(WeightedGather::new(0), &taps), 0, DataType::I32)];
    for data_type in [DataType::I16, DataType::I32, DataType::I64] {
        for (axis, shape) in [(0, [5, 2]), (1, [2, 5])] {
            let operands = [floats(&shape), indices(data_type, &[2, 2]), floats(&[2, 2])];
            cases.push((single(GatherElements::new(axis), &operands[..2]), -5, data_type));
            cases.push((single(ScatterElements::new(ScatterNdFunction::Add, axis), &operands), -5, data_type));
        }
    }
    for (graph, least, data_type) in cases {
        for loader in loaders() {
            let mut session = loader.threads(3).compile(graph.clone()).unwrap().session().unwrap();
            let answer = run(&mut session, 1, 3, 4).unwrap();
            for index in [5, least - 1, data_type.limits().0, data_type.limits().1] {
                let message = run(&mut session, 1, 3, index).unwrap_err().to_string();
                assert!(message.ends_with(&format!(" {index} is not in {least}..5")), "{graph}{message}");
                assert_eq!(run(&mut session, 1, 3, 4).unwrap(), answer);
            }
            assert!(run(&mut session, 1, 3, least).is_ok());
        }
    }
}

#[test]
fn also_where_the_next_layer_skips_its_row() -> Result<(), ulna::Error> {
    let mut graph = Graph::new();
    let operands = [floats(&[5, 64, 16]), TensorInfo::new([1, 129], DataType::I32)?].map(|info| graph.input("", info));
    let rows = graph.add(Gather::new(), &operands)?;
    let pooled = graph.add(Pooling2d::new(PoolingAlgorithm::Max, [2; 2]).stride([2; 2]), &[rows])?;
    graph.output("y", pooled)?;
    for loader in loaders() {
        let mut session = loader.threads(1).compile(graph.clone())?.session()?;
        assert!(run(&mut session, 1, 128, 4).is_ok() && run(&mut session, 1, 128, 5).is_err());
    }
    Ok(())
}

#[test]
fn a_failed_run_leaves_the_state_as_it_was() -> Result<(), ulna::Error> {
    // The state doubles before the index is used, and is what the index chooses from.
    let mut graph = Graph::new();
    let index = graph.input("index", TensorInfo::new([1], DataType::I32)?);
    let before = graph.state("powers", Tensor::from_values([2], &[1.0f32, 3.0])?)?;
    let after = graph.add(ElementwiseBinary::new(BinaryOperation::Add), &[before, before])?;
    graph.update_state(before, after)?;
    let chosen = graph.add(Gather::new(), &[after, index])?;
    graph.output("chosen", chosen)?;
    for loader in loaders() {
        let mut session = loader.compile(graph.clone())?.session()?;
        let answers = [0, 2, -1, 1, 2, 0].map(|index| Some(run(&mut session, 0, 0, index).ok()?[0].to_f32()[0]));
        assert_eq!(answers, [Some(2.0), None, None, Some(12.0), None, Some(8.0)]);
    }
    Ok(())
}

#[test]
fn a_zero_divisor_and_a_wrong_count_are_refused_in_the_same_words() -> Result<(), ulna::Error> {
    for data_type in [DataType::I32, DataType::I64] {
        let numbers = [TensorInfo::new([4], data_type)?, TensorInfo::new([4], data_type)?];
        for (graph, reason) in [
            (single(ElementwiseBinary::new(BinaryOperation::FloorMod), &numbers), "an integer is divided by zero"),
            (single(NonZero::new(2), &numbers[..1]), "1 elements are not zero, but its result is int32[2,1]"),
        ] {
            for loader in loaders() {
                let mut session = loader.compile(graph.clone())?.session()?;
                let message = run(&mut session, graph.inputs().len() - 1, 3, 7).unwrap_err().to_string();
                assert!(message.ends_with(reason), "{message}");
            }
        }
    }
    Ok(())
}
