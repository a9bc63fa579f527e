//! NumPy's `.npy` files.

use std::fmt;
use std::io::{self, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, TypeStr, WriteOptions, WriterBuilder};
use ulna::{DataType, Limit, Limits, Shape, Tensor, TensorInfo};

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// A file whose header has been read.
pub struct Array<R> {
    header: NpyHeader,
    element: TypeStr,
    data: R,
}

impl<R: Read> Array<R> {
    pub fn open(mut data: R) -> Result<Self> {
        let header = read_header(&mut data).context("the .npy header is damaged")?;
        let DType::Plain(element) = header.dtype() else { bail!("expected an array of numbers, found one of records") };
        let array = Self { header, element, data };
        let (kind, size) = array.element();
        let holds_numbers = match kind {
            TypeChar::Bool | TypeChar::Int | TypeChar::Uint | TypeChar::Float => size <= 8,
            TypeChar::Complex => size <= 16,
            _ => false,
        };
        ensure!(kind != TypeChar::Object, "the array holds Python's objects; save strings with `astype(str)`");
        ensure!(holds_numbers || array.holds_text(), "expected an array of numbers of at most 64 bits, found {array}");
        Ok(array)
    }

    pub fn holds_text(&self) -> bool {
        matches!(self.element.type_char(), TypeChar::UnicodeStr | TypeChar::ByteStr)
    }

    /// The whole array, in its own type.
    pub fn into_tensor(self, limits: &Limits) -> Result<Tensor> {
        let (shape, (kind, size)) = (Shape::new(self.shape())?, self.element());
        limits.check(Limit::TensorBytes, (shape.elements() as u64).saturating_mul(size.max(1) as u64), &self)?;
        if self.holds_text() {
            limits.check_tensor(&TensorInfo::new(shape, DataType::String)?, "the array")?;
            let mut bytes = vec![0; shape.elements() * size];
            self.read_into(&mut bytes)?;
            let texts = (0..shape.elements()).map(|at| decode(&bytes[at * size..][..size], kind));
            return Ok(Tensor::from_strings(shape, texts.collect::<Result<Vec<_>>>()?)?);
        }
        let own = DataType::NUMPY.iter().copied().find(|data_type| data_type.to_string() == self.type_name());
        let mut tensor =
            Tensor::zeros(TensorInfo::new(shape, own.with_context(|| format!("no tensor holds {self}"))?)?)?;
        self.read_into(tensor.bytes_mut())?;
        Ok(tensor)
    }

    pub fn shape(&self) -> Vec<usize> {
        self.header.shape().iter().map(|&dim| dim.try_into().unwrap_or(usize::MAX)).collect()
    }

    /// NumPy's name for the type, which is also how a [`DataType`] prints.
    pub fn type_name(&self) -> String {
        let kind = match self.element.type_char() {
            TypeChar::Bool => return "bool".into(),
            TypeChar::Int => "int",
            TypeChar::Uint => "uint",
            TypeChar::Float => "float",
            TypeChar::Complex => "complex",
            _ => return self.element.to_string(),
        };
        format!("{kind}{}", self.element.size_field() * 8)
    }

    /// The kind of the elements, and the bytes of each.
    pub fn element(&self) -> (TypeChar, usize) {
        (self.element.type_char(), self.element.num_bytes().unwrap_or(usize::MAX))
    }

    /// Reads the values, little-endian and with the last axis innermost, into as many bytes as they take.
    pub fn read_into(mut self, bytes: &mut [u8]) -> Result<()> {
        let (kind, size) = self.element();
        match self.data.read_exact(bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                bail!("the file is cut off: expected {} bytes of values for {self}, found fewer", bytes.len())
            }
            outcome => outcome?,
        }
        if bytes.is_empty() {
            return Ok(());
        }
        if self.element.endianness() == Endianness::Big {
            let number = match kind {
                TypeChar::Complex => size / 2,
                TypeChar::UnicodeStr => 4,
                TypeChar::ByteStr => 1,
                _ => size,
            };
            bytes.chunks_exact_mut(number).for_each(<[u8]>::reverse);
        }
        if kind == TypeChar::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        if self.header.order() == Order::Fortran {
            let (stored, shape) = (bytes.to_vec(), Shape::new(self.shape())?);
            let strides = shape.strides();
            for (index, element) in bytes.chunks_exact_mut(size).enumerate() {
                let offset = |axis: usize| index / strides[axis] % shape[axis] * self.header.strides()[axis] as usize;
                element.copy_from_slice(&stored[(0..shape.rank()).map(offset).sum::<usize>() * size..][..size]);
            }
        }
        Ok(())
    }
}

