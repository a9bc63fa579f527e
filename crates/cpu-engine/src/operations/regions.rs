//! The pooling of regions of images.

use ulna_core::BackendError;
use ulna_core::layers::RoiAlign;

use super::{Operation, Properties, Role, same_rows};
use crate::task::Task;

/// Inputs: the images, `count` regions, and the checked position of each region's image.
pub struct RegionPooling {
    pub layer: RoiAlign,
    pub images: [usize; 4],
    pub count: usize,
}

/// The samples of one bin along one axis.
struct Samples {
    region_start: f32,
    bin_length: f32,
    bin: usize,
    count: usize,
    /// The image's size along the axis.
    extent: usize,
}

impl Samples {
    /// The two pixels that a sample blends, with their weights. A sample outside the image is zero.
    fn taps(&self, sample: usize) -> [(usize, f32); 2] {
        let within_bin = (sample as f32 + 0.5) / self.count as f32;
        let position = self.region_start + (self.bin as f32 + within_bin) * self.bin_length;
        if !(-1.0..=self.extent as f32).contains(&position) {
            return [(0, 0.0); 2];
        }
        let last = self.extent - 1;
        let position = position.clamp(0.0, last as f32);
        let (first, fraction) = ((position as usize).min(last), position - position as u32 as f32);
        [(first, 1.0 - fraction), (last.min(first + 1), fraction)]
    }
}

impl RegionPooling {
    /// `axis` is 0 for the height, and 1 for the width.
    fn samples(&self, region: [f32; 4], axis: usize, bin: usize) -> Samples {
        let layer = &self.layer;
        let offset = if layer.half_pixel_centers { 0.5 } else { 0.0 };
        let (start, end) = (region[1 - axis] * layer.scale - offset, region[3 - axis] * layer.scale - offset);
        let length = if layer.half_pixel_centers { end - start } else { (end - start).max(1.0) };
        let bin_length = length / layer.size[axis] as f32;
        let count = match layer.samples {
            0 => bin_length.ceil().min(RoiAlign::MOST_SAMPLES as f32) as usize,
            count => count,
        };
        Samples { region_start: start, bin_length, bin, count, extent: self.images[axis + 1] }
    }

    /// Computes all channels of one bin.
    fn pool(&self, image: &[f32], rows: &Samples, columns: &Samples, results: &mut [f32]) {
        let (channels, samples) = (results.len(), rows.count * columns.count);
        // Any number wins over NaN.
        results.fill(if self.layer.max && samples > 0 { f32::NAN } else { 0.0 });
        let share = if self.layer.max { 1.0 } else { 1.0 / samples as f32 };
        for row in 0..rows.count {
            let row_taps = rows.taps(row);
            for column in 0..columns.count {
                let [(left, left_weight), (right, right_weight)] = columns.taps(column);
                for (y, weight) in row_taps {
                    let line = &image[y * columns.extent * channels..];
                    let pixels = [&line[left * channels..], &line[right * channels..]];
                    self.accumulate(pixels, [share * weight * left_weight, share * weight * right_weight], results);
                }
            }
        }
    }

    /// Takes two weighted pixels into the results. Inlined, its loops would be copied several times.
    #[inline(never)]
    fn accumulate(&self, [left, right]: [&[f32]; 2], weights: [f32; 2], results: &mut [f32]) {
        for (result, (a, b)) in results.iter_mut().zip(left.iter().zip(right)) {
            let (a, b) = (a * weights[0], b * weights[1]);
            *result = if self.layer.max { result.max(a).max(b) } else { *result + a + b };
        }
    }
}

impl Operation for RegionPooling {
    fn name(&self) -> String {
        "region pooling f32".into()
    }

    fn properties(&self) -> Properties {
        Properties::new(Role::Arithmetic, self.images[3], 5.0)
    }

    fn run(&self, task: Task<'_>) -> Result<(), BackendError> {
        let [batch, height, width, channels] = self.images;
        let images = task.input::<f32>(0, 0..batch * height * width * channels);
        let regions: &[[f32; 4]] = task.input(1, 0..4 * self.count).as_chunks().0;
        let owners = task.input::<i32>(2, 0..self.count);
        let [bins_down, bins_across] = self.layer.size;
        let bins = same_rows(task.range, channels, 1);
        for (bin, results) in bins.zip(task.target.into_slice().chunks_exact_mut(channels)) {
            let region = bin / (bins_down * bins_across);
            let rows = self.samples(regions[region], 0, bin / bins_across % bins_down);
            let columns = self.samples(regions[region], 1, bin % bins_across);
            self.pool(&images[owners[region] as usize * height * width * channels..], &rows, &columns, results);
        }
        Ok(())
    }
}
