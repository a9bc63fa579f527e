use ulna_core::layers::{BinaryOperation::*, *};
use ulna_core::{DataType, Encoding, Graph, Network, Tensor, TensorInfo};
use ulna_runtime::Options;

use crate::{binary, compile_with, floats, run, session, vector};

/// Combines a state, which starts at 1, with the input. It gives the state before and after.
fn accumulator(operation: BinaryOperation) -> Graph {
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[1]));
    let before = graph.state("total", vector(&[1.0])).unwrap();
    let after = binary(&mut graph, operation, before, x);
    graph.update_state(before, after).unwrap();
    graph.output("before", before).unwrap();
    graph.output("after", after).unwrap();
    graph
}

#[test]
fn state_carries_on_until_a_reset() {
    let mut session = session(accumulator(Add));
    assert_eq!(run(&mut session, &[&[2.0]]).unwrap(), [[1.0], [3.0]]);
    assert_eq!(run(&mut session, &[]).unwrap(), [[3.0], [5.0]]);
    session.reset();
    assert_eq!(run(&mut session, &[]).unwrap(), [[1.0], [3.0]]);
}

#[test]
fn sessions_on_other_threads_have_their_own_state() {
    let model = &compile_with(accumulator(Add), &Options::new(["cpu-ref"])).unwrap();
    std::thread::scope(|scope| {
        for step in [1.0, 2.0, 3.0] {
            let mut session = model.session().unwrap();
            scope.spawn(move || {
                assert_eq!(model.inputs()[0].name, "x");
                (1..50).for_each(|n| assert_eq!(run(&mut session, &[&[step]]).unwrap()[1], [1.0 + n as f32 * step]));
            });
        }
    });
}

#[test]
fn signatures_share_state_and_keep_their_inputs() {
    let mut network = Network::new("add", accumulator(Add));
    network.add_signature("multiply", accumulator(Mul)).unwrap();
    let mut session = session(network);
    assert_eq!(run(&mut session, &[&[2.0]]).unwrap()[1], [3.0]);
    session.select("multiply").unwrap();
    assert_eq!(run(&mut session, &[&[10.0]]).unwrap()[1], [30.0]);
    session.select(0).unwrap();
    assert_eq!(run(&mut session, &[]).unwrap()[1], [32.0]);
}

#[test]
fn states_can_swap_and_a_failed_run_leaves_them() {
    let mut graph = Graph::new();
    let divisor = graph.input("divisor", TensorInfo::new([1], DataType::I32).unwrap());
    let [a, b] =
        [6, 8].map(|start| graph.state(start.to_string(), Tensor::from_values([1], &[start]).unwrap()).unwrap());
    graph.update_state(a, b).unwrap();
    graph.update_state(b, a).unwrap();
    let quotient = binary(&mut graph, Div, a, divisor);
    graph.output("quotient", quotient).unwrap();

    let mut session = session(graph);
    assert_eq!(run(&mut session, &[&[2.0]]).unwrap(), [[3.0]]);
    assert!(run(&mut session, &[&[0.0]]).unwrap_err().to_string().starts_with("cpu-ref: "));
    assert_eq!(run(&mut session, &[&[2.0]]).unwrap(), [[4.0]]);
    assert_eq!(run(&mut session, &[&[2.0]]).unwrap(), [[3.0]]);
}

#[test]
fn an_output_may_be_an_input_a_constant_read_again_or_listed_twice() {
    let mut graph = Graph::new();
    graph.input("unused", floats(&[1]));
    let x = graph.input("x", floats(&[1]));
    let constant = graph.constant(vector(&[1.0]));
    let sum = binary(&mut graph, Add, x, constant);
    let active = graph.add(Activation::relu(), &[sum]).unwrap();
    [sum, x, constant, active, sum].into_iter().for_each(|value| graph.output("", value).unwrap());
    assert_eq!(run(&mut session(graph), &[&[0.0], &[-3.0]]).unwrap(), [[-2.0], [-3.0], [1.0], [0.0], [-2.0]]);
}

#[test]
fn wrong_inputs_and_names_are_refused() {
    let quantized = |scale| TensorInfo::new([2], Encoding::quantized(DataType::I8, scale, 0)).unwrap();
    let mut graph = Graph::new();
    let x = graph.input("x", quantized(0.5));
    graph.output("y", x).unwrap();
    let mut session = session(graph);
    session.set_input("x", Tensor::from_values([2], &[2i8, 4]).unwrap()).unwrap();
    assert_eq!(run(&mut session, &[]).unwrap(), [[1.0, 2.0]]);

    let mut errors = vec![
        session.set_input("x", vector(&[1.0, 2.0])).unwrap_err(),
        session.set_input(0, Tensor::from_values([3], &[0i8; 3]).unwrap()).unwrap_err(),
        session.set_input(0, Tensor::zeros(quantized(0.25)).unwrap()).unwrap_err(),
        session.input_mut(1).unwrap_err(),
        session.output("z").unwrap_err(),
        session.select("other").unwrap_err(),
    ];
    *session.input_mut(0).unwrap() = vector(&[]);
    errors.push(session.run().unwrap_err());
    insta::assert_snapshot!(errors.iter().map(|error| format!("{error}\n")).collect::<String>());
}

#[test]
fn an_output_that_is_taken_outlives_the_next_run() {
    let mut session = session(accumulator(Add));
    run(&mut session, &[&[2.0]]).unwrap();
    let (before, address) = (session.output(0).unwrap().to_f32(), session.output(0).unwrap().bytes().as_ptr());
    let taken = session.take_output(0).unwrap();
    assert_eq!(taken.bytes().as_ptr(), address);
    assert_ne!(run(&mut session, &[&[3.0]]).unwrap()[0], before);
    assert_eq!(taken.to_f32(), before);
}
