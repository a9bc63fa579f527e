//! Reads a matrix of queries by keys as a few bands between its diagonals, each of which is the same in every row.
//!
//! Exporters compute a mask from comparisons of positions, such as `key <= query + past`, and from values that depend on
//! the key alone, such as padding. Between two diagonals each comparison is a constant. So the mask's layers can be applied
//! to one row for each band, whatever they spell:
//!
//! ```text
//!            keys
//!          A A A B B     Select(And(key <= query + 2, padding), 0, MIN)
//! queries  A A A A B     A = Select(padding, 0, MIN)
//!          A A A A A     B = MIN
//! ```

use std::collections::HashMap;

use ulna_core::dynamic::dimensions_of;
use ulna_core::layers::{BinaryOperation, ComparisonOperation, LogicalBinaryOperation, Slice, UnaryOperation};
use ulna_core::{DataType, Dim, Layer, Node, Size, Tensor, TensorInfo, ValueId};

use super::ramps::Ramp;
use super::{Rewriter, only_if};

/// The most layers of one mask. It keeps the walk linear, whatever the graph.
const MOST_LAYERS: usize = 64;
/// A causal mask has two bands, a window three, and the steps towards them a few more.
const MOST_BANDS: usize = 6;

/// What the last two axes of a value hold.
#[derive(Clone)]
pub(super) struct Bands {
    /// Rising. A band holds the elements whose `key - query` is at most its edge, and the last band all others.
    pub edges: Vec<Size>,
    /// For each band, a value with one row that broadcasts to the matrix.
    pub rows: Vec<ValueId>,
}

impl Bands {
    fn uniform(row: ValueId) -> Self {
        Self { edges: Vec::new(), rows: vec![row] }
    }

    /// Adds a band above an edge, unless it continues the last one.
    fn push(&mut self, edge: Size, row: ValueId) {
        if self.rows.last() != Some(&row) {
            self.edges.push(edge);
            self.rows.push(row);
        }
    }
}

/// The layers and the numbers that have been added for rows. None is added twice, so equal rows are one value, and all
/// blocks of a transformer share theirs.
#[derive(Default)]
pub(super) struct KnownRows {
    layers: HashMap<Vec<ValueId>, Vec<(Layer, ValueId)>>,
    numbers: HashMap<(DataType, Vec<u8>), ValueId>,
}

/// Takes one mask apart.
pub(super) struct BandReader<'a> {
    pub rewriter: &'a mut Rewriter,
    /// New layers take its name.
    like: &'a Node,
    layers_left: usize,
}

impl<'a> BandReader<'a> {
    pub fn new(rewriter: &'a mut Rewriter, like: &'a Node) -> Self {
        Self { rewriter, like, layers_left: MOST_LAYERS }
    }

    /// The bands of a value that broadcasts to a matrix of so many queries and keys.
    pub fn read(&mut self, value: ValueId, matrix: [Size; 2]) -> Option<Bands> {
        self.layers_left = self.layers_left.checked_sub(1)?;
        let [queries, keys] = self.matrix_of(value);
        only_if(!self.rewriter.info(value).is_quantized() && !self.rewriter.info(value).data_type().is_rare())?;
        only_if(keys == 1 || self.rewriter.equal(&[keys], &matrix[1..]))?;
        if queries == 1 {
            return Some(Bands::uniform(self.as_row(value)?));
        }
        only_if(self.rewriter.equal(&[queries], &matrix[..1]))?;
        if let Some(constant) = self.rewriter.constant_value(value) {
            return self.of_constant(&constant.clone());
        }
        let node = Node::clone(&*self.rewriter.producer(value)?);
        match &node.layer {
            Layer::BroadcastTo(_) => self.read(node.inputs[0], matrix),
            Layer::Reshape(_) => self.of_reshape(&node, matrix),
            Layer::Slice(slice) if keys != 1 => self.of_slice(node.inputs[0], slice),
            Layer::Concat(layer) if layer.origins.is_none() && keys != 1 => self.of_concat(&node, layer.axis, queries),
            Layer::Comparison(layer) => {
                self.of_positions(&node, layer.operation, matrix).or_else(|| self.of_elementwise(&node, matrix))
            }
            layer if is_logic_or_plain_arithmetic(layer) => self.of_elementwise(&node, matrix),
            _ => None,
        }
    }

    /// Adds a layer, or finds the same one. A layer of numbers becomes a number.
    pub fn add(&mut self, layer: impl Into<Layer>, inputs: &[ValueId], data_type: DataType) -> Option<ValueId> {
        let layer = layer.into();
        for (known, result) in self.rewriter.known_rows.layers.get(inputs).into_iter().flatten() {
            if *known == layer && self.rewriter.info(*result).data_type() == data_type {
                return Some(*result);
            }
        }
        let mut result = self.rewriter.add_as(self.like, layer.clone(), inputs, &[data_type.into()])?.pop()?;
        if let Some(number) = self.evaluate(result) {
            result = self.rewriter.constant(number);
        }
        self.rewriter.known_rows.layers.entry(inputs.to_vec()).or_default().push((layer, result));
        Some(result)
    }

