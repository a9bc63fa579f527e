//! A session gives its working memory back.

use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Weak};

use ulna_core::layers::Activation;
use ulna_core::{Backend, BackendError, BackendRegistry, Executor, Graph, Inputs, Program, Shared, Tensor};
use ulna_cpu_ref::CpuRef;
use ulna_runtime::{Model, Options};

use crate::backend::compiling;
use crate::{floats, run};

#[derive(Default)]
struct Arena;

/// A program that keeps an arena in the session, and tells the test of it.
struct WithArena {
    inner: Arc<dyn Program>,
    arenas: Sender<Weak<Arena>>,
}

struct ArenaUser {
    inner: Box<dyn Executor>,
    _arena: Arc<Arena>,
}

impl Program for WithArena {
    fn executor(self: Arc<Self>) -> Result<Box<dyn Executor>, BackendError> {
        self.executor_in(&Shared::default())
    }

    fn executor_in(self: Arc<Self>, session: &Shared) -> Result<Box<dyn Executor>, BackendError> {
        let arena = session.get::<Arena>();
        self.arenas.send(Arc::downgrade(&arena)).unwrap();
        Ok(Box::new(ArenaUser { inner: Arc::clone(&self.inner).executor()?, _arena: arena }))
    }
}

impl Executor for ArenaUser {
    fn run(&mut self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<(), BackendError> {
        self.inner.run(inputs, outputs)
    }
}

#[test]
fn an_arena_is_freed_when_its_last_user_releases_it() {
    let mut graph = Graph::new();
    let x = graph.input("x", floats(&[2]));
    let y = graph.add(Activation::relu(), &[x]).unwrap();
    graph.output("y", y).unwrap();
    let (sender, arenas) = channel();
    let mut registry = BackendRegistry::new();
    registry.register(compiling("own", move |graph, options| {
        Ok(Arc::new(WithArena { inner: CpuRef::new().compile(graph, options)?, arenas: sender.clone() }))
    }));
    let mut session = Model::compile(&graph.into(), &registry, &Options::new(["own"])).unwrap().session().unwrap();
    let (mut handle, cancellation) = (session.handle(0).unwrap(), session.cancellation());
    run(&mut session, &[&[-1.0, 2.0]]).unwrap();
    let arena = arenas.try_recv().unwrap();

    session.release_memory();
    assert!(arena.upgrade().is_some());
    handle.release_memory();
    assert!(arena.upgrade().is_none());

    assert_eq!(session.output(0).unwrap().to_f32(), [0.0, 2.0]);
    assert_eq!(run(&mut session, &[&[3.0, -4.0]]).unwrap(), [[3.0, 0.0]]);
    cancellation.cancel();
    assert!(session.handle(0).unwrap().run().is_err());
}
