// Element-wise layers that follow no other kernel are an epilogue alone.

fn compute(item: u32, slice: u32) {
    epilogue(slice, item);
}
