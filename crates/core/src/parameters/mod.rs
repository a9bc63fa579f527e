//! Each layer's parameters as text, under Arm NN's keys and in its order.
//!
//! A layer has an arm here only if its keys or its formats are not simply those of its fields. The patterns name every
//! field, so a new one does not compile without its string.

mod sheet;

use sheet::{Sheet, list, name, names, pairs, shape, tuple};

use crate::dynamic::FromNumbers;
use crate::layers::*;
use crate::{NodeView, Size};

impl Layer {
    /// The descriptor's parameters as ordered keys and values. [`NodeView::parameters`] adds those that follow from
    /// the operands.
    ///
    /// ```
    /// use ulna_core::{Layer, layers::Convolution2d};
    ///
    /// let parameters = Layer::from(Convolution2d::new().stride([1, 2])).parameters();
    /// assert_eq!(parameters[1], ("Stride(X,Y)".into(), "(2,1)".into()));
    /// ```
    pub fn parameters(&self) -> Vec<(String, String)> {
        describe(self, None)
    }
}

impl NodeView<'_> {
    /// [`Layer::parameters`], with what the operands decide, such as `FilterWidth`, `BiasEnabled` and `MergeTo#0`.
    pub fn parameters(self) -> Vec<(String, String)> {
        describe(self.layer(), Some(self))
    }
}

