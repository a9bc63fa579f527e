// Convolutions of every kind, and dense layers. A thread keeps PIXELS by SLICES quads of sums in registers.
//
// The threads of a workgroup take different pixels and the same output channels, so they all read the same weights.
// A transposed convolution is one convolution for each of PHASES, whose results interleave.

const TAPS = FILTER.x * FILTER.y * FILTER.z;

var<workgroup> shares: array<Sum, select(SUMS * SPLITS * LANES, 1, SPLITS == 1)>;

fn compute(member: Member) {
    let first_item = member.across * PIXELS * LANES + member.lane;
    let first_output = member.block % CHANNEL_BLOCKS * SLICES;
    let first_input = min(first_output * 4 / GROUP_OUTPUTS * GROUP_INPUTS / 4, INPUT_SLICES - DEPTH);

    var windows: array<Window, PIXELS>;
    for (var pixel = 0u; pixel < PIXELS; pixel++) { // unrolled
        windows[pixel] = window_at(min(first_item + pixel * LANES, ITEMS - 1));
    }

    var sums: array<Sum, SUMS>;
    var tallies: array<i32, PIXELS>;
    for (var tap = 0u; tap < TAPS; tap++) {
        var rows: array<u32, PIXELS>;
        for (var pixel = 0u; pixel < PIXELS; pixel++) { // unrolled
            rows[pixel] = row_under(windows[pixel], coordinates(tap, FILTER));
        }
        for (var depth = member.split; depth < DEPTH; depth += SPLITS) {
            var factors: array<Factor, PIXELS>;
            for (var pixel = 0u; pixel < PIXELS; pixel++) { // unrolled
                let quad = input_quad((first_input + depth) * INPUT_ROWS + readable(rows[pixel]));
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

    let phase = coordinates(member.block / CHANNEL_BLOCKS, PHASES);
    for (var pixel = 0u; pixel < PIXELS; pixel++) { // unrolled
        let place = windows[pixel].position * vec3i(PHASES) + phase + SHIFT;
        if first_item + pixel * LANES < ITEMS && inside(place, RESULT) {
            let row = row_of(windows[pixel].image, place, RESULT);
            for (var slice = 0u; slice < SLICES; slice++) { // unrolled
                if OUTPUT_SLICES % SLICES == 0 || first_output + slice < OUTPUT_SLICES {
                    let sum = sums[slice * PIXELS + pixel];
                    finish(real_sum(sum, first_output + slice, member.block * SLICES + slice), first_output + slice, row);
                }
            }
        }
    }
}
