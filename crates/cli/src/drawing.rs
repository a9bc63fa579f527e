//! `ulna run --draw`: what was found, over the image.

use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use image::{DynamicImage, ImageFormat, Rgb, RgbImage};
use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster, get_raster_width};
use ulna_support::{Detection, Keypoint, Mask};

use crate::files;
use crate::findings::Findings;
use crate::report::name_of;

type Colour = [u8; 3];

/// Light enough for black text, and far enough apart to tell classes by.
const COLOURS: [Colour; 8] = [
    [80, 220, 100],
    [255, 200, 40],
    [90, 190, 255],
    [255, 120, 200],
    [255, 140, 70],
    [70, 230, 220],
    [190, 160, 255],
    [210, 230, 80],
];
const FONT: (FontWeight, RasterHeight) = (FontWeight::Regular, RasterHeight::Size20);
/// A keypoint with a lower score is hidden, or outside the image.
const LEAST_KEYPOINT_SCORE: f32 = 0.3;
/// The keypoints of the 17 of a human pose that limbs join.
const LIMBS: [[usize; 2]; 12] =
    [[5, 6], [5, 7], [7, 9], [6, 8], [8, 10], [5, 11], [6, 12], [11, 12], [11, 13], [13, 15], [12, 14], [14, 16]];

/// The format that a file's name asks for.
pub fn format(path: &Path) -> Result<ImageFormat> {
    let format = ImageFormat::from_extension(files::extension(path)).filter(ImageFormat::writing_enabled);
    format.with_context(|| format!("{}: the name of the drawing must end in .png, .jpg, .bmp or .webp", path.display()))
}

pub fn draw(image: &DynamicImage, findings: &Findings<'_>, path: &Path) -> Result<()> {
    let mut canvas = Canvas { pixels: image.to_rgb8(), zoom: i64::from(image.width().max(image.height()) / 1000 + 1) };
    let best = findings.classes.iter().flatten().next().and_then(|classes| classes.first());
    let has_shapes = findings.detections.is_some() || findings.keypoints.is_some() || findings.mask.is_some();
    ensure!(
        has_shapes || best.is_some(),
        "--draw needs outputs of boxes, keypoints, a mask or classes, and the model's are none that Ulna knows"
    );
    if let Some((mask, _)) = &findings.mask {
        canvas.mask(mask);
    }
    findings.keypoints.iter().for_each(|found| canvas.keypoints(&found.points, COLOURS[0]));
    // The best go on top, and no box over a label.
    let detections = || findings.detections.iter().flatten().rev();
    detections().for_each(|detection| canvas.outline(detection));
    for Detection { class, label, score, bounds, .. } in detections() {
        canvas.label(
            canvas.at(bounds[0], bounds[1]),
            &format!("{} {score:.2}", name_of(label.as_deref(), *class)),
            colour(*class),
        );
    }
    if !has_shapes && let Some(best) = best {
        canvas.label(
            [0; 2],
            &format!("{} {:.2}", name_of(best.label, best.scored.class), best.scored.score),
            COLOURS[0],
        );
    }
    let mut contents = Cursor::new(Vec::new());
    canvas.pixels.write_to(&mut contents, format(path)?)?;
    files::write(path, contents.get_ref())
}

fn colour(class: usize) -> Colour {
    COLOURS[class % COLOURS.len()]
}

struct Canvas {
    pixels: RgbImage,
    /// Lines and letters grow with the image.
    zoom: i64,
}

impl Canvas {
    fn size(&self) -> [i64; 2] {
        [self.pixels.width().into(), self.pixels.height().into()]
    }

    /// The pixel at shares of the width and the height. One far outside is brought near.
    fn at(&self, x: f32, y: f32) -> [i64; 2] {
        [0, 1].map(|axis| ([x, y][axis].clamp(-1.0, 2.0) * self.size()[axis] as f32) as i64)
    }

