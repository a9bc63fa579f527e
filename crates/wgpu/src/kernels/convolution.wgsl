// Convolutions of every kind and dense layers, as an implicit GEMM whose K is TAPS by K_SLICES vec4s. A thread keeps
// PIXELS by SLICES vec4 accumulators in registers.
//
// The threads of a workgroup take different pixels and the same output channels, so they all read the same weights.

var<workgroup> shares: array<Accumulator, select(ACCUMULATORS * SPLITS * LANES, 1, SPLITS == 1)>;

fn compute(thread: Thread) {
    let first_item = thread.across * PIXELS * LANES + thread.lane;
    let first_output = channel_block(thread.block) * SLICES;
    let first_input = select(0, min(first_output * 4 / GROUP_OUTPUTS * GROUP_INPUTS / 4, INPUT_SLICES - K_SLICES), GROUPED);

    var windows: array<Window, PIXELS>;
    for (var pixel = 0u; pixel < PIXELS; pixel++) { // unrolled
        windows[pixel] = window_at(min(first_item + pixel * LANES, ITEMS - 1));
    }

    var accumulators: array<Accumulator, ACCUMULATORS>;
    var input_sums: array<i32, PIXELS>;
    for (var tap = 0u; tap < TAPS; tap++) {
        var rows: array<u32, PIXELS>;
        for (var pixel = 0u; pixel < PIXELS; pixel++) { // unrolled
            rows[pixel] = input_row(windows[pixel], tap);
        }
        for (var k = thread.split; k < K_SLICES; k += SPLITS) {
            var factors: array<Factor, PIXELS>;
            for (var pixel = 0u; pixel < PIXELS; pixel++) { // unrolled
                let stored = input_stored((first_input + k) * INPUT_ROWS + readable(rows[pixel], PADDED));
                factors[pixel] = factor(stored, PADDED & (rows[pixel] == OUTSIDE));
                input_sums[pixel] += input_sum(factors[pixel]);
            }
            let first_weights = ((thread.block * TAPS + tap) * K_SLICES + k) * SLICES;
            for (var slice = 0u; slice < SLICES; slice++) { // unrolled
                let block = weights[first_weights + slice];
                for (var pixel = 0u; pixel < PIXELS; pixel++) { // unrolled
                    let at = slice * PIXELS + pixel;
                    accumulators[at] = multiply_add(accumulators[at], block, factors[pixel]);
                }
            }
        }
    }

    for (var at = 0u; at < ACCUMULATORS; at++) { // unrolled
        accumulators[at] = corrected(accumulators[at], input_sums[at % PIXELS], thread.block * SLICES + at / PIXELS);
    }

    if SPLITS > 1 {
        for (var at = 0u; at < ACCUMULATORS; at++) { // unrolled
            shares[(at * SPLITS + thread.split) * LANES + thread.lane] = accumulators[at];
        }
        workgroupBarrier();
        if thread.split > 0 {
            return;
        }
        for (var split = 1u; split < SPLITS; split++) {
            for (var at = 0u; at < ACCUMULATORS; at++) { // unrolled
                accumulators[at] += shares[(at * SPLITS + split) * LANES + thread.lane];
            }
        }
    }

    for (var pixel = 0u; pixel < PIXELS; pixel++) { // unrolled
        let row = output_row(windows[pixel], thread.block);
        if first_item + pixel * LANES < ITEMS && row != OUTSIDE {
            for (var slice = 0u; slice < SLICES; slice++) { // unrolled
                if WHOLE_BLOCKS || first_output + slice < OUTPUT_SLICES {
                    let phased_slice = thread.block * SLICES + slice;
                    let value = biased(accumulators[slice * PIXELS + pixel], first_output + slice, phased_slice);
                    epilogue(value, first_output + slice, row);
                }
            }
        }
    }
}
