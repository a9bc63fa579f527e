//! Another thread ends a run.

use std::sync::Arc;

use anyhow::Result;
use ulna::layers::*;
use ulna::{Backend, BackendOptions, Cancellation, CoreError, Graph, Limits, Loader, RuntimeError, Shared, Tensor};

use crate::{floats, single};

const CANCELLED: Result<(), RuntimeError> = Err(RuntimeError::Core(CoreError::Cancelled));

/// A loop that goes on for as long as its input is positive, and never changes that.
fn endless_loop() -> Result<Graph> {
    let mut condition = Graph::new();
    let operands = [condition.input("", floats(&[1])), condition.constant(Tensor::zeros(floats(&[1]))?)];
    let goes_on = condition.add(Comparison::new(ComparisonOperation::Greater), &operands)?;
    condition.output("", goes_on)?;
    let body = single(Activation::relu(), &[floats(&[1])]);
    Ok(single(While::new(Arc::new(condition), Arc::new(body)), &[floats(&[1])]))
}

#[test]
fn another_thread_ends_an_endless_loop_and_the_session_stays_usable() -> Result<()> {
    let mut limits = Limits::default();
    (limits.iterations, limits.work) = (u64::MAX, u64::MAX);
    let mut session = Loader::new().limits(limits).compile(endless_loop()?)?.session()?;
    let cancellation = session.cancellation();
    session.input_mut(0)?.set_f32(&[1.0])?;
    std::thread::scope(|scope| {
        let running = scope.spawn(|| session.run());
        std::thread::sleep(std::time::Duration::from_millis(20));
        cancellation.cancel();
        assert_eq!(running.join().unwrap(), CANCELLED);
    });
    session.input_mut(0)?.set_f32(&[-1.0])?;
    assert_eq!(session.run(), CANCELLED);
    cancellation.reset();
    session.run()?;
    assert_eq!(session.output(0)?.to_f32(), [-1.0]);
    Ok(())
}

#[test]
fn each_cpu_backends_executor_finds_the_flag_in_its_session() -> Result<()> {
    let graph = single(Activation::relu(), &[floats(&[64])]);
    let registry = ulna::registry();
    for id in ulna::default_backends() {
        let backend: &dyn Backend = &**registry.get(id).unwrap();
        let shared = Shared::default();
        let mut executor = backend.compile(&graph, &BackendOptions::default())?.executor_in(&shared)?;
        let (inputs, mut outputs) = ([Tensor::zeros(floats(&[64]))?], [Tensor::zeros(floats(&[64]))?]);
        executor.run(inputs[..].into(), &mut outputs)?;
        shared.get::<Cancellation>().cancel();
        assert!(
            executor.run(inputs[..].into(), &mut outputs).unwrap_err().kind() == ulna::ErrorKind::Cancelled,
            "{id}"
        );
    }
    Ok(())
}