    fn evaluate(&self, value: ValueId) -> Option<Tensor> {
        let node = self.rewriter.producer(value).filter(|node| node.outputs == [value])?;
        let operands: Option<Vec<_>> = node.inputs.iter().map(|&input| self.number(input)).collect();
        self.rewriter.evaluate(node, &operands?)?.pop()
    }

    /// The sizes of a value's last two axes.
    fn matrix_of(&self, value: ValueId) -> [Size; 2] {
        let dims = self.rewriter.info(value).dims();
        [2, 1].map(|from_end| dims.rank().checked_sub(from_end).map_or(1.into(), |axis| dims[axis]))
    }

    fn number(&self, value: ValueId) -> Option<&Tensor> {
        self.rewriter.constant_value(value).filter(|constant| constant.elements() == 1)
    }

    fn flag(&self, value: ValueId) -> Option<bool> {
        self.number(value).map(|number| number.to_f64()[0] != 0.0)
    }

    /// A value, or the one scalar that stands for all constants with its number.
    fn as_row(&mut self, value: ValueId) -> Option<ValueId> {
        match self.number(value) {
            // Zero times a negative number is -0, which no layer of a mask tells from 0.
            Some(number) if number.to_f64() == [0.0] => self.scalar(number.data_type(), vec![0; number.bytes().len()]),
            Some(number) => self.scalar(number.data_type(), number.bytes().to_vec()),
            None => Some(value),
        }
    }

    fn scalar(&mut self, data_type: DataType, bytes: Vec<u8>) -> Option<ValueId> {
        let key = (data_type, bytes);
        if let Some(&known) = self.rewriter.known_rows.numbers.get(&key) {
            return Some(known);
        }
        let mut number = Tensor::zeros(TensorInfo::new([], data_type).ok()?).ok()?;
        number.bytes_mut().copy_from_slice(&key.1);
        let value = self.rewriter.constant(number);
        self.rewriter.known_rows.numbers.insert(key, value);
        Some(value)
    }

    /// One matrix whose diagonals each hold one number, such as GPT-2's triangle.
    fn of_constant(&mut self, constant: &Tensor) -> Option<Bands> {
        let dims = constant.info().dims().fixed()?;
        let &[queries, keys] = dims.last_chunk()?;
        only_if(keys > 1 && queries > 1 && constant.elements() == queries * keys)?;
        let size = constant.data_type().size();
        let rows = Vec::from_iter(constant.bytes().chunks_exact(keys * size));
        only_if(rows.windows(2).all(|pair| pair[0][..(keys - 1) * size] == pair[1][size..]))?;
        // The diagonals start up the first column, and then along the first row.
        let mut diagonals = rows[1..].iter().rev().map(|row| &row[..size]).chain(rows[0].chunks_exact(size));
        let mut last = diagonals.next()?;
        let mut bands = Bands::uniform(self.scalar(constant.data_type(), last.to_vec())?);
        for (edge, number) in (1 - queries as i64..).zip(diagonals) {
            if number != last {
                only_if(bands.rows.len() < MOST_BANDS)?;
                bands.push(self.rewriter.any_number(edge.into()), self.scalar(constant.data_type(), number.to_vec())?);
                last = number;
            }
        }
        Some(bands)
    }

    /// Only axes before the matrix may change, and only where the rows have none.
    fn of_reshape(&mut self, node: &Node, matrix: [Size; 2]) -> Option<Bands> {
        only_if(self.rewriter.equal(&self.matrix_of(node.inputs[0]), &self.matrix_of(node.outputs[0])))?;
        let bands = self.read(node.inputs[0], matrix)?;
        let has_one_row = |&row: &ValueId| self.rewriter.info(row).dims().iter().rev().skip(1).all(|&size| size == 1);
        bands.rows.iter().all(has_one_row).then_some(bands)
    }

    fn of_slice(&mut self, source: ValueId, slice: &Slice) -> Option<Bands> {
        let dims = self.rewriter.info(source).dims();
        let outer = dims.rank().checked_sub(2)?;
        only_if(self.rewriter.equal(&slice.size[..outer], &dims[..outer]))?;
        let (first_query, first_key) = (slice.begin[outer], slice.begin[outer + 1]);
        let mut bands = self.read(source, self.matrix_of(source))?;
        self.shift(&mut bands, Dim::from(first_query) - first_key);
        for row in &mut bands.rows {
            let mut size = self.rewriter.info(*row).dims().to_vec();
            if let Some(keys) = size.last_mut().filter(|keys| **keys != 1) {
                *keys = slice.size[outer + 1];
                let mut begin = vec![0.into(); size.len()];
                begin[size.len() - 1] = first_key;
                *row = self.add(Slice::sized(begin, size), &[*row], self.rewriter.info(*row).data_type())?;
            }
        }
        Some(bands)
    }