fn describe(layer: &Layer, node: Option<NodeView<'_>>) -> Vec<(String, String)> {
    let sheet = Sheet::new(node);
    match layer {
        // Element by element
        Layer::Activation(activation) => sheet.activation(activation),
        Layer::ElementwiseBinary(ElementwiseBinary { operation, clamp }) => {
            sheet.name("BinaryOperation", operation).clamp(clamp)
        }
        Layer::ElementwiseUnary(ElementwiseUnary { operation }) => sheet.name("UnaryOperation", operation),

        // Conversions
        Layer::Quantize(Quantize { ties_to_even, fusible }) => {
            sheet.maybe("TiesToEven", ties_to_even.then_some(true)).maybe("Fusible", fusible.then_some(true))
        }
        Layer::FakeQuantization(FakeQuantization { min, max, bits }) => {
            sheet.float("Min", min).float("Max", max).put("NumBits", bits)
        }

        // Windows
        Layer::Convolution2d(Convolution2d { padding, stride, dilation, layout, clamp }) => {
            let sheet =
                sheet.filter(*layout).padding(padding).per_axis("Stride", stride).per_axis("Dilation", dilation);
            sheet.bias(2).layout(layout).clamp(clamp)
        }
        Layer::DepthwiseConvolution2d(DepthwiseConvolution2d { padding, stride, dilation, layout, clamp }) => {
            let sheet = sheet.depthwise_filter(*layout).padding(padding).per_axis("Stride", stride);
            sheet.per_axis("Dilation", dilation).bias(2).layout(layout).clamp(clamp)
        }
        Layer::Convolution3d(Convolution3d { padding, stride, dilation, layout, clamp }) => {
            let sheet = sheet.padding(padding).per_axis("Stride", stride).per_axis("Dilation", dilation);
            sheet.bias(2).volume_layout(layout).clamp(clamp)
        }
        Layer::TransposeConvolution2d(TransposeConvolution2d { padding, stride, output_size, layout, clamp }) => {
            let sheet = sheet.padding(padding).per_axis("Stride", stride).bias(2).layout(layout);
            sheet
                .maybe("OutputSize(X,Y)", output_size.map(|[height, width]| tuple(names(node, &[width, height]))))
                .clamp(clamp)
        }
        Layer::Pooling2d(Pooling2d { algorithm, size, padding, stride, padding_method, rounding, layout, clamp }) => {
            let sheet = sheet.name("Type", algorithm).padding(padding).put("(Width,Height)", tuple(size.iter().rev()));
            sheet.pool(stride, rounding, padding_method).layout(layout).clamp(clamp)
        }
        Layer::Pooling3d(Pooling3d { algorithm, size, padding, stride, padding_method, rounding, layout, clamp }) => {
            let sheet = sheet.name("Type", algorithm).padding(padding);
            let sheet = sheet.put("(Width,Height,Depth)", tuple(size.iter().rev()));
            sheet.pool(stride, rounding, padding_method).volume_layout(layout).clamp(clamp)
        }
        Layer::Resize(Resize { method, size: [height, width], align_corners, half_pixel_centers, layout }) => {
            let sheet = sheet.put("TargetWidth", name(node, *width)).put("TargetHeight", name(node, *height));
            let sheet = sheet.name("ResizeMethod", method);
            sheet.layout(layout).put("AlignCorners", align_corners).put("HalfPixelCenters", half_pixel_centers)
        }

        // Matrices
        Layer::BatchMatMul(BatchMatMul { transpose_x, transpose_y, asymmetric_inputs }) => {
            let sheet = sheet.put("TransposeX", transpose_x).put("TransposeY", transpose_y);
            // The adjoint of a real matrix is its transpose, so the descriptor has no field for it.
            sheet.put("AdjointX", false).put("AdjointY", false).dynamic_range(asymmetric_inputs)
        }
        Layer::FullyConnected(FullyConnected { inputs_first, keep_dims, asymmetric_inputs, clamp }) => {
            // Arm NN's weights have their inputs first unless they are transposed.
            let sheet = sheet.bias(2).put("TransposeWeightMatrix", !inputs_first);
            let sheet = sheet.maybe("ConstantWeights", node.map(|node| node.constant(1).is_some()));
            sheet.put("KeepDims", keep_dims).dynamic_range(asymmetric_inputs).clamp(clamp)
        }
        Layer::BlockFullyConnected(BlockFullyConnected { bits, quantize_inputs, signed }) => {
            sheet.put("NumBits", bits).put("Signed", signed).put("QuantizeInputs", quantize_inputs)
        }
        Layer::Lstm(lstm) => describe_lstm(sheet, lstm),
        Layer::Svdf(Svdf { rank, clamp, asymmetric_inputs }) => {
            sheet.put("Rank", rank).bias(4).dynamic_range(asymmetric_inputs).clamp(clamp)
        }
        Layer::Rfft2d(Rfft2d { size }) => sheet.put("(Width,Height)", tuple(size.iter().rev())),

        // Normalizations
        Layer::BatchNormalization(BatchNormalization { epsilon, layout })
        | Layer::L2Normalization(L2Normalization { epsilon, layout }) => sheet.float("Eps", epsilon).layout(layout),
        Layer::InstanceNormalization(InstanceNormalization { gamma, beta, epsilon, layout }) => {
            sheet.float("Gamma", gamma).float("Beta", beta).float("Eps", epsilon).layout(layout)
        }
        Layer::Normalization(Normalization { size, channel, method, alpha, beta, k, layout }) => {
            let sheet = sheet.name("NormChannelType", channel).name("NormMethodType", method).put("NormSize", size);
            sheet.float("Alpha", alpha).float("Beta", beta).float("K", k).layout(layout)
        }
        Layer::Softmax(Softmax { beta, axis }) | Layer::LogSoftmax(LogSoftmax { beta, axis }) => {
            sheet.float("Beta", beta).put("Axis", axis)
        }

        // Reductions
        Layer::Reduce(Reduce { operation, axes, keep_dims }) => {
            // To Arm NN an empty list means all axes, so a list that really is empty needs another spelling.
            let axes = axes.as_ref().map(|axes| if axes.is_empty() { "none".into() } else { list(axes) });
            sheet.put("Axis", axes.unwrap_or_default()).put("KeepDims", keep_dims).name("ReduceOperation", operation)
        }

        // Movement
        Layer::BroadcastTo(BroadcastTo { shape: dims }) => sheet.put("BroadcastToShape", shape(names(node, dims))),
        Layer::Fill(Fill { shape: dims, value }) => sheet.float("Value", value).put("Shape", shape(names(node, dims))),
        Layer::Pad(Pad { padding, mode, value }) => {
            let operand = node.filter(|node| node.inputs.len() > 1);
            let value = operand.map_or(Some(*value), |node| node.constant(1).map(|value| value.to_f32()[0]));
            let sheet = sheet.put("PadList", pairs(node, padding));
            sheet.maybe("PadValue", value.map(|value| format!("{value:.6}"))).name("PaddingMode", mode)
        }
        Layer::Permute(Permute { destinations: axes }) | Layer::Transpose(Transpose { sources: axes }) => {
            sheet.put("DimMappings", shape(axes))
        }
        Layer::Reshape(Reshape { shape: dims }) => sheet.put("TargetShape", shape(names(node, dims))),
        Layer::ReverseV2(ReverseV2 { axes }) => sheet.put("Axis", list(axes)),
        Layer::Slice(Slice { begin, size }) => {
            sheet.put("Begin", list(names(node, begin))).put("Size", list(names(node, size)))
        }
        Layer::StridedSlice(slice) => describe_strided_slice(sheet, slice),
        Layer::Tile(Tile { multiples }) => sheet.put("Multiples", list(names(node, multiples))),

        // Blocks
        Layer::BatchToSpaceNd(BatchToSpaceNd { block_shape, crops, layout }) => {
            sheet.put("BlockShape", list(block_shape)).put("Crops", pairs(node, crops)).layout(layout)
        }
        Layer::SpaceToBatchNd(SpaceToBatchNd { block_shape, padding, layout }) => {
            sheet.put("BlockShape", list(block_shape)).put("PadList", pairs(node, padding)).layout(layout)
        }
        Layer::DepthToSpace(DepthToSpace { block_size, layout })
        | Layer::SpaceToDepth(SpaceToDepth { block_size, layout }) => sheet.put("BlockSize", block_size).layout(layout),
        Layer::ChannelShuffle(ChannelShuffle { groups, axis }) => sheet.put("Axis", axis).put("NumGroups", groups),

        // Joining
        Layer::Concat(concat @ Concat { axis, origins }) => {
            let shapes: Option<Vec<_>> =
                node.iter().flat_map(|node| node.input_infos()).map(|info| info.fixed_shape()).collect();
            let corners = Vec::from_numbers(shapes.map_or(Vec::new(), |shapes| concat.corners(&shapes)));
            let axis = if origins.is_some() { sole_axis(&corners) } else { Some(*axis) };
            sheet.maybe("ConcatAxis", axis).numbered("MergeTo", &corners)
        }
        Layer::Splitter(Splitter { views }) => {
            let (corners, sizes): (Vec<_>, Vec<_>) =
                views.iter().map(|Slice { begin, size }| (begin.clone(), size.clone())).unzip();
            sheet.numbered("ViewSizes", &sizes).maybe("ConcatAxis", sole_axis(&corners)).numbered("MergeTo", &corners)
        }
        Layer::Stack(Stack { axis }) => {
            let sheet = sheet.put("Axis", axis).maybe("NumInputs", node.map(|node| node.inputs.len()));
            sheet.maybe("InputShape", node.map(|node| node.input(0).dims()))
        }

        // Indexing
        Layer::DynamicSlice(DynamicSlice { size }) => sheet.put("Size", list(names(node, size))),
        Layer::ScatterNd(ScatterNd { function, shape: dims }) => {
            let has_input = node.map(|node| node.inputs.len() > 2);
            sheet.name("Function", function).maybe("InputEnabled", has_input).put("Shape", shape(names(node, dims)))
        }
        Layer::NonZero(NonZero { count }) => sheet.put("Count", name(node, *count)),
        Layer::OneHot(OneHot { depth, axis }) => sheet.put("Depth", name(node, *depth)).put("Axis", axis),
        Layer::TopK(TopK { k }) => sheet.put("K", name(node, *k)),

        // Detection
        Layer::DetectionPostProcess(detection) => describe_detection(sheet, detection),
        Layer::NonMaxSuppression(NonMaxSuppression { max_boxes }) => sheet.put("MaxDetections", name(node, *max_boxes)),
        Layer::Attention(layer) => {
            let sheet = sheet.float("Scale", &layer.scale).put("ByPosition", tuple(layer.by_position()));
            let sheet =
                sheet.put("NanAsZero", layer.nan_as_zero).put("Causal", layer.causal).put("Window", layer.window);
            sheet.float("SoftCap", &layer.soft_cap).put("HiddenBias", layer.hidden_bias)
        }
        Layer::RotaryEmbedding(RotaryEmbedding { interleaved, width }) => {
            sheet.put("Interleaved", interleaved).put("Width", width)
        }
        Layer::LayerNormalization(LayerNormalization { epsilon, centered }) => {
            sheet.float("Eps", epsilon).put("Centered", centered)
        }
        Layer::RoiAlign(RoiAlign { size, scale, samples, half_pixel_centers, max }) => {
            let sheet = sheet.put("(Width,Height)", tuple(size.iter().rev())).float("Scale", scale);
            sheet.put("Samples", samples).put("HalfPixelCenters", half_pixel_centers).put("Max", max)
        }

        Layer::Rnn(Rnn { activation }) => sheet.activation(activation),

        // Sampling
        Layer::Random(Random { distribution, shape: dims, seed }) => {
            sheet.name("Distribution", distribution).put("Shape", shape(names(node, dims))).put("Seed", list(seed))
        }

        // Sizes
        Layer::AssumeSizes(AssumeSizes { equal }) => sheet.put("Pairs", equal.len()),
        Layer::ReadSizes(ReadSizes { sizes: _ }) => sheet,
        Layer::WriteSizes(WriteSizes { shape: _, sizes }) => sheet.put("Sizes", list(names(node, sizes))),

        // Control
        Layer::If(If { then_branch, else_branch, shapes: _ }) => {
            sheet.put("ThenLayers", then_branch.nodes().len()).put("ElseLayers", else_branch.nodes().len())
        }
        Layer::While(While { condition, body, shapes: _ }) => {
            sheet.put("ConditionLayers", condition.nodes().len()).put("BodyLayers", body.nodes().len())
        }
        Layer::StandIn(StandIn { operator, outputs, options }) => {
            let sheet = sheet.put("Operator", operator).maybe("NumInputs", node.map(|node| node.inputs.len()));
            sheet.put("NumOutputs", outputs.len()).put("OptionBytes", options.len())
        }
        _ => {
            layer.named_fields().into_iter().fold(sheet, |sheet, (field, value)| sheet.name(&camel_case(field), &value))
        }
    }
    .finish()
}