    /// Paints a rectangle, as far as it is inside.
    fn fill(&mut self, [left, top]: [i64; 2], [right, bottom]: [i64; 2], colour: Colour, opacity: f32) {
        let [width, height] = self.size();
        for y in top.max(0)..bottom.min(height) {
            for x in left.max(0)..right.min(width) {
                let Rgb(pixel) = &mut self.pixels[(x as u32, y as u32)];
                *pixel = [0, 1, 2]
                    .map(|at| (f32::from(pixel[at]) * (1.0 - opacity) + f32::from(colour[at]) * opacity).round() as u8);
            }
        }
    }

    fn dot(&mut self, centre: [i64; 2], radius: i64, colour: Colour) {
        self.fill(centre.map(|at| at - radius * self.zoom), centre.map(|at| at + radius * self.zoom), colour, 1.0);
    }

    fn line(&mut self, from: [i64; 2], to: [i64; 2], colour: Colour) {
        let steps = (to[0] - from[0]).abs().max((to[1] - from[1]).abs()).max(1);
        (0..=steps).for_each(|step| {
            self.dot([0, 1].map(|axis| from[axis] + (to[axis] - from[axis]) * step / steps), 1, colour)
        });
    }

    fn outline(&mut self, detection: &Detection) {
        let [left, top, right, bottom] = detection.bounds;
        let corners = [self.at(left, top), self.at(right, top), self.at(right, bottom), self.at(left, bottom)];
        (0..4).for_each(|side| self.line(corners[side], corners[(side + 1) % 4], colour(detection.class)));
        self.keypoints(&detection.keypoints, colour(detection.class));
    }

    fn keypoints(&mut self, points: &[Keypoint], colour: Colour) {
        let place = |point: &Keypoint| {
            point.score.is_none_or(|score| score >= LEAST_KEYPOINT_SCORE).then(|| self.at(point.x, point.y))
        };
        let places: Vec<_> = points.iter().map(place).collect();
        if places.len() == 17 {
            for [from, to] in LIMBS {
                if let (Some(from), Some(to)) = (places[from], places[to]) {
                    self.line(from, to, colour);
                }
            }
        }
        places.iter().flatten().for_each(|&place| self.dot(place, if points.len() > 100 { 1 } else { 3 }, colour));
    }

    fn mask(&mut self, mask: &Mask) {
        let (size, columns) = (self.size(), mask.size[0]);
        let corner = |cell: [usize; 2]| [0, 1].map(|axis| cell[axis] as i64 * size[axis] / mask.size[axis] as i64);
        for (at, &class) in mask.classes.iter().enumerate().filter(|&(_, &class)| class > 0) {
            let cell = [at % columns, at / columns];
            self.fill(corner(cell), corner(cell.map(|at| at + 1)), colour(class - 1), 0.5);
        }
    }

    /// Black text on a colour, above a corner where there is room.
    fn label(&mut self, corner: [i64; 2], text: &str, colour: Colour) {
        let (zoom, letters) = (self.zoom, Vec::from_iter(text.chars().take(80)));
        let [advance, height] = [get_raster_width(FONT.0, FONT.1), FONT.1.val()].map(|pixels| pixels as i64 * zoom);
        let width = advance * letters.len() as i64 + 6 * zoom;
        let [left, top] = [(corner[0] - zoom).min(self.size()[0] - width).max(0), (corner[1] - height).max(0)];
        self.fill([left, top], [left + width, top + height], colour, 1.0);
        let rasters =
            letters.iter().filter_map(|&letter| get_raster(letter, FONT.0, FONT.1).or(get_raster('?', FONT.0, FONT.1)));
        for (position, raster) in (0..).zip(rasters) {
            for (y, row) in (0..).zip(raster.rows()) {
                for (x, &ink) in (3..).zip(row) {
                    let pixel = [left + position * advance + x * zoom, top + y * zoom];
                    self.fill(pixel, pixel.map(|at| at + zoom), [0; 3], f32::from(ink) / 255.0);
                }
            }
        }
    }
}
