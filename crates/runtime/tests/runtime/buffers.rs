//! Borrowed memory, bound outputs, and handles of signatures.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ulna_core::layers::*;
use ulna_core::{
    BackendError, BackendRegistry, DataType, Executor, Graph, Inputs, Network, Program, Tensor, TensorInfo,
};
use ulna_runtime::{Borrow, Error, Model, Options, Session};

use crate::backend::compiling;
use crate::{binary, compile_with, floats, run, session, sized, vector};

fn doubling() -> Graph {
    let mut graph = Graph::new();
    let length = graph.dimension("length", 1);
    let x = graph.input("x", sized(&[length]));
    let y = binary(&mut graph, BinaryOperation::Add, x, x);
    graph.output("y", y).unwrap();
    graph
}

#[test]
fn a_run_reads_and_writes_the_callers_slices_and_leaves_its_own_tensors() -> Result<(), Error> {
    let mut session = session(doubling());
    assert_eq!(run(&mut session, &[&[4.0]])?, [[8.0]]);
    let mut room = [-1f32; 4];
    let mut borrows = [Borrow::input("x", &[3], &[1f32, 2.0, 3.0]), Borrow::output("y", &mut room)];
    session.run_with(&mut borrows)?;
    assert_eq!(borrows[1].shape().as_deref(), Some(&[3][..]));
    assert_eq!(room, [2.0, 4.0, 6.0, -1.0]);
    assert_eq!(session.output(0)?.to_f32(), [8.0]);
    assert_eq!(run(&mut session, &[])?, [[8.0]]);
    Ok(())
}

#[test]
fn a_slice_that_does_not_suit_is_refused() {
    let (mut session, mut short, values) = (session(doubling()), [0f32; 2], [1f32; 3]);
    let cases = [
        (vec![Borrow::input(0, &[3], &values), Borrow::output(0, &mut short)], "takes 12 bytes, but the slice has 8"),
        (vec![Borrow::input(0, &[2], &values)], "takes 8 bytes, but the slice has 12"),
        (vec![Borrow::input(0, &[1], &[1i32])], "the slice holds int32"),
        (vec![Borrow::input(0, &[3], &values), Borrow::input(0, &[3], &values)], "given twice"),
        (vec![Borrow::input(0, &[1, 3], &values)], "must be float32["),
    ];
    for (mut borrows, expected) in cases {
        let message = session.run_with(&mut borrows).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
        assert_eq!(run(&mut session, &[]).unwrap(), [[0.0]]);
    }
}

fn bound(graph: Graph) -> Result<Session, Error> {
    let mut options = Options::new(["cpu-ref"]);
    options.bindings.push(("present".into(), "past".into()));
    compile_with(graph, &options)?.session()
}

/// Writes an item into a cache of three, and gives that under some names, and its sum.
fn caching(names: &[&str], is_staged: bool) -> Result<Session, Error> {
    let mut graph = Graph::new();
    let (item, position) = (graph.input("item", floats(&[1])), graph.input("at", TensorInfo::new([1], DataType::I32)?));
    let past = graph.input("past", floats(&[3]));
    if is_staged {
        graph.read_sizes(position)?;
    }
    let present = graph.add(DynamicUpdateSlice::new(), &[past, item, position])?;
    let sum = graph.add(Reduce::new(ReduceOperation::Sum), &[present])?;
    names.iter().try_for_each(|&name| graph.output(name, present))?;
    graph.output("sum", sum)?;
    bound(graph)
}

#[test]
fn a_bound_cache_is_updated_where_it_lies_and_outlasts_a_failed_run() -> Result<(), Error> {
    for is_staged in [false, true] {
        let mut session = caching(&["present"], is_staged)?;
        let address = session.input_mut("past")?.bytes().as_ptr();
        assert_eq!(run(&mut session, &[&[5.0], &[0.0]])?, [vec![5.0, 0.0, 0.0], vec![5.0]]);
        assert_eq!(session.output("present")?.bytes().as_ptr(), address);
        assert!(session.run_with(&mut [Borrow::output("sum", &mut [0f32; 0])]).is_err());
        assert_eq!(run(&mut session, &[&[7.0], &[2.0]])?, [vec![5.0, 0.0, 7.0], vec![12.0]]);
        assert_eq!(session.input_mut("past")?.bytes().as_ptr(), address);
    }
    Ok(())
}

