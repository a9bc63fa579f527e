//! Arm NN's formats for values, and the groups of keys that several layers share.

use std::fmt::{Debug, Display};

use crate::layers::{Activation, Clamp, DataLayout, OutputShapeRounding, PaddingMethod};
use crate::{DataType, NodeView, Size};

/// `1,2,3`
pub(super) fn list(values: impl IntoIterator<Item = impl Display>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(",")
}

/// `(1,2,3)`
pub(super) fn tuple(values: impl IntoIterator<Item = impl Display>) -> String {
    format!("({})", list(values))
}

/// `[1,2,3]`
pub(super) fn shape(dims: impl IntoIterator<Item = impl Display>) -> String {
    format!("[{}]", list(dims))
}

/// `[1,2],[3,4]`
pub(super) fn pairs(node: Option<NodeView<'_>>, pairs: &[[Size; 2]]) -> String {
    list(pairs.iter().map(|pair| shape(names(node, pair))))
}

/// A size as text. A dynamic one has a name only in the graph of a node.
pub(super) fn name(node: Option<NodeView<'_>>, size: Size) -> String {
    node.map_or_else(|| size.to_string(), |node| node.graph.dimension_name(size))
}

pub(super) fn names(node: Option<NodeView<'_>>, sizes: &[Size]) -> Vec<String> {
    sizes.iter().map(|&size| name(node, size)).collect()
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

    pub fn finish(self) -> Vec<(String, String)> {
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
    pub fn numbered(mut self, key: &str, shapes: &[Vec<Size>]) -> Self {
        for (view, dims) in shapes.iter().enumerate() {
            let value = shape(names(self.node, dims));
            self = self.put(&format!("{key}#{view}"), value);
        }
        self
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

    pub fn padding(self, padding: &[[Size; 2]]) -> Self {
        match &names(self.node, padding.as_flattened())[..] {
            [top, bottom, left, right] => self.put("Padding(T,L,B,R)", tuple([top, left, bottom, right])),
            [front, back, top, bottom, left, right] => {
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
        let filter = node.input(1).dims();
        let channels = layout.read(node.input(0))[3];
        let sheet = self.put("FilterWidth", filter[2]).put("FilterHeight", filter[1]);
        sheet.maybe("DepthMultiplier", (filter[3] / channels).fixed()).put("InputChannels", name(Some(node), channels))
    }
}
