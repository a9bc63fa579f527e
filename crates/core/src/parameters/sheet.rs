//! Arm NN's formats for values, and the groups of keys that several layers share.

use std::fmt::{Debug, Display};

use crate::dynamic::is_dynamic;
use crate::layers::{Activation, Clamp, DataLayout, OutputShapeRounding, PaddingMethod};
use crate::{DataType, NodeView};

/// `1,2,3`
pub(super) fn list(values: impl IntoIterator<Item = impl Display>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(",")
}

/// `(1,2,3)`
pub(super) fn tuple(values: impl IntoIterator<Item = impl Display>) -> String {
    format!("({})", list(values))
}

/// `[1,2,3]`
pub(super) fn shape(dims: &[usize]) -> String {
    format!("[{}]", list(dims))
}

/// `[1,2],[3,4]`
pub(super) fn pairs(pairs: &[[usize; 2]]) -> String {
    list(pairs.iter().map(|pair| shape(pair)))
}

/// One layer's parameters in the making. Keys that follow from the operands are left out if there is no node.
pub(super) struct Sheet<'a> {
    node: Option<NodeView<'a>>,
    entries: Vec<(String, String)>,
}

impl<'a> Sheet<'a> {
    pub fn new(node: Option<NodeView<'a>>) -> Self {
        Self { node, entries: Vec::new() }
    }

    /// Dynamic dimensions, which were put as the numbers of their symbols, get their names.
    pub fn finish(mut self) -> Vec<(String, String)> {
        let name = |size| self.node.map_or_else(|| "?".into(), |node| node.graph.dimension_name(size));
        for (_, value) in &mut self.entries {
            let runs = value.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
            let runs = runs.map(String::from_utf8_lossy);
            *value = runs
                .map(|run| run.parse().ok().filter(|&size| is_dynamic(size)).map_or(run.into_owned(), name))
                .collect();
        }
        self.entries
    }

    pub fn put(mut self, key: &str, value: impl Display) -> Self {
        self.entries.push((key.into(), value.to_string()));
        self
    }

    pub fn maybe(self, key: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |sheet, value| sheet.put(key, value))
    }

    pub fn float(self, key: &str, value: &f32) -> Self {
        self.put(key, format_args!("{value:.6}"))
    }

    /// The variants of the descriptors' enums have Arm NN's names.
    pub fn name(self, key: &str, variant: &impl Debug) -> Self {
        self.put(key, format_args!("{variant:?}"))
    }

    /// `key#0`, `key#1` and so on.
    pub fn numbered(self, key: &str, shapes: &[Vec<usize>]) -> Self {
        shapes.iter().enumerate().fold(self, |sheet, (view, dims)| sheet.put(&format!("{key}#{view}"), shape(dims)))
    }

    pub fn activation(self, Activation { function, a, b }: &Activation) -> Self {
        self.name("Function", function).float("A", a).float("B", b)
    }

    /// A clamp shows as the activation that was fused into the layer.
    pub fn clamp(self, clamp: &Clamp) -> Self {
        match *clamp {
            Clamp::NONE => self,
            Clamp::RELU => self.activation(&Activation::relu().a(0.0)),
            Clamp { min, max } => self.activation(&Activation::bounded_relu(min, max)),
        }
    }

    pub fn layout(self, layout: &DataLayout) -> Self {
        self.put("DataLayout", if *layout == DataLayout::ChannelsLast { "NHWC" } else { "NCHW" })
    }

    pub fn volume_layout(self, layout: &DataLayout) -> Self {
        self.put("DataLayout", if *layout == DataLayout::ChannelsLast { "NDHWC" } else { "NCDHW" })
    }

    pub fn padding(self, padding: &[[usize; 2]]) -> Self {
        match *padding {
            [[top, bottom], [left, right]] => self.put("Padding(T,L,B,R)", tuple([top, left, bottom, right])),
            [[front, back], [top, bottom], [left, right]] => {
                self.put("Padding(T,L,B,R,F,B)", tuple([top, left, bottom, right, front, back]))
            }
            _ => unreachable!("windows have two or three axes"),
        }
    }

    /// Arm NN lists the innermost axis first.
    pub fn per_axis(self, key: &str, values: &[usize]) -> Self {
        self.put(&format!("{key}{}", tuple(&["X", "Y", "Z"][..values.len()])), tuple(values.iter().rev()))
    }

    pub fn pool(self, stride: &[usize], rounding: &OutputShapeRounding, method: &PaddingMethod) -> Self {
        self.per_axis("Stride", stride).name("OutputShapeRounding", rounding).name("PaddingMethod", method)
    }

    /// Whether the optional operand at a position is there.
    pub fn bias(self, position: usize) -> Self {
        let enabled = self.node.map(|node| node.inputs.len() > position);
        self.maybe("BiasEnabled", enabled)
    }

    /// The flag matters only where 8-bit weights meet a float input.
    pub fn dynamic_range(self, asymmetric_inputs: &bool) -> Self {
        let matters = self.node.is_none_or(|node| node.input(0).data_type() == DataType::F32 && node.cost().integer);
        self.maybe("AsymmetricInputs", matters.then_some(asymmetric_inputs))
    }

    pub fn filter(self, layout: DataLayout) -> Self {
        let Some(dims) = self.node.map(|node| layout.read(node.input(1))) else { return self };
        self.put("OutputChannels", dims[0]).put("FilterWidth", dims[2]).put("FilterHeight", dims[1])
    }

    pub fn depthwise_filter(self, layout: DataLayout) -> Self {
        let Some(node) = self.node else { return self };
        let filter = node.input(1).shape();
        let channels = layout.read(node.input(0))[3];
        let sheet = self.put("FilterWidth", filter[2]).put("FilterHeight", filter[1]);
        sheet
            .maybe("DepthMultiplier", (!is_dynamic(channels)).then(|| filter[3] / channels.max(1)))
            .put("InputChannels", channels)
    }
}
