use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ulna_core::semantics::tolerance::F16_ARITHMETIC;
use ulna_core::{Backend, BackendError, BackendOptions, Tensor};

use crate::Case;
use crate::cases::{self, Precision};

/// How many failures are shown with their layers. The others get one line each.
const DETAILED_FAILURES: usize = 5;

/// A choice of cases.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Suite {
    seed: u64,
    only: String,
    float: f32,
    allow_f16: bool,
}

impl Suite {
    /// All cases of the seed 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// Other cases of the same kinds.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Only the cases whose [`Case::name`] contains a text, such as `Convolution2d I8` or `graph:`.
    pub fn only(mut self, text: impl Into<String>) -> Self {
        self.only = text.into();
        self
    }

    /// Allows floats to be off by at least this share of the largest value, for a device with coarser arithmetic.
    pub fn float_tolerance(mut self, share: f32) -> Self {
        self.float = share;
        self
    }

    /// Lets the backend compute in `f16`, and allows for the errors of a few such layers.
    pub fn allow_f16(self) -> Self {
        Self { allow_f16: true, float: self.float.max(3.0 * F16_ARITHMETIC as f32), ..self }
    }

    /// The cases, made one at a time.
    pub fn cases(&self) -> impl Iterator<Item = Case> {
        cases::all(self.seed, &self.only).map(|mut case| {
            case.tolerance.float = case.tolerance.float.max(self.float);
            case
        })
    }

    /// Runs every case whose layers the backend takes, and skips the others.
    pub fn run(&self, backend: &dyn Backend) -> Report {
        let mut report = Report::default();
        for case in self.cases() {
            let count = report.counts.entry(case.kind).or_default().entry(case.precision).or_default();
            count.offered += 1;
            if case.graph.nodes().all(|node| backend.supports(node).is_ok()) {
                count.taken += 1;
                let outcome = catch_unwind(AssertUnwindSafe(|| check(backend, &case, self.allow_f16)));
                if let Err(fault) = outcome.unwrap_or_else(|_| Err(BackendError::new("it panicked"))) {
                    report.failures.push((case, fault));
                }
            }
        }
        report
    }
}

fn check(backend: &dyn Backend, case: &Case, allow_f16: bool) -> Result<(), BackendError> {
    let run = |threads: usize, runs: &[&[Tensor]]| {
        let mut options = BackendOptions::with_threads(threads);
        options.allow_f16 = allow_f16;
        run(backend, case, &options, runs)
    };
    let (own, other) = (&case.inputs[..], &case.other_inputs()[..]);
    let alone = run(1, &[own, other])?;
    case.check(&alone[0])?;
    // In this order, each set of inputs meets both a new executor and one that holds the other's intermediates.
    let threaded = run(3, &[other, own])?;
    for (inputs, alone, threaded) in [(own, &alone[0], &threaded[1]), (other, &alone[1], &threaded[0])] {
        if alone != threaded {
            let threads_matter = run(1, &[inputs])? != run(3, &[inputs])?;
            return Err(BackendError::new(if threads_matter {
                "a run with three threads gives other bytes than one with a single thread"
            } else {
                "a second run gives other bytes than a first on the same inputs: an output or an intermediate is stale"
            }));
        }
    }
    Ok(())
}

/// The outputs of each run of one executor.
fn run(
    backend: &dyn Backend,
    case: &Case,
    options: &BackendOptions,
    runs: &[&[Tensor]],
) -> Result<Vec<Vec<Tensor>>, BackendError> {
    let mut executor = backend.compile(&case.graph, options)?.executor()?;
    let one_run = |(number, &inputs): (u8, &&[Tensor])| {
        let outputs = case.graph.outputs().iter().map(|output| Tensor::zeros(case.graph.info(output.value).clone()));
        let mut outputs: Vec<_> = outputs.collect::<Result<_, _>>()?;
        // Whatever a backend does not write will differ from run to run.
        outputs.iter_mut().for_each(|output| output.bytes_mut().fill(number));
        executor.run(inputs.into(), &mut outputs)?;
        Ok(outputs)
    };
    (0..).zip(runs).map(one_run).collect()
}

#[derive(Clone, Copy, Debug, Default)]
struct Count {
    offered: usize,
    taken: usize,
}

/// What a backend took, and where it failed. It prints as a table and a list.
#[derive(Debug, Default)]
#[must_use]
pub struct Report {
    counts: BTreeMap<&'static str, BTreeMap<Precision, Count>>,
    failures: Vec<(Case, BackendError)>,
}

impl Report {
    /// How many cases of a [`Case::kind`] the backend took.
    pub fn taken(&self, kind: &str) -> usize {
        self.counts.get(kind).map_or(0, |counts| counts.values().map(|count| count.taken).sum())
    }

    /// Each case that failed, with what was wrong.
    pub fn failures(&self) -> &[(Case, BackendError)] {
        &self.failures
    }

    /// Panics with the whole report if a case failed, or if the backend took none.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.failures.is_empty() && self.counts.keys().any(|kind| self.taken(kind) > 0), "\n{self}");
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (kind, counts) in &self.counts {
            write!(f, "{kind:<28}")?;
            counts.iter().try_for_each(|(precision, n)| write!(f, " {precision:?} {}/{}", n.taken, n.offered))?;
            writeln!(f)?;
        }
        for (position, (case, fault)) in self.failures.iter().enumerate() {
            writeln!(f, "FAILED {}: {fault}", case.name)?;
            if position < DETAILED_FAILURES {
                write!(f, "{case}")?;
            }
        }
        let taken: usize = self.counts.keys().map(|kind| self.taken(kind)).sum();
        write!(f, "{} of the {taken} cases taken failed", self.failures.len())
    }
}
