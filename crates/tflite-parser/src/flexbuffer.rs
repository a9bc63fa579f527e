//! The options of custom operators. The `flexbuffers` crate has no verifier and panics on damaged bytes, so the one
//! form that is needed, a map of numbers, is read here.

use std::collections::BTreeMap;
use std::ffi::CStr;

use ulna_import::Result;

use crate::tensors::size;

const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const MAP: u8 = 9;
const BOOL: u8 = 26;
/// Keys may overlap, so without a bound a few bytes could stand for any amount of text.
const LONGEST_KEY: usize = 64;

/// The options that are numbers or bools, by name.
pub struct Options<'a>(BTreeMap<&'a str, f64>);

impl<'a> Options<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        Ok(Self(numbers(bytes).ok_or("its options are not a FlexBuffer map")?))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// False if it is left out.
    pub fn flag(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|&value| value != 0.0)
    }

    pub fn float(&self, name: &str) -> Result<f32> {
        self.number(name).map(|value| value as f32)
    }

    pub fn size(&self, name: &str) -> Result<usize> {
        size(self.number(name)? as i64)
    }

    fn number(&self, name: &str) -> Result<f64> {
        Ok(*self.0.get(name).ok_or_else(|| format!("option {name} is missing"))?)
    }
}

fn little_endian(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    let word = bytes.get(at..)?.get(..width)?;
    Some(word.iter().rfold(0, |high, &low| high << 8 | u64::from(low)))
}

/// The entries of a map that are numbers or bools; `None` if the bytes are no map.
fn numbers(bytes: &[u8]) -> Option<BTreeMap<&str, f64>> {
    let word = |at, width| little_endian(bytes, at, width);
    let count = |at, width| usize::try_from(word(at, width)?).ok().filter(|&count| count <= bytes.len());
    // Offsets point backwards.
    let follow = |at: usize, width| at.checked_sub(count(at, width)?);

    // A tag is a type above the logarithm of a width. The root is at the end.
    let &[tag, root_width] = bytes.last_chunk().filter(|[tag, _]| tag >> 2 == MAP)?;
    let (root_width, width) = (usize::from(root_width), 1 << (tag & 3));
    let values = follow(bytes.len().checked_sub(2 + root_width)?, root_width)?;
    // Before the values come the offset of the keys, their width and their number; after them, their tags.
    let header = values.checked_sub(3 * width)?;
    let keys = follow(header, width)?;
    let key_width = count(header + width, width).filter(|&width| width <= 8)?;
    let entries = count(header + 2 * width, width)?;

    let mut numbers = BTreeMap::new();
    for entry in 0..entries {
        let text = &bytes[follow(keys + entry * key_width, key_width)?..];
        let Ok(key) = CStr::from_bytes_until_nul(&text[..text.len().min(LONGEST_KEY)]) else { continue };
        let bits = word(values + entry * width, width)?;
        let unused = 64 - 8 * width;
        let number = match (bytes.get(values + entries * width + entry)? >> 2, width) {
            (INT, _) => ((bits << unused) as i64 >> unused) as f64,
            (UINT | BOOL, _) => bits as f64,
            (FLOAT, 4) => f32::from_bits(bits as u32).into(),
            (FLOAT, 8) => f64::from_bits(bits),
            _ => continue,
        };
        numbers.insert(key.to_str().ok()?, number);
    }
    Some(numbers)
}