fn camel_case(name: &str) -> String {
    name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}

/// The one axis along which corners differ, if there is just one.
fn sole_axis(corners: &[Vec<Size>]) -> Option<i32> {
    let first = corners.first()?;
    let mut axes = (0..first.len()).filter(|&axis| corners.iter().any(|corner| corner.get(axis) != first.get(axis)));
    match (axes.next(), axes.next()) {
        (Some(axis), None) => Some(axis as i32),
        _ => None,
    }
}

fn describe_strided_slice<'a>(sheet: Sheet<'a>, slice: &StridedSlice) -> Sheet<'a> {
    let StridedSlice { begin, end, stride, begin_mask, end_mask, shrink_axis_mask, ellipsis_mask, new_axis_mask } =
        slice;
    sheet
        .put("Begin", list(begin))
        .put("End", list(end))
        .put("Stride", list(stride))
        .put("BeginMask", begin_mask)
        .put("EndMask", end_mask)
        .put("ShrinkAxisMask", shrink_axis_mask)
        .put("EllipsisMask", ellipsis_mask)
        .put("NewAxisMask", new_axis_mask)
        // The lists follow the tensor's own axes, whatever they mean.
        .layout(&DataLayout::ChannelsLast)
}

fn describe_detection<'a>(sheet: Sheet<'a>, detection: &DetectionPostProcess) -> Sheet<'a> {
    let DetectionPostProcess {
        classes,
        max_detections,
        max_classes_per_detection,
        detections_per_class,
        score_threshold,
        iou_threshold,
        regular_nms,
        scales: [y, x, height, width],
    } = detection;
    sheet
        .put("MaxDetections", max_detections)
        .put("MaxClassesPerDetection", max_classes_per_detection)
        .put("DetectionsPerClass", detections_per_class)
        .float("NmsScoreThreshold", score_threshold)
        .float("NmsIouThreshold", iou_threshold)
        .put("NumClasses", classes)
        .put("UseRegularNms", regular_nms)
        .put("Scale(X,Y)", tuple([x, y]))
        .put("Scale(W,H)", tuple([width, height]))
}

