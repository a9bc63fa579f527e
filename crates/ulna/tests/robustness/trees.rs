//! A graph may hold any numbers as the tables of its trees.

use ulna::layers::TreeEnsemble;
use ulna::{Graph, Loader, Tensor};
use ulna_conformance::Suite;

use crate::{floats, loaders};

struct Tables {
    roots: [i32; 2],
    splits: [[i32; 4]; 2],
    thresholds: [f32; 2],
    first_targets: [i32; 2],
    depth: usize,
}

const VALID: Tables = Tables {
    roots: [1, -1],
    splits: [[0, -1, -2, 0], [2, 0, -1, 1]],
    thresholds: [-1.0, 0.0],
    first_targets: [0, 1],
    depth: 2,
};

/// The scores of a row of zeros.
fn scores(loader: &Loader, tables: &Tables) -> anyhow::Result<Vec<f32>> {
    let mut graph = Graph::new();
    let operands = [
        graph.input("x", floats(&[1, 3])),
        graph.constant(Tensor::from_values([2], &tables.roots)?),
        graph.constant(Tensor::from_values([2, 4], tables.splits.as_flattened())?),
        graph.constant(Tensor::from_values([2], &tables.thresholds)?),
        graph.constant(Tensor::from_values([2], &tables.first_targets)?),
        graph.constant(Tensor::from_values([2, 1], &[5f32, 7.0])?),
    ];
    let results = graph.add_node("trees", TreeEnsemble::new(2, tables.depth), &operands, &[])?;
    graph.output("y", results[0])?;
    let mut session = loader.compile(graph)?.session()?;
    session.run()?;
    Ok(session.outputs().flat_map(Tensor::to_f32).collect())
}

#[test]
fn damaged_tables_are_an_error() {
    let first_split = |split| Tables { splits: [split, VALID.splits[1]], ..VALID };
    let cases = [
        (first_split([0, 1, -2, 0]), "node 1 is neither a leaf nor an earlier split"),
        (first_split([0, -1, 0, 0]), "node 0 is neither"),
        (first_split([0, -3, -2, 0]), "node -3 is neither"),
        (first_split([3, -1, -2, 0]), "a split reads feature 3 of 3"),
        (first_split([-1, -1, -2, 0]), "a split reads feature -1 of 3"),
        (first_split([0, -1, -2, 2]), "split 0 has the flag 2"),
        (Tables { roots: [2, -1], ..VALID }, "node 2 is neither"),
        (Tables { roots: [1, i32::MIN], ..VALID }, "is neither"),
        (Tables { thresholds: [f32::NAN, 0.0], ..VALID }, "a threshold is NaN"),
        (Tables { first_targets: [0, 2], ..VALID }, "first target is 2"),
        (Tables { depth: 1, ..VALID }, "a tree has depth 2"),
    ];
    for loader in loaders() {
        assert_eq!(scores(&loader, &VALID).unwrap(), [5.0, 7.0]);
        for (tables, reason) in &cases {
            let message = scores(&loader, tables).unwrap_err().to_string();
            assert!(message.contains(reason), "{message:?} lacks {reason:?}");
        }
    }
}

#[test]
fn every_default_backend_takes_trees_and_conforms() {
    let registry = ulna::registry();
    for id in ulna::default_backends() {
        let report = Suite::new().only("TreeEnsemble").run(&**registry.get(id).unwrap());
        report.assert_passed();
        assert!(report.taken("TreeEnsemble") > 40, "{id} declines them");
    }
}
