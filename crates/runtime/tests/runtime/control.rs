use std::sync::Arc;

use ulna_core::layers::{BinaryOperation::*, *};
use ulna_core::{Graph, ValueId};
use ulna_runtime::Options;

use crate::{binary, compile_with, floats, run, session, vector};

/// A graph of `N` numbers.
fn graph<const N: usize>(build: impl FnOnce(&mut Graph, [ValueId; N]) -> Vec<ValueId>) -> Graph {
    let mut graph = Graph::new();
    let inputs = [(); N].map(|()| graph.input("", floats(&[1])));
    build(&mut graph, inputs).into_iter().for_each(|value| graph.output("", value).unwrap());
    graph
}

fn less(graph: &mut Graph, a: ValueId, b: ValueId) -> ValueId {
    graph.add(Comparison::new(ComparisonOperation::Less), &[a, b]).unwrap()
}

/// Goes through Fibonacci's numbers up to a bound. The body passes one value on as it is, and moves another.
pub fn fibonacci() -> Graph {
    let condition = graph(|g, [_, b, bound]| vec![less(g, b, bound)]);
    let body = graph(|g, [a, b, bound]| vec![b, binary(g, Add, a, b), bound]);
    graph(|g, [bound]| {
        let one = g.constant(vector(&[1.0]));
        g.add_node("fibonacci", While::new(condition.into(), body.into()), &[one, one, bound], &[]).unwrap()
    })
}

#[test]
fn a_loop_runs_until_its_condition_fails() {
    let mut session = session(fibonacci());
    assert_eq!(run(&mut session, &[&[50.0]]).unwrap(), [[34.0], [55.0], [50.0]]);
    assert_eq!(run(&mut session, &[&[0.0]]).unwrap(), [[1.0], [1.0], [0.0]]);
}

#[test]
fn a_loop_has_a_limit() {
    let mut options = Options::new(["cpu-ref"]);
    options.limits.iterations = 3;
    let mut session = compile_with(fibonacci(), &options).unwrap().session().unwrap();
    assert_eq!(run(&mut session, &[&[5.0]]).unwrap()[1], [5.0]);
    assert_eq!(
        run(&mut session, &[&[6.0]]).unwrap_err().to_string(),
        "layer 0 \"fibonacci\" (While) is past the limit of 3 loop iterations in one run"
    );
}

#[test]
fn a_branch_runs_one_graph_which_may_hold_a_loop() {
    let constant = Arc::new(graph(|g, [_]| vec![g.constant(vector(&[7.0])); 3]));
    let mut session = session(graph(|g, [a, b]| {
        let operands = [less(g, a, b), binary(g, Mul, a, b)];
        let results = g.add_node("", If::new(fibonacci().into(), constant), &operands, &[]).unwrap();
        vec![binary(g, Add, results[1], a)]
    }));
    assert_eq!(run(&mut session, &[&[2.0], &[5.0]]).unwrap(), [[15.0]]);
    assert_eq!(run(&mut session, &[&[5.0], &[2.0]]).unwrap(), [[12.0]]);
}
