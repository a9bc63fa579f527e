//! Strings, sequences and maps.

use std::sync::Arc;

use anyhow::Result;
use ulna::layers::*;
use ulna::{Borrow, DataType, ErrorKind, Graph, Limits, Loader, Map, Tensor, TensorInfo, ValueId, serializer};

use crate::{floats, loaders};

fn strings(texts: &[&str]) -> Tensor {
    Tensor::from_strings([texts.len()], texts.iter().copied()).unwrap()
}

/// Has every layer for objects, and constants of each type of them.
fn with_all_layers() -> Result<Graph> {
    let mut graph = Graph::new();
    let (scores, map) =
        (graph.input("scores", floats(&[2, 3])), graph.input("map", TensorInfo::new([], DataType::Map)?));
    let labels = graph.constant(strings(&["", "b", "ü"]));
    let sizes = graph.constant(Tensor::from_values([2], &[1i64, 2])?);
    let none = graph.constant(Tensor::from_sequence([])?);
    let parts = graph.add(SplitToSequence::new(1), &[scores, sizes])?;
    let parts = graph.add(Concat::new(0), &[none, parts])?;
    let parts = graph.add(ReverseV2::new(vec![0]), &[parts])?;
    let joined = graph.add_as(ConcatFromSequence::new(1, vec![2, 3]), &[parts], DataType::F32)?;
    let entries = graph.add_node("", UnzipMap::new(2), &[map], &[DataType::String.into(), DataType::F32.into()])?;
    let outputs = [
        graph.add(Activation::relu(), &[joined])?,
        graph.add(ItemShapes::new(2), &[parts])?,
        graph.add(ZipMap::new(), &[labels, joined])?,
        graph.add(Lookup::new(), &[labels, entries[0]])?,
        entries[1],
    ];
    outputs.into_iter().try_for_each(|output| graph.output("y", output))?;
    Ok(graph)
}

#[test]
fn objects_pass_through_a_saved_model_beside_borrowed_outputs() -> Result<()> {
    let saved = serializer::to_bytes(&with_all_layers()?.into())?;
    for loader in loaders() {
        let mut session = loader.load_bytes(saved.clone())?.session()?;
        session.input_mut(0)?.set_f32(&[1.0, -2.0, 3.0, 4.0, 5.0, 6.0])?;
        session
            .set_input(1, Tensor::from_map(Map::new(strings(&["ü", "a"]), Tensor::from_values([2], &[7i64, 8])?)?)?)?;
        let mut positions = [0i32; 2];
        session.run_with(&mut [Borrow::output(3, &mut positions)])?;
        assert_eq!(session.output(0)?.to_f32(), [0.0, 3.0, 1.0, 5.0, 6.0, 4.0]);
        assert_eq!(session.output(1)?.to_i64(), [2, 2, 2, 1]);
        let second = session.output(2)?.maps()?[1];
        assert_eq!((second.keys().strings()?, second.values()?.to_f32()), (vec!["", "b", "ü"], vec![5.0, 6.0, 4.0]));
        assert_eq!((positions, session.output(4)?.to_f32()), ([3, 2], vec![8.0, 7.0]));
    }
    Ok(())
}

#[test]
fn a_changed_file_is_refused_or_runs() -> Result<()> {
    let (saved, mut refused) = (serializer::to_bytes(&with_all_layers()?.into())?, 0);
    let map = Tensor::from_map(Map::new(strings(&["b", "a"]), strings(&["1", "2"]))?)?;
    for at in 0..saved.len() {
        let mut changed = saved.clone();
        changed[at] ^= [1, 2, 0x80][at % 3];
        let outcome = Loader::new().backends(["cpu-ref"]).load_bytes(changed).map(|model| {
            let mut session = model.session()?;
            session.set_input(1, map.clone())?;
            session.run()
        });
        refused += usize::from(!matches!(outcome, Ok(Ok(()))));
    }
    assert!((saved.len() / 4..saved.len()).contains(&refused), "{refused} of {} were refused", saved.len());
    Ok(())
}

#[test]
fn objects_have_no_bytes_to_borrow() -> Result<()> {
    let mut session = Loader::new().compile(with_all_layers()?)?.session()?;
    let bytes = vec![0u64; DataType::Map.size() / 8];
    let refusal = session.run_with(&mut [Borrow::input_bytes(1, &[], bytemuck::cast_slice(&bytes))]).unwrap_err();
    assert!(refusal.to_string().contains("map[] cannot be made of bytes"), "{refusal}");
    Ok(())
}

/// The failure of a loop without end, each round of which changes its one value.
fn endless(first: Tensor, change: fn(&mut Graph, ValueId) -> Result<ValueId>) -> Result<ulna::RuntimeError> {
    let [mut condition, mut body, mut graph] = [(); 3].map(|()| Graph::new());
    let [_, before, start] = [&mut condition, &mut body, &mut graph].map(|graph| graph.input("", first.info().clone()));
    let always = condition.constant(Tensor::from_values([], &[true])?);
    condition.output("", always)?;
    let after = change(&mut body, before)?;
    body.output("", after)?;
    let last = graph.add(While::new(Arc::new(condition), Arc::new(body)), &[start])?;
    graph.output("", last)?;
    let mut limits = Limits::default();
    limits.tensor_bytes = 1 << 20;
    let mut session = Loader::new().limits(limits).compile(graph)?.session()?;
    session.set_input(0, first)?;
    Ok(session.run().unwrap_err())
}

#[test]
fn a_string_that_doubles_meets_the_limit() -> Result<()> {
    let doubled = |graph: &mut Graph, text| Ok(graph.add(ElementwiseBinary::new(BinaryOperation::Add), &[text, text])?);
    assert_eq!(endless(strings(&["ab"]), doubled)?.kind(), ErrorKind::Limit);
    Ok(())
}

#[test]
fn sequences_cannot_nest_without_end() -> Result<()> {
    let wrapped = |graph: &mut Graph, sequence| {
        let one = graph.constant(Tensor::from_values([1], &[1i64])?);
        Ok(graph.add(SplitToSequence::new(0), &[sequence, one])?)
    };
    let refusal = endless(Tensor::from_sequence([strings(&["a"])])?, wrapped)?;
    assert!(refusal.to_string().contains("more than two deep"), "{refusal}");
    Ok(())
}
