use std::sync::Arc;

use ulna_core::layers::{BinaryOperation::*, *};
use ulna_core::{BackendRegistry, DataType, Graph, Limit, Tensor, TensorInfo, ValueId};
use ulna_cpu_ref::CpuRef;
use ulna_runtime::{Options, explain};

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
fn a_profile_adds_up_the_rounds_of_each_step_within_a_loop() {
    let mut session = session(fibonacci());
    session.input_mut(0).unwrap().set_f32(&[50.0]).unwrap();
    let steps = session.profile().unwrap();
    let found = Vec::from_iter(steps.iter().map(|step| (step.layers[0], &*step.backend, step.bytes)));
    // Nine comparisons of two floats give a byte each, and eight sums a float each.
    assert_eq!(
        found,
        [("Comparison", "cpu-ref", 9 * 9), ("ElementwiseBinary", "cpu-ref", 8 * 12), ("While", "runtime", 0)]
    );
}

#[test]
fn a_loop_has_a_limit() {
    let mut options = Options::new(["cpu-ref"]);
    options.limits.iterations = 3;
    let mut session = compile_with(fibonacci(), &options).unwrap().session().unwrap();
    assert_eq!(run(&mut session, &[&[5.0]]).unwrap()[1], [5.0]);
    assert_eq!(
        run(&mut session, &[&[6.0]]).unwrap_err().to_string(),
        "layer 0 \"fibonacci\" (While) is past the limit of 3 loop iterations in one run; \
         `Limits::iterations`, given to `Loader::limits`, changes the limit"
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

/// Adds a loop of some rounds, whose body is given the round's number as an `int32[1]` and the other values.
fn repeat(
    outer: &mut Graph,
    rounds: i32,
    values: &[ValueId],
    advance: impl FnOnce(&mut Graph, ValueId, &[ValueId]) -> Vec<ValueId>,
) -> Vec<ValueId> {
    repeat_with(outer, rounds, Shapes::Fixed, values, advance)
}

#[derive(Clone, Copy, PartialEq)]
enum Shapes {
    Fixed,
    /// The loop also lists the numbers of its rounds, in a last result.
    Growing,
}

fn repeat_with(
    outer: &mut Graph,
    rounds: i32,
    shapes: Shapes,
    values: &[ValueId],
    advance: impl FnOnce(&mut Graph, ValueId, &[ValueId]) -> Vec<ValueId>,
) -> Vec<ValueId> {
    let mut operands = [&[integers(outer, &[0])], values].concat();
    let (mut condition, mut body) = (Graph::new(), Graph::new());
    let [tested, given] = [&mut condition, &mut body]
        .map(|graph| operands.iter().map(|&value| graph.input("", outer.info(value).clone())).collect::<Vec<_>>());
    let end = integers(&mut condition, &[rounds]);
    let goes_on = less(&mut condition, tested[0], end);
    condition.output("", goes_on).unwrap();
    let one = integers(&mut body, &[1]);
    let next = [vec![binary(&mut body, Add, given[0], one)], advance(&mut body, given[0], &given[1..])].concat();
    next.into_iter().for_each(|value| body.output("", value).unwrap());
    if shapes == Shapes::Growing {
        operands.push(integers(outer, &[]));
        let [_, list] = [&mut condition, &mut body].map(|graph| {
            let length = graph.dimension("length", 0);
            graph.input("", TensorInfo::sized([length], DataType::I32).unwrap())
        });
        let longer = body.add(Concat::new(0), &[list, given[0]]).unwrap();
        body.output("", longer).unwrap();
    }
    outer.add_node("", While::new(condition.into(), body.into()), &operands, &[]).unwrap().split_off(1)
}

fn integers(graph: &mut Graph, values: &[i32]) -> ValueId {
    graph.constant(Tensor::from_values([values.len()], values).unwrap())
}

/// Holds a loop over inputs of some shapes to its unrolled form, in two runs, also where a further value grows.
/// Counts the updates in place.
#[track_caller]
fn check_loop(shapes: &[&[usize]], advance: impl Fn(&mut Graph, ValueId, &[ValueId]) -> Vec<ValueId>) -> usize {
    const ROUNDS: i32 = 5;
    let [looped, unrolled] = [true, false].map(|looped| {
        let mut graph = Graph::new();
        let inputs: Vec<_> = shapes.iter().map(|shape| graph.input("", floats(shape))).collect();
        let results = match looped {
            true => repeat(&mut graph, ROUNDS, &inputs, &advance),
            false => (0..ROUNDS).fold(inputs, |values, round| {
                let round = integers(&mut graph, &[round]);
                advance(&mut graph, round, &values)
            }),
        };
        results.into_iter().for_each(|value| graph.output("", value).unwrap());
        graph
    });
    let mut numbers = (1..).map(|number| number as f32);
    let inputs: Vec<Vec<_>> =
        shapes.iter().map(|shape| numbers.by_ref().take(shape.iter().product()).collect()).collect();
    let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
    let (mut tested, expected) = (session(looped.clone()), run(&mut session(unrolled), &inputs).unwrap());
    assert_eq!(run(&mut tested, &inputs).unwrap(), expected);
    tested.run().unwrap();
    assert_eq!(tested.outputs().map(Tensor::to_f32).collect::<Vec<_>>(), expected);

    let mut graph = Graph::new();
    let values: Vec<_> = shapes.iter().map(|shape| graph.input("", floats(shape))).collect();
    for result in repeat_with(&mut graph, ROUNDS, Shapes::Growing, &values, &advance) {
        graph.output("", result).unwrap();
    }
    let (mut growing, expected) = (session(graph), [expected, vec![vec![0.0, 1.0, 2.0, 3.0, 4.0]]].concat());
    assert_eq!(run(&mut growing, &inputs).unwrap(), expected);
    assert_eq!(run(&mut growing, &inputs).unwrap(), expected);

    let explanation = explain(&looped, BackendRegistry::new().register(CpuRef::new()), &Options::new(["cpu-ref"]));
    explanation
        .unwrap()
        .layers()
        .iter()
        .filter(|layer| layer.path.get(1) == Some(&1) && layer.backend == Some("runtime"))
        .count()
}

fn update(graph: &mut Graph, target: ValueId, part: ValueId, begin: ValueId) -> ValueId {
    graph.add(DynamicUpdateSlice::new(), &[target, part, begin]).unwrap()
}

#[test]
fn a_body_may_give_its_inputs_a_result_or_a_constant_in_any_order() {
    for choice in 0..5usize.pow(3) {
        check_loop(&[&[1], &[1], &[1]], |g, _, v| {
            let sources = [v[0], v[1], v[2], binary(g, Sub, v[0], v[2]), g.constant(vector(&[7.0]))];
            [1, 5, 25].map(|place| sources[choice / place % 5]).into()
        });
    }
}

#[test]
fn an_update_in_place_writes_any_box_and_moves_it_to_fit() {
    for part in [[1, 3, 4], [2, 1, 4], [2, 2, 3], [3, 3, 1], [3, 3, 4], [1, 0, 4]] {
        let in_place = check_loop(&[&[3, 3, 4], &part], |g, round, v| {
            let (steps, offsets) = (integers(g, &[1, -1, 1]), integers(g, &[-1, 3, 0]));
            let moved = binary(g, Mul, round, steps);
            let begin = binary(g, Add, moved, offsets);
            vec![update(g, v[0], v[1], begin), binary(g, Add, v[1], v[1])]
        });
        assert_eq!(in_place, 1);
    }
}

#[test]
fn an_update_is_in_place_only_if_nothing_later_needs_the_old_values() {
    let read = |g: &mut Graph, list, round| g.add(Gather::new(), &[list, round]).unwrap();
    let shapes: &[&[usize]] = &[&[5], &[1]];
    let read_before = check_loop(shapes, |g, round, v| {
        let old = read(g, v[0], round);
        vec![update(g, v[0], v[1], round), old]
    });
    let read_after = check_loop(shapes, |g, round, v| vec![update(g, v[0], v[1], round), read(g, v[0], round)]);
    let twice = check_loop(shapes, |g, round, v| {
        let (once, first) = (update(g, v[0], v[1], round), integers(g, &[0]));
        let item = read(g, once, first);
        let item = binary(g, Add, item, v[1]);
        vec![update(g, once, item, first), item]
    });
    let also_given = check_loop(&[&[5], &[5], &[1]], |g, round, v| vec![update(g, v[0], v[2], round), v[0], v[2]]);
    let moved = check_loop(&[&[5], &[5], &[1]], |g, round, v| vec![v[1], update(g, v[0], v[2], round), v[2]]);
    assert_eq!([read_before, read_after, twice, also_given, moved], [1, 0, 2, 0, 1]);
}

#[test]
fn a_round_is_charged_only_for_the_slice_that_it_writes() {
    for shapes in [Shapes::Fixed, Shapes::Growing] {
        let mut graph = Graph::new();
        let values =
            [graph.input("", floats(&[100_000])), graph.input("", floats(&[1])), graph.input("", floats(&[200_000]))];
        let advance = |g: &mut Graph, round, v: &[ValueId]| vec![update(g, v[0], v[1], round), v[1], v[2]];
        let results = repeat_with(&mut graph, 1000, shapes, &values, advance);
        graph.output("", results[0]).unwrap();
        let outcome = |work| {
            let mut options = Options::new(["cpu-ref"]);
            options.limits.work = work;
            compile_with(graph.clone(), &options).unwrap().session().unwrap().run().map_err(|error| error.limit())
        };
        assert_eq!([outcome(6_000_000), outcome(500_000)], [Ok(()), Err(Some(Limit::Work))]);
    }
}

#[test]
fn only_a_counter_that_goes_up_by_one_spares_the_condition() {
    for (start, step, last, partitions) in [(2, 1, 7.0, 1), (7, 1, 7.0, 1), (9, 1, 9.0, 2), (2, 3, 8.0, 2)] {
        let mut outer = Graph::new();
        let first = integers(&mut outer, &[start]);
        let [condition, body] = [true, false].map(|is_condition| {
            let mut graph = Graph::new();
            let counter = graph.input("", outer.info(first).clone());
            let number = integers(&mut graph, &[if is_condition { 7 } else { step }]);
            let result =
                if is_condition { less(&mut graph, counter, number) } else { binary(&mut graph, Add, counter, number) };
            graph.output("", result).unwrap();
            Arc::new(graph)
        });
        let result = outer.add(While::new(condition, body), &[first]).unwrap();
        outer.output("", result).unwrap();
        let mut session = session(outer);
        assert_eq!(run(&mut session, &[]).unwrap(), [[last]]);
        assert_eq!(session.signature().partitions.len(), partitions);
    }
}

#[test]
fn a_dense_layer_leaves_a_loop_only_if_its_sequence_stays_the_same() {
    for changes in [false, true] {
        check_loop(&[&[5, 2, 3], &[2, 2]], |g, round, v| {
            let weights = g.constant(Tensor::from_values([2, 3], &[1.0f32, 2.0, 3.0, -1.0, 0.0, 4.0]).unwrap());
            let step = g.add(Gather::new(), &[v[0], round]).unwrap();
            let projected = g.add(FullyConnected::new(), &[step, weights]).unwrap();
            vec![if changes { binary(g, Add, v[0], v[0]) } else { v[0] }, binary(g, Sub, projected, v[1])]
        });
    }
}

#[test]
fn a_branch_gives_back_its_arguments_even_if_one_comes_twice_or_is_a_result() {
    let then = Arc::new(graph(|g, [a, b, c]| vec![binary(g, Mul, a, b), c]));
    let otherwise = Arc::new(graph(|g, [a, b, c]| vec![binary(g, Sub, c, b), a]));
    let mut session = session(graph(|g, [x, y]| {
        let operands = [less(g, x, y), x, x, y];
        let results = g.add_node("", If::new(then, otherwise), &operands, &[]).unwrap();
        vec![binary(g, Add, results[0], x), results[1]]
    }));
    assert_eq!(run(&mut session, &[&[3.0], &[5.0]]).unwrap(), [[12.0], [5.0]]);
    assert_eq!(run(&mut session, &[&[7.0], &[2.0]]).unwrap(), [[2.0], [7.0]]);
    assert_eq!(session.input(0).unwrap().to_f32(), [7.0]);
}

#[test]
fn a_branch_is_not_charged_for_a_copy_of_an_argument() {
    let large = floats(&[1 << 20]);
    let mut branch = Graph::new();
    let table = branch.input("", large.clone());
    let first = branch.add(Slice::new(vec![0], vec![1]), &[table]).unwrap();
    branch.output("", first).unwrap();
    let branch = Arc::new(branch);

    let mut graph = Graph::new();
    let flag = graph.input("", TensorInfo::new([1], DataType::Bool).unwrap());
    let table = graph.input("", large);
    let first = graph.add(If::new(Arc::clone(&branch), branch), &[flag, table]).unwrap();
    graph.output("", first).unwrap();
    // A copy costs a unit of work for every 64 bytes, which would be 65,536.
    let mut options = Options::new(["cpu-ref"]);
    options.limits.work = 10_000;
    compile_with(graph, &options).unwrap().session().unwrap().run().unwrap();
}
