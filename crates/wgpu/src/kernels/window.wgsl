// Windows that slide over images of three axes: depth, height and width. Unused axes have size 1.

struct Window {
    image: u32,
    // The window's place among the POSITIONS.
    position: vec3i,
}

fn volume(extent: vec3u) -> u32 {
    return extent.x * extent.y * extent.z;
}

fn coordinates(index: u32, extent: vec3u) -> vec3i {
    return vec3i(vec3u(index / (extent.y * extent.z), index / extent.z, index) % extent);
}

fn inside(pixel: vec3i, extent: vec3u) -> bool {
    return all(vec3u(pixel) < extent);
}

fn row_of(image: u32, pixel: vec3i, extent: vec3u) -> u32 {
    return ((image * extent.x + u32(pixel.x)) * extent.y + u32(pixel.y)) * extent.z + u32(pixel.z);
}

fn window_at(item: u32) -> Window {
    return Window(item / volume(POSITIONS), coordinates(item, POSITIONS));
}

fn pixel_under(window: Window, tap: vec3i) -> vec3i {
    return window.position * STRIDE + ORIGIN + tap * DILATION;
}

// The input's row under a tap, or OUTSIDE.
fn row_under(window: Window, tap: vec3i) -> u32 {
    let pixel = pixel_under(window, tap);
    return select(OUTSIDE, row_of(window.image, pixel, IMAGE), !PADDED | inside(pixel, IMAGE));
}
