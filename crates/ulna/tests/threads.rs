//! Eight threads run sessions of one model and of different ones. It is a program of its own, so that nothing else
//! takes memory meanwhile. With `ULNA_SOAK_SECONDS` set, it goes on for that long.

use std::io::{Write, stderr};
use std::sync::Barrier;
use std::time::{Duration, Instant};

use ulna::{Loader, Model, Session, Tensor};
use ulna_conformance::Suite;

const THREADS: usize = 8;
const ROUNDS: usize = 8;
/// For the allocator's own caches. The sessions that are made and dropped take many times that.
const SLACK_KIB: u64 = 8 << 10;

struct Subject {
    model: Model,
    inputs: Vec<Tensor>,
    answers: Vec<Tensor>,
}

impl Subject {
    fn new(name: &str, threads: usize) -> Self {
        let case = Suite::new().only(name).cases().next().unwrap_or_else(|| panic!("there is no case {name}"));
        let model = Loader::new().threads(threads).compile(case.graph).unwrap();
        let mut subject = Self { model, inputs: case.inputs, answers: Vec::new() };
        let mut session = subject.session();
        session.run().unwrap();
        subject.answers = session.outputs().cloned().collect();
        subject
    }

    fn session(&self) -> Session {
        let mut session = self.model.session().unwrap();
        self.inputs.iter().enumerate().for_each(|(at, input)| session.set_input(at, input.clone()).unwrap());
        session
    }

    fn answers_as_before(&self, session: &mut Session) -> bool {
        session.run().is_ok() && session.outputs().eq(&self.answers)
    }
}

/// The memory that the process has in use, where the system tells.
fn resident_kib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.trim().strip_suffix(" kB")?.parse().ok()
}

#[test]
fn answers_are_identical_and_memory_is_flat() {
    let seconds = std::env::var("ULNA_SOAK_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let names = [
        "graph:bottleneck F32",
        "graph:large_dense I8",
        "graph:attention F32",
        "graph:pyramid U8",
        "Lstm F32",
        "FakeQuantization F32",
    ];
    let subjects: Vec<_> = names.iter().zip([2, 3, 1].repeat(9)).map(|(name, n)| Subject::new(name, n)).collect();
    // Each thread keeps one session of the first model, and makes a new one of another model in every round.
    let phase = |least: Duration| {
        let barrier = Barrier::new(THREADS);
        let work = |thread: usize| {
            let mut kept = subjects[0].session();
            barrier.wait();
            let start = Instant::now();
            let rounds = (0..).take_while(|&round| round < ROUNDS || start.elapsed() < least);
            let round = |round: usize| {
                let other = &subjects[(thread + round) % subjects.len()];
                assert!(subjects[0].answers_as_before(&mut kept) && other.answers_as_before(&mut other.session()));
            };
            rounds.map(round).count()
        };
        let runs: usize = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..THREADS).map(|thread| scope.spawn(move || work(thread))).collect();
            threads.into_iter().map(|thread| 2 * thread.join().unwrap()).sum()
        });
        (runs, resident_kib())
    };
    let (_, before) = phase(Duration::ZERO);
    let (runs, after) = phase(Duration::from_secs(seconds));
    println!("{runs} runs; {before:?} KiB resident before, {after:?} after");
    let (Some(before), Some(after)) = (before, after) else {
        // The test harness would hide `eprintln!`.
        return stderr().write_all(b"skipped: this system does not tell how much memory is in use\n").unwrap();
    };
    assert!(after <= before + SLACK_KIB);
}
