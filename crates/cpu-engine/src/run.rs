//! One task of a chain, in the memory that the workers of a run share.

use std::marker::PhantomData;
use std::ops::Range;
use std::time::{Duration, Instant};

use ulna_core::{BackendError, Inputs, Outputs, TensorInfo};

use crate::chain::Chain;
use crate::element::Elements;
use crate::lowered::Location;
use crate::program::CpuProgram;
use crate::route::Place;
use crate::task::{Part, Scratch, Source, Target, Task};
use crate::workspace::WorkerScratch;

/// The start of memory that the workers of one run write.
#[derive(Clone, Copy)]
pub struct Address(*mut u8);

// SAFETY: it is only an address. `Run::task` says why its uses do not conflict.
unsafe impl Send for Address {}
// SAFETY: likewise.
unsafe impl Sync for Address {}

/// The memory of one run, checked to be that of its program.
pub struct Run<'a> {
    program: &'a CpuProgram,
    inputs: Inputs<'a>,
    outputs: &'a [Address],
    arena: Address,
    written: PhantomData<&'a mut [u8]>,
}

impl<'a> Run<'a> {
    /// `addresses` is room for those of the outputs, so that a run allocates nothing.
    pub fn new(
        program: &'a CpuProgram,
        inputs: Inputs<'a>,
        mut outputs: Outputs<'a>,
        arena: &'a mut [u8],
        addresses: &'a mut Vec<Address>,
    ) -> Result<Self, BackendError> {
        let form = |info: &TensorInfo| (info.data_type(), info.elements());
        if !inputs.iter().map(|input| form(input.info())).eq(program.inputs.iter().copied())
            || !outputs.infos().map(form).eq(program.outputs.iter().copied())
        {
            return Err(BackendError::new("the tensors are not those that the partition was compiled for"));
        }
        assert!(arena.len() >= program.footprint.arena_bytes);
        addresses.clear();
        addresses.extend(outputs.bytes_mut().map(|bytes| Address(bytes.as_mut_ptr())));
        Ok(Self { program, inputs, outputs: addresses, arena: Address(arena.as_mut_ptr()), written: PhantomData })
    }

    /// Computes one task's share of a chain's result.
    ///
    /// # Safety
    /// The chain is the program's. Nothing runs meanwhile but other tasks of the same chain, and each only once. A
    /// chain writes only its result, which the arena keeps apart from all that the chain reads.
    pub unsafe fn task(&self, chain: &Chain, task: usize, worker: &mut WorkerScratch) -> Result<(), BackendError> {
        let (range, part) = chain.share_of(task);
        let last = chain.last();
        // SAFETY: no other task has this share, and the caller runs nothing else.
        let target = unsafe { self.target(&self.program.routes[last].output, range.clone(), part) };
        if chain.members.len() > 1 {
            return self.in_bands(chain, range, target, worker);
        }
        self.operation(last, range, None, target, &mut worker.memory, &mut worker.times)
    }

    /// Runs the members of a chain, each on the band that the one before has filled.
    #[inline(never)]
    fn in_bands(
        &self,
        chain: &Chain,
        range: Range<usize>,
        target: Target<'_>,
        worker: &mut WorkerScratch,
    ) -> Result<(), BackendError> {
        let WorkerScratch { memory, held, times, .. } = worker;
        let (mut memory, scratch) = memory.split_at_mut(chain.band_bytes.iter().sum());
        let bands = chain.bands(&self.program.graph, range.clone(), held);
        let mut previous = None;
        for (link, &bytes) in chain.band_bytes.iter().enumerate() {
            let (member, band) = (chain.members[link], &bands[link]);
            let Place { buffer, element_type, .. } = self.program.routes[member].output;
            let memory = memory.split_off_mut(..bytes).expect("the bands add up");
            let size = element_type.size();
            let in_place = band.advance(&mut held[link], memory, size, chain.rings[link]);
            let Range { start, end } = band.to_compute();
            let wrap = in_place.end.clamp(start, end);
            for (piece, front) in [(start..wrap, in_place.start), (wrap..end, in_place.end)] {
                if !piece.is_empty() {
                    let room = &mut memory[(piece.start - front) * size..(piece.end - front) * size];
                    self.operation(member, piece, previous, Target::new(element_type, room), scratch, times)?;
                }
            }
            let present = Elements::new(element_type, memory).slice(0..in_place.len());
            previous = Some((buffer, Source { present, start: in_place.start, is_ring: chain.rings[link].is_some() }));
        }
        self.operation(chain.last(), range, previous, target, scratch, times)
    }

    /// Runs one member of a chain. `band` is the buffer that the member before has filled, and what it holds.
    #[inline(always)]
    fn operation(
        &self,
        member: usize,
        range: Range<usize>,
        band: Option<(usize, Source<'_>)>,
        target: Target<'_>,
        scratch: &mut [u8],
        times: &mut [Duration],
    ) -> Result<(), BackendError> {
        if range.is_empty() {
            return Ok(());
        }
        let (op, places) = (&self.program.graph.ops[member], &self.program.routes[member].inputs[..]);
        let inputs = |input: usize| match band {
            Some((buffer, source)) if buffer == places[input].buffer => source,
            _ => self.source(&places[input]),
        };
        let timer = times.get_mut(member).map(|time| (time, Instant::now()));
        op.operation.run(Task { range, inputs: &inputs, target, scratch: Scratch(scratch) })?;
        if let Some((time, started)) = timer {
            *time += started.elapsed();
        }
        Ok(())
    }

    #[inline(always)]
    fn source(&self, place: &'a Place) -> Source<'_> {
        let bytes = match &place.location {
            Location::Input(index) => &self.inputs.get(*index).bytes()[place.bytes.clone()],
            Location::Constant(tensor) => &tensor.bytes()[place.bytes.clone()],
            // SAFETY: the elements lie there, and the running chain does not write what it reads.
            _ => unsafe { std::slice::from_raw_parts(self.address(place), place.bytes.len()) },
        };
        Source::new(Elements::new(place.element_type, bytes), 0)
    }

    /// # Safety
    /// Nothing else uses that part of the range for as long as the target lives.
    #[inline(always)]
    unsafe fn target(&self, place: &Place, range: Range<usize>, part: Part) -> Target<'_> {
        let size = place.element_type.size();
        assert!(range.start <= range.end && range.end.saturating_mul(size) <= place.bytes.len());
        let start = self.address(place).wrapping_add(range.start * size);
        // SAFETY: the range lies within the place, and the caller vouches for its use.
        unsafe { Target::shared(place.element_type, start, range.len(), part) }
    }

    /// The start of a place that operations write. All its bytes lie within an output or the arena.
    #[inline(always)]
    fn address(&self, place: &Place) -> *mut u8 {
        if let Location::Output(output) = place.location {
            return self.outputs[output].0.wrapping_add(place.bytes.start);
        }
        assert!(place.bytes.end <= self.program.footprint.arena_bytes);
        self.arena.0.wrapping_add(place.bytes.start)
    }
}