fn describe_lstm<'a>(sheet: Sheet<'a>, lstm: &Lstm) -> Sheet<'a> {
    let Lstm {
        activation,
        cell_clip,
        projection_clip,
        coupled_gates,
        peephole,
        projection,
        projection_bias,
        layer_norm,
        time_major,
        asymmetric_inputs,
        gate_scales,
        hidden_grid,
    } = lstm;
    // Arm NN has numbers for five functions. Any other is spelled out.
    let number = match (activation.function, activation.a, activation.b) {
        (ActivationFunction::Linear, 1.0, 0.0) => Some(0),
        (ActivationFunction::ReLu, ..) => Some(1),
        (ActivationFunction::BoundedReLu, 6.0, 0.0) => Some(3),
        (ActivationFunction::TanH, 1.0, 1.0) => Some(4),
        (ActivationFunction::Sigmoid, ..) => Some(6),
        _ => None,
    };
    let sheet = match number {
        Some(number) => sheet.put("ActivationFunc", number),
        None => sheet.activation(activation),
    };
    sheet
        .float("ClippingThresCell", cell_clip)
        .float("ClippingThresProj", projection_clip)
        .put("CifgEnabled", coupled_gates)
        .put("PeepholeEnabled", peephole)
        .put("ProjectionEnabled", projection)
        .put("LayerNormEnabled", layer_norm)
        .put("TimeMajor", time_major)
        .maybe("ProjectionBiasEnabled", projection.then_some(projection_bias))
        .maybe("IntermediateScale(I,F,C,O)", layer_norm.then(|| tuple(gate_scales)))
        .maybe("HiddenStateScale", hidden_grid.map(|params| params.scale))
        .maybe("HiddenStateZeroPoint", hidden_grid.map(|params| params.zero_point))
        .dynamic_range(asymmetric_inputs)
}
