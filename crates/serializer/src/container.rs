//! The three parts of a file: a header, the description of the network, and the data of its constants.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, Write};

use ulna_core::Buffer;

use crate::Error;

/// The version of the format that this release writes. It reads this one and all before it.
pub const VERSION: u32 = 2;

const MAGIC: &[u8; 4] = b"ULNA";
const HEADER: u64 = 24;
/// A cache line, and the widest vector.
pub const ALIGNMENT: u64 = 64;

/// Whether bytes begin as a `.ulna` file does, of any version.
pub fn is_ulna(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// The description and the data of a file.
pub fn open(file: &Buffer) -> Result<(Buffer, Buffer), Error> {
    if !is_ulna(file) {
        return Err(Error::NotUlna);
    }
    match u32::from_le_bytes(header_field(file, 4)?) {
        0 => return Err(Error::Damaged("there is no version 0 of the format".into())),
        1..=VERSION => {}
        later => return Err(Error::LaterVersion(later)),
    }
    let described = u64::from_le_bytes(header_field(file, 8)?);
    let stored = u64::from_le_bytes(header_field(file, 16)?);
    let start = HEADER.saturating_add(described).checked_next_multiple_of(ALIGNMENT).unwrap_or(u64::MAX);
    range(file, HEADER, described).zip(range(file, start, stored)).ok_or_else(|| {
        Error::Damaged(format!("it must have {} bytes, but has {}", start.saturating_add(stored), file.len()))
    })
}

fn header_field<const N: usize>(file: &[u8], at: usize) -> Result<[u8; N], Error> {
    let field = file.get(at..).and_then(<[u8]>::first_chunk).copied();
    field.ok_or_else(|| Error::Damaged(format!("it has only {} bytes", file.len())))
}

/// The bytes at a place that a file names, if they are there.
pub fn range(buffer: &Buffer, start: u64, length: u64) -> Option<Buffer> {
    buffer.slice(start.try_into().ok()?..start.checked_add(length)?.try_into().ok()?)
}

/// The data of a file that is to be written. It borrows the weights, so saving never holds them twice.
#[derive(Default)]
pub struct Data<'a> {
    pieces: Vec<Cow<'a, [u8]>>,
    length: u64,
    by_contents: HashMap<&'a [u8], u64>,
    /// Spares hashing the same weights for each round of an unrolled loop.
    by_address: HashMap<*const [u8], u64>,
}

impl<'a> Data<'a> {
    /// The offset of some bytes, which are added unless equal ones are there.
    pub fn place(&mut self, bytes: &'a [u8]) -> u64 {
        if let Some(&offset) = self.by_address.get(&std::ptr::from_ref(bytes)) {
            return offset;
        }
        let end = self.length.next_multiple_of(ALIGNMENT);
        let known = self.by_contents.len();
        let offset = *self.by_contents.entry(bytes).or_insert(end);
        if self.by_contents.len() > known {
            self.append(bytes.into());
        }
        self.by_address.insert(bytes, offset);
        offset
    }

    /// Adds some bytes, and gives their offset.
    pub fn append(&mut self, bytes: Cow<'a, [u8]>) -> u64 {
        let offset = self.length.next_multiple_of(ALIGNMENT);
        self.length = offset + bytes.len() as u64;
        self.pieces.push(bytes);
        offset
    }
}

/// A file that is ready to be written.
pub struct Contents<'a> {
    pub description: Vec<u8>,
    pub data: Data<'a>,
}

impl Contents<'_> {
    pub fn write(&self, mut file: impl Write) -> io::Result<()> {
        let described = self.description.len() as u64;
        let header = [&MAGIC[..], &VERSION.to_le_bytes(), &described.to_le_bytes(), &self.data.length.to_le_bytes()];
        file.write_all(&header.concat())?;
        file.write_all(&self.description)?;
        let mut position = HEADER + described;
        // The empty piece pads the description even if there is no data.
        for piece in [Cow::default()].iter().chain(&self.data.pieces) {
            let start = position.next_multiple_of(ALIGNMENT);
            file.write_all(&[0; ALIGNMENT as usize][..(start - position) as usize])?;
            file.write_all(piece)?;
            position = start + piece.len() as u64;
        }
        file.flush()
    }
}