#[test]
fn a_bound_cache_that_is_also_another_output_is_copied_there() -> Result<(), Error> {
    for is_staged in [false, true] {
        let (mut session, mut copy) = (caching(&["copy", "present"], is_staged)?, [0f32; 3]);
        run(&mut session, &[&[5.0], &[0.0]])?;
        session.run_with(&mut [Borrow::input("at", &[1], &[1i32]), Borrow::output("copy", &mut copy)])?;
        assert_eq!(copy, [5.0, 5.0, 0.0]);
        assert_eq!(session.output("present")?.to_f32(), copy);
    }
    Ok(())
}

#[test]
fn a_bound_cache_grows_and_a_failed_run_leaves_it() -> Result<(), Error> {
    let mut graph = Graph::new();
    let (table, length) = (graph.constant(vector(&[10.0, 20.0])), graph.dimension("length", 0));
    let (token, past) =
        (graph.input("token", TensorInfo::new([1], DataType::I32)?), graph.input("past", sized(&[length])));
    let item = graph.add(Gather::new(), &[table, token])?;
    let present = graph.add(Concat::new(0), &[past, item])?;
    graph.output("present", present)?;
    let mut session = bound(graph)?;
    assert_eq!(run(&mut session, &[&[1.0]])?, [[20.0]]);
    assert!(run(&mut session, &[&[2.0]]).is_err());
    assert_eq!(run(&mut session, &[&[0.0]])?, [[20.0, 10.0]]);
    assert!(bound(doubling()).unwrap_err().to_string().contains("no signature has both"));
    Ok(())
}

#[test]
fn handles_have_their_own_inputs_and_share_the_state() -> Result<(), Error> {
    let step = |operation| {
        let mut graph = Graph::new();
        let (x, total) =
            (graph.input("x", floats(&[1])), graph.state("total", Tensor::zeros(floats(&[1])).unwrap()).unwrap());
        let next = binary(&mut graph, operation, total, x);
        graph.update_state(total, next).and_then(|()| graph.output("total", next)).map(|()| graph)
    };
    let mut network = Network::new("add", step(BinaryOperation::Add)?);
    network.add_signature("multiply", step(BinaryOperation::Mul)?)?;
    let mut add = session(network);
    let mut multiply = add.handle("multiply")?;
    assert_eq!(run(&mut add, &[&[2.0]])?, [[2.0]]);
    assert_eq!(run(&mut multiply, &[&[5.0]])?, [[10.0]]);
    assert_eq!(run(&mut add, &[])?, [[12.0]]);
    assert_eq!(multiply.output(0)?.to_f32(), [10.0]);
    Ok(())
}

/// Gives ones, in tensors of its own, and never frees those that it was given. It panics at a negative input.
struct Keeper;

impl Program for Keeper {
    fn executor(self: Arc<Self>) -> Result<Box<dyn Executor>, BackendError> {
        Ok(Box::new(Self))
    }
}

impl Executor for Keeper {
    fn run(&mut self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<(), BackendError> {
        assert!(inputs.get(0).to_f32()[0] >= 0.0);
        let given = std::mem::replace(&mut outputs[0], vector(&[1.0; 2]));
        assert!(!given.is_borrowed());
        std::mem::forget(given);
        Ok(())
    }
}

#[test]
fn a_backend_that_keeps_its_outputs_or_panics_leaves_the_callers_memory_alone() -> Result<(), Error> {
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[2]));
    let y = graph.add(Activation::relu(), &[x])?;
    graph.output("y", y)?;
    let mut registry = BackendRegistry::new();
    registry.register(compiling("keeper", |_, _| Ok(Arc::new(Keeper))));
    let mut session = Model::compile(&graph.into(), &registry, &Options::new(["keeper"]))?.session()?;
    let mut output = [0f32; 2];
    session.run_with(&mut [Borrow::output("y", &mut output)])?;
    assert_eq!(output, [1.0; 2]);

    let borrows = &mut [Borrow::input("x", &[2], &[-1f32; 2]), Borrow::output("y", &mut output)];
    assert!(catch_unwind(AssertUnwindSafe(|| session.run_with(borrows))).is_err());
    assert!(!session.input("x")?.is_borrowed() && !session.output("y")?.is_borrowed());
    session.run()?;
    assert_eq!(session.output("y")?.to_f32(), [1.0; 2]);
    Ok(())
}