/// A string that is padded with zeros: code points of 32 bits, or UTF-8.
fn decode(bytes: &[u8], kind: TypeChar) -> Result<String> {
    let text = match kind {
        TypeChar::UnicodeStr => {
            bytes.as_chunks().0.iter().map(|&code| char::from_u32(u32::from_le_bytes(code))).collect()
        }
        _ => String::from_utf8(bytes.into()).ok(),
    };
    Ok(text.context("a string is not Unicode")?.trim_end_matches('\0').into())
}

/// NumPy reads two forms that `npyz` does not: `=` for the machine's byte order, and Python 2's sizes, such as `2L`.
fn read_header(data: &mut impl Read) -> Result<NpyHeader> {
    /// NumPy's own limit.
    const LONGEST: u32 = 10_000;
    let (mut start, mut length) = ([0; 8], [0; 4]);
    data.read_exact(&mut start)?;
    let length_bytes = if start[6] == 1 { 2 } else { 4 };
    data.read_exact(&mut length[..length_bytes])?;
    ensure!(u32::from_le_bytes(length) <= LONGEST, "it is past the limit of {LONGEST} bytes");
    let mut text = vec![0; u32::from_le_bytes(length) as usize];
    data.read_exact(&mut text)?;
    for at in 1..text.len() {
        match (text[at - 1], text[at]) {
            (b'\'' | b'"', b'=') => text[at] = b'<',
            (b'0'..=b'9', b'L') => text[at] = b' ',
            _ => {}
        }
    }
    Ok(NpyHeader::from_reader(start.chain(&length[..length_bytes]).chain(&*text))?)
}

impl<R: Read> fmt::Display for Array<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<_> = self.header.shape().iter().map(u64::to_string).collect();
        write!(f, "{}[{}]", self.type_name(), dims.join(","))
    }
}

/// Writes numbers or strings in their stored type; bfloat16, which NumPy lacks, as float32.
pub fn write(tensor: &Tensor, out: impl Write) -> Result<()> {
    let kind = match tensor.data_type() {
        DataType::String => return write_strings(tensor, out),
        DataType::BF16 => return write(&tensor.encode(DataType::F32)?, out),
        DataType::Tensor | DataType::Map => bail!("an .npy file cannot hold {}", tensor.info()),
        DataType::Bool => 'b',
        other if other.is_unsigned() => 'u',
        DataType::Complex64 => 'c',
        other if other.is_float() => 'f',
        _ => 'i',
    };
    let size = tensor.data_type().size();
    let element = format!("{}{kind}{size}", if size == 1 { '|' } else { '<' });
    Ok(write_header(&element, tensor.shape(), out)?.write_all(tensor.bytes())?)
}

fn write_strings(tensor: &Tensor, out: impl Write) -> Result<()> {
    let strings = tensor.strings()?;
    let width = strings.iter().map(|text| text.chars().count()).fold(1, usize::max);
    let mut out = write_header(&format!("<U{width}"), tensor.shape(), out)?;
    for text in strings {
        let padded = text.chars().map(u32::from).chain(std::iter::repeat(0)).take(width);
        out.write_all(&Vec::from_iter(padded.flat_map(u32::to_le_bytes)))?;
    }
    Ok(())
}

fn write_header<W: Write>(element: &str, shape: Shape, out: W) -> Result<W> {
    let shape: Vec<_> = shape.iter().map(|&dim| dim as u64).collect();
    let options = WriteOptions::new_header_only().dtype(DType::Plain(element.parse()?)).shape(&shape);
    Ok(options.writer(out).write_header_only()?)
}
