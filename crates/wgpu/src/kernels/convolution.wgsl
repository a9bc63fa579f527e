// Convolutions of every kind, and dense layers. A thread keeps PIXELS by SLICES quads of sums in registers.
//
// The threads of a workgroup take different pixels and the same output channels, so they all read the same weights.

var<workgroup> shares: array<Sum, select(SUMS * SPLITS * LANES, 1, SPLITS == 1)>;

fn compute(member: Member) {
    let first_item = member.across * PIXELS * LANES + member.lane;
    let first_output = channel_block(member.block) * SLICES;
    let first_input = select(0, min(first_output * 4 / GROUP_OUTPUTS * GROUP_INPUTS / 4, INPUT_SLICES - DEPTH), GROUPED);

    var windows: array<Window, PIXELS>;
    for (var pixel = 0u; pixel < PIXELS; pixel++) { // unrolled
        windows[pixel] = window_at(min(first_item + pixel * LANES, ITEMS - 1));
    }

    var sums: array<Sum, SUMS>;
    var tallies: array<i32, PIXELS>;
    for (var tap = 0u; tap < TAPS; tap++) {
        var rows: array<u32, PIXELS>;
        for (var pixel = 0u; pixel < PIXELS; pixel++) { // unrolled
            rows[pixel] = input_row(windows[pixel], tap);
        }
        for (var depth = member.split; depth < DEPTH; depth += SPLITS) {
            var factors: array<Factor, PIXELS>;
            for (var pixel = 0u; pixel < PIXELS; pixel++) { // unrolled
                let quad = input_quad((first_input + depth) * INPUT_ROWS + readable(rows[pixel], PADDED));
                factors[pixel] = factor(quad, PADDED & (rows[pixel] == OUTSIDE));
                tallies[pixel] += tally(factors[pixel]);
            }
            let first_weights = ((member.block * TAPS + tap) * DEPTH + depth) * SLICES;
            for (var slice = 0u; slice < SLICES; slice++) { // unrolled
                let block = weights[first_weights + slice];
                for (var pixel = 0u; pixel < PIXELS; pixel++) { // unrolled
                    sums[slice * PIXELS + pixel] = multiply_add(sums[slice * PIXELS + pixel], block, factors[pixel]);
                }
            }
        }
    }

    for (var sum = 0u; sum < SUMS; sum++) { // unrolled
        sums[sum] = corrected(sums[sum], tallies[sum % PIXELS], member.block * SLICES + sum / PIXELS);
    }

    if SPLITS > 1 {
        for (var sum = 0u; sum < SUMS; sum++) { // unrolled
            shares[(sum * SPLITS + member.split) * LANES + member.lane] = sums[sum];
        }
        workgroupBarrier();
        if member.split > 0 {
            return;
        }
        for (var split = 1u; split < SPLITS; split++) {
            for (var sum = 0u; sum < SUMS; sum++) { // unrolled
                sums[sum] += shares[(sum * SPLITS + split) * LANES + member.lane];
            }
        }
    }

    for (var pixel = 0u; pixel < PIXELS; pixel++) { // unrolled
        let row = output_row(windows[pixel], member.block);
        if first_item + pixel * LANES < ITEMS && row != OUTSIDE {
            for (var slice = 0u; slice < SLICES; slice++) { // unrolled
                if WHOLE_BLOCKS || first_output + slice < OUTPUT_SLICES {
                    let sum = sums[slice * PIXELS + pixel];
                    finish(real_sum(sum, first_output + slice, member.block * SLICES + slice), first_output + slice, row);
                }
            }
        }
    }
}
