//! The transforms of Winograd's convolutions F(2×2, 3×3) and F(4×4, 3×3), on the points 0, ±1, (±2) and ∞.
//!
//! A tile of `size` by `size` results needs `(size + 2)²` input pixels, and as many multiplications for each pair of channels.

use ulna_core::layers::Clamp;

use super::{for_vectors, read};
use crate::Simd;

/// The filter's transform: one row for each point.
pub fn filter_transform(size: usize) -> &'static [[f32; 3]] {
    const TWO: [[f32; 3]; 4] = [[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]];
    const FOUR: [[f32; 3]; 6] = [
        [1.0 / 4.0, 0.0, 0.0],
        [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
        [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
        [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
        [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
        [0.0, 0.0, 1.0],
    ];
    if size == 2 { &TWO } else { &FOUR }
}

/// The inverse of [`filter_transform`]: the points whose weighted sum is one of the three taps, each with its factor.
pub fn tap_from_points(size: usize, tap: usize) -> &'static [(usize, f32)] {
    const TWO: [&[(usize, f32)]; 3] = [&[(0, 1.0)], &[(1, 1.0), (2, -1.0)], &[(3, 1.0)]];
    const FOUR: [&[(usize, f32)]; 3] = [&[(0, 4.0)], &[(1, -3.0), (2, 3.0)], &[(5, 1.0)]];
    if size == 2 { TWO[tap] } else { FOUR[tap] }
}

/// How many times greater a tile's energy, the sum of its squares, may be than that of one window in it.
///
/// The transforms mix all of a tile's pixels, which leaves each result an error of about 1e-5 of the tile's norm times a
/// weight. A ratio of 32 in norms keeps that below 4e-4 of what the result's own window gives.
const GREATEST_ENERGY_RATIO: f32 = 1024.0;

pub struct InputTile<'a> {
    /// 2 or 4.
    pub size: usize,
    pub channels: usize,
    /// The image rows under the tile; empty above and below the image.
    pub rows: [&'a [f32]; 6],
    /// The pixel under the tile's first column, which may be left of the image.
    pub left: isize,
    /// One pixel of padding.
    pub zeros: &'a [f32],
    /// Gets the channels of each point, `plane` floats apart.
    pub points: &'a mut [f32],
    pub plane: usize,
    /// What each channel's squares count for in an energy.
    pub gains: &'a [f32],
    /// If it is given, gets bit `y * size + x` for each result that a value outside its window would reach.
    pub unreliable: Option<&'a mut u16>,
}

#[inline(always)]
pub fn input<S: Simd>(s: S, tile: &mut InputTile<'_>) {
    if tile.size == 2 { input_of::<S, 4>(s, tile) } else { input_of::<S, 6>(s, tile) }
}

#[inline(always)]
fn input_of<S: Simd, const N: usize>(s: S, tile: &mut InputTile<'_>) {
    let (channels, plane) = (tile.channels, tile.plane);
    assert!(channels >= S::LANES);
    let points = tile.points[..(N * N - 1) * plane + channels].as_mut_ptr();
    let mut pixels = [[tile.zeros[..channels].as_ptr(); N]; N];
    for y in 0..N {
        for x in 0..N {
            let start = (tile.left + x as isize) * channels as isize;
            if start >= 0 && start as usize + channels <= tile.rows[y].len() {
                pixels[x][y] = tile.rows[y].as_ptr().wrapping_offset(start);
            }
        }
    }
    for_vectors!(channel in channels, S::LANES => {
        let mut half = [[s.splat(0.0); N]; N];
        for x in 0..N {
            for y in 0..N {
                // SAFETY: each pixel has `channels` floats.
                half[x][y] = unsafe { s.load(pixels[x][y].add(channel)) };
            }
            half[x] = spread(s, half[x]);
        }
        for y in 0..N {
            let line = spread(s, across::<S, N, N>(&half, y));
            for x in 0..N {
                // SAFETY: `points` was checked to reach the last point's channels.
                unsafe { s.store(points.add((y * N + x) * plane + channel), line[x]) };
            }
        }
    });
    if let Some(unreliable) = &mut tile.unreliable {
        // SAFETY: each pixel has `channels` floats.
        **unreliable = unsafe { unreliable_results(s, &pixels, &tile.gains[..channels]) };
    }
}

/// See [`InputTile::unreliable`]. Next to NaN, an infinity or a value whose square overflows, that is all of them.
///
/// # Safety
/// Each pixel has as many floats as `gains`, which are at least a vector.
#[inline(always)]
unsafe fn unreliable_results<S: Simd, const N: usize>(s: S, pixels: &[[*const f32; N]; N], gains: &[f32]) -> u16 {
    let mut border = s.splat(0.0);
    let mut centre = [[s.splat(0.0); 2]; 2];
    for_vectors!(channel in gains.len(), S::LANES => {
        let gain = read(s, &gains[channel..]);
        for x in 0..N {
            let mut column = s.splat(0.0);
            for y in 0..N {
                // SAFETY: the caller vouches for the pixels.
                let value = unsafe { s.load(pixels[x][y].add(channel)) };
                match (x.wrapping_sub(N / 2 - 1), y.wrapping_sub(N / 2 - 1)) {
                    (x @ 0..2, y @ 0..2) => centre[x][y] = s.mul_add(s.mul(value, value), gain, centre[x][y]),
                    _ => column = s.mul_add(value, value, column),
                }
            }
            border = s.mul_add(column, gain, border);
        }
    });
    // Each window holds one of the four central pixels, and as a rule each of those has enough energy by itself.
    let (mut total, mut least) = (s.sum_lanes(border), f32::INFINITY);
    for pixel in 0..4 {
        let energy = s.sum_lanes(centre[pixel / 2][pixel % 2]);
        total += energy;
        least = least.min(energy);
    }
    if !total.is_finite() {
        return u16::MAX;
    }
    if total / GREATEST_ENERGY_RATIO <= least {
        return 0;
    }
    let mut energies = [[0.0; N]; N];
    for x in 0..N {
        for y in 0..N {
            let mut sum = s.splat(0.0);
            for_vectors!(channel in gains.len(), S::LANES => {
                // SAFETY: the caller vouches for the pixels.
                let value = unsafe { s.load(pixels[x][y].add(channel)) };
                sum = s.mul_add(s.mul(value, value), read(s, &gains[channel..]), sum);
            });
            energies[x][y] = s.sum_lanes(sum);
        }
    }
    windows_below(&energies, total / GREATEST_ENERGY_RATIO)
}

/// A bit for each window whose pixels' energies, given column by column, add up to less than a threshold.
fn windows_below<const N: usize>(energies: &[[f32; N]; N], threshold: f32) -> u16 {
    let (size, mut bits) = (N - 2, 0);
    for x in 0..size {
        let rows: [f32; N] = std::array::from_fn(|y| energies[x][y] + energies[x + 1][y] + energies[x + 2][y]);
        for y in 0..size {
            bits |= u16::from(rows[y] + rows[y + 1] + rows[y + 2] < threshold) << (y * size + x);
        }
    }
    bits
}

/// Element `index` of each line.
#[inline(always)]
fn across<S: Simd, const N: usize, const M: usize>(lines: &[[S::Vector; M]; N], index: usize) -> [S::Vector; N] {
    let mut result = [lines[0][index]; N];
    for line in 0..N {
        result[line] = lines[line][index];
    }
    result
}

/// The input's transform along one axis.
#[inline(always)]
fn spread<S: Simd, const N: usize>(s: S, d: [S::Vector; N]) -> [S::Vector; N] {
    let mut t = d;
    if N == 4 {
        (t[0], t[1], t[2], t[3]) = (s.sub(d[0], d[2]), s.add(d[1], d[2]), s.sub(d[2], d[1]), s.sub(d[1], d[3]));
    } else {
        let (four, minus_four) = (s.splat(4.0), s.splat(-4.0));
        let even = s.mul_add(d[2], minus_four, d[4]);
        let odd = s.mul_add(d[1], minus_four, d[3]);
        (t[1], t[2]) = (s.add(even, odd), s.sub(even, odd));
        let (even, odd) = (s.sub(d[4], d[2]), s.sub(d[3], d[1]));
        (t[3], t[4]) = (s.mul_add(odd, s.splat(2.0), even), s.mul_add(odd, s.splat(-2.0), even));
        t[0] = s.mul_add(s.sub(d[0], d[2]), four, even);
        t[5] = s.mul_add(odd, minus_four, s.sub(d[5], d[3]));
    }
    t
}

pub struct OutputTile<'a> {
    /// 2 or 4.
    pub size: usize,
    pub channels: usize,
    /// The channels of each point, `plane` floats apart.
    pub points: &'a [f32],
    pub plane: usize,
    /// From the tile's first pixel on. Its rows are `stride` floats apart.
    pub output: &'a mut [f32],
    /// What is added, laid out as the output is.
    pub residual: Option<&'a [f32]>,
    pub stride: usize,
    /// How many of the tile's rows and columns lie within the image.
    pub extent: [usize; 2],
    pub clamp: Clamp,
}

#[inline(always)]
pub fn output<S: Simd>(s: S, tile: &mut OutputTile<'_>) {
    if tile.size == 2 { output_of::<S, 4, 2>(s, tile) } else { output_of::<S, 6, 4>(s, tile) }
}

#[inline(always)]
fn output_of<S: Simd, const N: usize, const SIZE: usize>(s: S, tile: &mut OutputTile<'_>) {
    let OutputTile { channels, plane, stride, extent: [height, width], clamp, .. } = *tile;
    assert!(channels >= S::LANES && height > 0);
    let points = tile.points[..(N * N - 1) * plane + channels].as_ptr();
    let reach = (height - 1) * stride + width * channels;
    let output = tile.output[..reach].as_mut_ptr();
    let residual = tile.residual.map(|all| all[..reach].as_ptr());
    for_vectors!(channel in channels, S::LANES => {
        let mut half = [[s.splat(0.0); SIZE]; N];
        for x in 0..N {
            let mut line = [s.splat(0.0); N];
            for y in 0..N {
                // SAFETY: `points` was checked to reach the last point's channels.
                line[y] = unsafe { s.load(points.add((y * N + x) * plane + channel)) };
            }
            half[x] = collect(s, line);
        }
        for y in 0..SIZE {
            let mut line: [_; SIZE] = collect(s, across::<S, N, SIZE>(&half, y));
            for x in 0..SIZE {
                if y < height && x < width {
                    let at = y * stride + x * channels + channel;
                    // SAFETY: `at` and the vector after it lie within `reach`.
                    unsafe {
                        if let Some(residual) = residual {
                            line[x] = s.add(line[x], s.load(residual.add(at)));
                        }
                        s.store(output.add(at), s.clamp(line[x], clamp.min, clamp.max));
                    }
                }
            }
        }
    });
}

/// The output's transform along one axis.
#[inline(always)]
fn collect<S: Simd, const N: usize, const SIZE: usize>(s: S, m: [S::Vector; N]) -> [S::Vector; SIZE] {
    let (even, odd) = (s.add(m[1], m[2]), s.sub(m[1], m[2]));
    let mut y = [s.add(m[0], even); SIZE];
    if N == 4 {
        y[1] = s.sub(odd, m[3]);
    } else {
        let (far_even, far_odd) = (s.add(m[3], m[4]), s.sub(m[3], m[4]));
        y[0] = s.add(y[0], far_even);
        y[1] = s.mul_add(far_odd, s.splat(2.0), odd);
        y[2] = s.mul_add(far_even, s.splat(4.0), even);
        y[3] = s.add(s.mul_add(far_odd, s.splat(8.0), odd), m[5]);
    }
    y
}
