//! Runs a program in a session's workspace: chain after chain, each as tasks for the workers.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use ulna_core::{BackendError, Cancellation, Executor, Inputs, Outputs, Program, Shared, Step, Tensor};

use crate::profile;
use crate::program::CpuProgram;
use crate::run::{Address, Run};
use crate::workspace::{WorkerScratch, Workspace};

/// Empty until the session's first executor is made.
type SessionWorkspace = Mutex<Option<Workspace>>;

impl Program for CpuProgram {
    fn executor(self: Arc<Self>) -> Result<Box<dyn Executor>, BackendError> {
        self.executor_in(&Shared::default())
    }

    fn executor_in(self: Arc<Self>, session: &Shared) -> Result<Box<dyn Executor>, BackendError> {
        let workspace = session.get::<SessionWorkspace>();
        match &mut *lock(&workspace) {
            Some(current) => current.grow(self.footprint, &self.helpers)?,
            none => *none = Some(Workspace::new(self.footprint, self.helpers.clone())?),
        }
        let addresses = Vec::with_capacity(self.outputs.len());
        Ok(Box::new(CpuExecutor { program: self, workspace, addresses, cancellation: session.get() }))
    }

    fn arena_bytes(&self) -> Option<usize> {
        Some(self.footprint.bytes())
    }

    fn added_arena_bytes(&self) -> Option<usize> {
        Some(self.added_bytes)
    }
}

struct CpuExecutor {
    program: Arc<CpuProgram>,
    workspace: Arc<SessionWorkspace>,
    addresses: Vec<Address>,
    cancellation: Arc<Cancellation>,
}

impl Executor for CpuExecutor {
    fn run(&mut self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<(), BackendError> {
        self.run_into(inputs, outputs.into())
    }

    fn run_into(&mut self, inputs: Inputs<'_>, outputs: Outputs<'_>) -> Result<(), BackendError> {
        let mut workspace = lock(&self.workspace);
        let workspace = workspace.as_mut().expect("it was made with the executor");
        run_chains(&self.program, workspace, &mut self.addresses, &self.cancellation, inputs, outputs, || {})
    }

    fn profile(&mut self, inputs: Inputs<'_>, outputs: &mut [Tensor]) -> Result<Vec<Step>, BackendError> {
        let mut workspace = lock(&self.workspace);
        let workspace = workspace.as_mut().expect("it was made with the executor");
        let program = &*self.program;
        workspace.scratch.iter().for_each(|worker| lock(worker).times = vec![Duration::ZERO; program.graph.ops.len()]);
        let mut marks = Vec::with_capacity(program.chains.len() + 1);
        marks.push(Instant::now());
        let mark = || marks.push(Instant::now());
        let outcome =
            run_chains(program, workspace, &mut self.addresses, &self.cancellation, inputs, outputs.into(), mark);
        let times: Vec<_> = workspace.scratch.iter().map(|worker| std::mem::take(&mut lock(worker).times)).collect();
        outcome.map(|()| profile::steps(program, &marks, &times))
    }
}

/// Runs all chains, and calls `after_each` when one is finished.
fn run_chains(
    program: &CpuProgram,
    workspace: &mut Workspace,
    addresses: &mut Vec<Address>,
    cancellation: &Cancellation,
    inputs: Inputs<'_>,
    outputs: Outputs<'_>,
    mut after_each: impl FnMut(),
) -> Result<(), BackendError> {
    let Workspace { arena, scratch, workers, epoch, .. } = workspace;
    let run = Run::new(program, inputs, outputs, arena, addresses)?;
    let failure = OnceLock::new();
    workers.follow_fork();
    // Held from one chain of a single task to the next: a lock costs as much as a small operation.
    let mut own = None;
    for chain in &program.chains {
        let _span = tracing::trace_span!("chain", name = program.name_of(chain)).entered();
        *epoch += 1;
        let work = |task: usize, worker: &mut WorkerScratch| {
            cancellation.check()?;
            if std::mem::replace(&mut worker.epoch, *epoch) != *epoch {
                worker.held[..chain.band_bytes.len()].fill(0..0);
            }
            // SAFETY: each task is run once below, and all are finished before the next chain begins.
            let outcome = unsafe { run.task(chain, task, worker) };
            // After a failure, what the bands hold is unfinished.
            outcome.inspect_err(|_| worker.epoch = 0)
        };
        if chain.tasks() == 1 {
            work(0, own.get_or_insert_with(|| lock(&scratch[0])))?;
        } else {
            own = None;
            workers.for_each(chain.tasks(), &|task, worker| {
                if let Err(error) = work(task, &mut lock(&scratch[worker])) {
                    failure.get_or_init(|| error);
                }
            });
            failure.get().cloned().map_or(Ok(()), Err)?;
        }
        after_each();
    }
    Ok(())
}

/// A panic leaves nothing behind these locks that a later run relies on.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
