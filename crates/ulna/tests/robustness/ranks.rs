//! Tensors of the greatest rank.

use anyhow::Result;
use ulna::layers::*;
use ulna::{Graph, Layer, Loader, MAX_RANK, Tensor};
use ulna_conformance::Tolerance;

use crate::{floats, loaders, single};

const SHAPE: [usize; MAX_RANK] = [2, 3, 2, 3, 2, 3, 2, 3];

/// The results for inputs that count their elements.
fn run(loader: &Loader, graph: &Graph) -> Result<Vec<Tensor>> {
    let mut session = loader.compile(graph.clone())?.session()?;
    for input in 0..graph.inputs().len() {
        let tensor = session.input_mut(input)?;
        tensor.set_f32(&Vec::from_iter((0..tensor.info().elements()).map(|at| at as f32)))?;
    }
    session.run()?;
    Ok(session.outputs().cloned().collect())
}

#[test]
fn reversing_the_axes_reverses_the_bits_of_each_position() -> Result<()> {
    let graph = single(Transpose::new((0..MAX_RANK).rev().collect()), &[floats(&[2; MAX_RANK])]);
    let expected = Vec::from_iter((0..=u8::MAX).map(|at| f32::from(at.reverse_bits())));
    for loader in loaders() {
        assert_eq!(run(&loader, &graph)?[0].to_f32(), expected);
    }
    Ok(())
}

#[test]
fn every_backend_agrees_where_no_axes_can_be_merged() -> Result<()> {
    let (whole, sparse) = (floats(&SHAPE), floats(&[2, 1, 2, 1, 2, 1, 2, 1]));
    let cases: [(Layer, _); 8] = [
        (ElementwiseBinary::new(BinaryOperation::Sub).into(), vec![whole.clone(), sparse.clone()]),
        (Transpose::new(vec![7, 5, 3, 1, 6, 4, 2, 0]).into(), vec![whole.clone()]),
        (Reduce::new(ReduceOperation::Sum).axes(Some(vec![0, 2, 4, 6])).into(), vec![whole.clone()]),
        (Pad::new(vec![[1, 0]; MAX_RANK]).into(), vec![sparse.clone()]),
        (Tile::new(vec![2; MAX_RANK]).into(), vec![sparse.clone()]),
        (ReverseV2::new(vec![1, 3, 5, 7]).into(), vec![whole.clone()]),
        (Concat::new(6).into(), vec![whole.clone(), whole.clone()]),
        (BatchMatMul::new().into(), vec![whole, floats(&[2, 1, 2, 1, 2, 1, 3, 4])]),
    ];
    let registry = ulna::registry();
    let available = registry.iter().filter(|backend| backend.availability().is_ok());
    for backend in available.filter(|backend| backend.id() != "cpu-ref") {
        for (layer, operands) in &cases {
            let graph = single(layer.clone(), operands);
            assert_eq!(backend.supports(graph.node(0)), Ok(()), "{}: {layer:?}", backend.id());
            let found = run(&Loader::new().backends([backend.id()]), &graph)?;
            let verdict = Tolerance::LAYER.check(&found, &run(&Loader::new().backends(["cpu-ref"]), &graph)?);
            assert!(verdict.is_ok(), "{}: {layer:?}: {verdict:?}", backend.id());
        }
    }
    Ok(())
}