    /// The keys of a cache, put before the triangle of the new ones. They must lie wholly in its first band.
    fn of_concat(&mut self, node: &Node, axis: i32, queries: Size) -> Option<Bands> {
        let [past, new] = node.inputs[..] else { return None };
        let dims = self.rewriter.info(past).dims();
        only_if(dims.axis(axis)? + 1 == dims.rank())?;
        let [past_keys, new_keys] = [past, new].map(|part| self.matrix_of(part)[1]);
        let before = self.read(past, [queries, past_keys])?;
        let mut bands = self.read(new, [queries, new_keys])?;
        only_if(before.rows == bands.rows[..1] && bands.rows.iter().all(|&row| self.number(row).is_some()))?;
        if let Some(&first) = bands.edges.first() {
            let least = self.rewriter.any_number((-1).into());
            only_if(self.is_at_most(least, first))?;
        }
        self.shift(&mut bands, past_keys.into());
        Some(bands)
    }

    fn shift(&mut self, bands: &mut Bands, distance: Dim) {
        for edge in &mut bands.edges {
            *edge = self.rewriter.any_number(dimensions_of(self.rewriter).load(*edge) + &distance);
        }
    }

    /// Whether that is proved for all sizes.
    fn is_at_most(&mut self, low: Size, high: Size) -> bool {
        let distance = self.distance(low, high);
        !dimensions_of(self.rewriter).may_be_negative(distance, &[])
    }

    pub fn distance(&mut self, low: Size, high: Size) -> Size {
        let dimensions = dimensions_of(self.rewriter);
        self.rewriter.any_number(dimensions.load(high) - dimensions.load(low))
    }

    /// A comparison of the position of the key with that of the query, or with a neighbour of that.
    fn of_positions(&mut self, node: &Node, operation: ComparisonOperation, matrix: [Size; 2]) -> Option<Bands> {
        let [left, right] = [0, 1].map(|side| Ramp::of(self.rewriter, node.inputs[side]));
        let difference = left?.minus(right?);
        // The difference is `sign × (key - query - diagonal)`.
        let sign = match difference.slopes(self.rewriter, matrix)? {
            [-1, 1] => 1,
            [1, -1] => -1,
            _ => return None,
        };
        let diagonal = difference.start * -sign;
        let [below, on, above] =
            [-sign, 0, sign].map(|side| self.scalar(DataType::Bool, vec![operation.evaluate(side, 0).into()]));
        let mut bands = Bands::uniform(below?);
        bands.push(self.rewriter.any_number(diagonal.clone() - 1), on?);
        bands.push(self.rewriter.any_number(diagonal), above?);
        Some(bands)
    }

    /// Walks up through the edges of all operands, and applies the layer between each two.
    fn of_elementwise(&mut self, node: &Node, matrix: [Size; 2]) -> Option<Bands> {
        let mut operands: Vec<_> = node.inputs.iter().map(|&input| self.read(input, matrix)).collect::<Option<_>>()?;
        let mut bands = Bands::uniform(self.apply_to_first_rows(node, &operands)?);
        while let Some(mut lowest) = operands.iter().find_map(|operand| operand.edges.first().copied()) {
            for &edge in operands.iter().filter_map(|operand| operand.edges.first()) {
                if !self.is_at_most(lowest, edge) {
                    only_if(self.is_at_most(edge, lowest))?;
                    lowest = edge;
                }
            }
            for operand in operands.iter_mut().filter(|operand| operand.edges.first() == Some(&lowest)) {
                operand.edges.remove(0);
                operand.rows.remove(0);
            }
            bands.push(lowest, self.apply_to_first_rows(node, &operands)?);
        }
        (bands.rows.len() <= MOST_BANDS).then_some(bands)
    }

    fn apply_to_first_rows(&mut self, node: &Node, operands: &[Bands]) -> Option<ValueId> {
        let rows = Vec::from_iter(operands.iter().map(|operand| operand.rows[0]));
        // A constant condition decides alone. Two bands that it masks are then seen to be equal.
        match &node.layer {
            Layer::Select(_) => {
                if let Some(condition) = self.flag(rows[0]) {
                    return Some(if condition { rows[1] } else { rows[2] });
                }
            }
            Layer::LogicalBinary(layer) => {
                let decisive = layer.operation == LogicalBinaryOperation::LogicalOr;
                if let Some(side) = (0..2).find(|&side| self.flag(rows[side]).is_some()) {
                    return Some(if self.flag(rows[side]) == Some(decisive) { rows[side] } else { rows[1 - side] });
                }
            }
            _ => {}
        }
        let result = self.add(node.layer.clone(), &rows, self.rewriter.info(node.outputs[0]).data_type())?;
        self.as_row(result)
    }
}

fn is_logic_or_plain_arithmetic(layer: &Layer) -> bool {
    use BinaryOperation::{Add, Maximum, Minimum, Mul, Sub};
    match layer {
        Layer::Cast(_) | Layer::LogicalBinary(_) | Layer::Select(_) => true,
        Layer::ElementwiseBinary(layer) => matches!(layer.operation, Add | Maximum | Minimum | Mul | Sub),
        Layer::ElementwiseUnary(layer) => matches!(layer.operation, UnaryOperation::LogicalNot | UnaryOperation::Neg),
        _ => false,
    }
}
