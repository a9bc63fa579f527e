// Joins PIECES along the channels, or in runs of rows. Piece `i` reaches from STARTS[i] to STARTS[i + 1].

fn compute(item: u32, slice: u32) {
    var value: Value;
    for (var piece = 0u; piece < PIECES; piece++) { // unrolled
        let size = STARTS[piece + 1] - STARTS[piece];
        // Before the piece's start, `at` wraps round to more than its size.
        if !ALONG_CHANNELS {
            let at = item % STARTS[PIECES] - STARTS[piece];
            if at < size {
                value = load_piece(piece, slice, item / STARTS[PIECES] * size + at);
            }
        } else if STARTS[piece] % 4 == 0 {
            let at = slice * 4 - STARTS[piece];
            if at < size {
                value = load_piece(piece, at / 4, item);
            }
        } else {
            for (var lane = 0u; lane < 4; lane++) { // unrolled
                let at = slice * 4 + lane - STARTS[piece];
                if at < size {
                    value[lane] = load_piece(piece, at / 4, item)[at % 4];
                }
            }
        }
    }
    store(value, slice, item);
}
