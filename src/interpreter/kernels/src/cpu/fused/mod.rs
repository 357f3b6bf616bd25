//! The CPU's kernels for [`Fused`] primitives. Images are channels-last, so that a vector holds neighbouring channels.

mod attention;
mod blocks;
mod by_tap;
mod byte_tiles;
mod byte_windows;
mod convolution;
mod depthwise;
mod direct;
mod dynamic_quantize;
mod moments;
mod optimizer;
mod quantized_conv;
mod quantized_matmul;
mod recurrent;
mod rotary;
mod row_math;
mod rows;
mod sliding;
mod stencil;
mod top_k;
mod weight_gradient;
mod winograd;

use super::Algorithm;
use super::instruction_set::InstructionSet;
use crate::{AxisOrder, Cell, Convolution, Element, Fused, FusedWork, Layouts, RowFunction, Strided, WindowAxis};

/// With fewer channels, a pool's vectors would be nearly empty.
const MIN_POOL_CHANNELS: usize = 3;
/// Shorter lines of one channel are slower than a channels-last copy.
const MIN_CHANNEL_LINE: usize = 16;

fn row_major(rank: usize) -> AxisOrder {
    (0..rank).collect()
}

fn channels_last(rank: usize) -> AxisOrder {
    std::iter::once(0).chain(2..rank).chain([1]).collect()
}

/// The CPU's [`crate::KernelQuery`].
pub fn fused_layouts(primitive: &Fused, inputs: &[Strided]) -> Option<Layouts> {
    let (x, rank) = (&inputs[0], inputs[0].shape.len());
    let takes_element = match primitive {
        Fused::Rows(..) => matches!(x.element, Element::F32 | Element::F64),
        Fused::QuantizedMatMul => quantized_matmul::accepts(inputs),
        Fused::QuantizedConv(_) => quantized_conv::accepts(inputs),
        Fused::MaxPool(_) => matches!(x.element, Element::F32 | Element::U8 | Element::I8),
        Fused::TopK => matches!(x.element, Element::I32 | Element::I64),
        _ => x.element == Element::F32,
    };
    if !takes_element {
        return None;
    }
    let dense = |inputs: Vec<AxisOrder>, outputs| Layouts { inputs: inputs.into_iter().map(Some).collect(), outputs };
    let all_row_major = || Vec::from_iter(inputs.iter().map(|input| row_major(input.shape.len())));
    let (image, weights) = (|| channels_last(rank), || row_major(rank));
    let slides = |axes: &[WindowAxis]| stencil::is_supported(axes).then_some(());
    let convolves = |Convolution { axes, .. }: &Convolution| slides(axes);
    // Rows must be contiguous, and may lie in any order.
    let with_rows = |input: &Strided| (input.shape[3] > 1 && input.strides[3] != 1).then(|| row_major(4));
    let like = |input: &Strided| input.memory_order().filter(|order| order[3] == 3).unwrap_or(row_major(4));
    Some(match primitive {
        Fused::Conv(shape) | Fused::ConvInputGradient(shape) => {
            convolves(shape).map(|()| dense(vec![image(), weights()], vec![image()]))?
        }
        Fused::PanelConv(shape) => {
            convolves(shape).filter(|()| inputs[1].shape[2] == super::panel_width())?;
            dense(vec![image(), row_major(3)], vec![image()])
        }
        Fused::ConvWeightGradient(shape) => convolves(shape).map(|()| dense(vec![image(); 2], vec![weights()]))?,
        Fused::MaxPool(axes) | Fused::MaxPoolGradient(axes) | Fused::SumPool(axes) | Fused::SumPoolGradient(axes) => {
            slides(axes).filter(|()| x.shape[1] >= MIN_POOL_CHANNELS)?;
            dense(vec![image(); inputs.len()], vec![image()])
        }
        Fused::Rows(RowFunction::Normalize { .. }, _) => dense(all_row_major(), vec![row_major(2)]),
        Fused::Rows(RowFunction::NormalizeGradient { .. }, _) => {
            dense(all_row_major(), [2, 1, 1].map(row_major).into())
        }
        &Fused::Rows(_, axis) => {
            let is_last =
                |order: &AxisOrder| order.iter().rev().take_while(|&&it| it != axis).all(|&it| x.shape[it] == 1);
            let order = x.memory_order().into_iter().chain([row_major(rank)]).find(is_last)?;
            dense(vec![order.clone(); inputs.len()], vec![order])
        }
        Fused::Moments { .. } => {
            let is_by_lines = x.shape[2] >= MIN_CHANNEL_LINE && x.memory_order().is_none_or(|order| order[2] == 2);
            let order = if is_by_lines { row_major(3) } else { image() };
            dense(vec![order; inputs.len()], vec![row_major(3); 2 * inputs.len()])
        }
        Fused::Attention(_) => Layouts { inputs: inputs.iter().map(with_rows).collect(), outputs: vec![like(x)] },
        Fused::AttentionGradient(_) => {
            Layouts { inputs: inputs.iter().map(with_rows).collect(), outputs: inputs[1..4].iter().map(like).collect() }
        }
        Fused::PanelMatMul => return None,
        Fused::Rotate { .. } => Layouts { inputs: inputs.iter().map(with_rows).collect(), outputs: vec![like(x)] },
        Fused::TopK => dense(all_row_major(), vec![row_major(2)]),
        &Fused::Update(formula) => dense(all_row_major(), vec![row_major(rank); optimizer::output_count(formula)]),
        Fused::DynamicQuantize => {
            let order = x.memory_order().unwrap_or(row_major(rank));
            dense(vec![order.clone()], vec![order, row_major(0), row_major(0)])
        }
        Fused::QuantizedConv(_) => Layouts {
            inputs: [Some(image()), Some(weights())].into_iter().chain(vec![None; inputs.len() - 2]).collect(),
            outputs: vec![image()],
        },
        Fused::QuantizedMatMul => Layouts {
            inputs: (0..inputs.len()).map(|input| (input == 0).then(|| row_major(2))).collect(),
            outputs: vec![row_major(2)],
        },
        Fused::Recurrent { cell: Cell::Lstm, .. } => dense(all_row_major(), [3, 2, 2].map(row_major).into()),
        Fused::Recurrent { cell: Cell::Gru, .. } => dense(all_row_major(), [3, 2].map(row_major).into()),
    })
}

pub(super) fn algorithm(set: InstructionSet, work: &FusedWork) -> Box<dyn Algorithm> {
    let (inputs, outputs) = (&work.inputs, &work.outputs);
    match work.primitive {
        Fused::Conv(ref shape) | Fused::PanelConv(ref shape) => convolution::algorithm(set, shape, work, false),
        Fused::ConvInputGradient(ref shape) => convolution::algorithm(set, shape, work, true),
        Fused::ConvWeightGradient(ref shape) => weight_gradient::algorithm(set, shape, &inputs[0], &inputs[1]),
        Fused::MaxPool(ref axes) if inputs[0].element != Element::F32 => byte_windows::max_pool(set, axes, &inputs[0]),
        Fused::MaxPool(ref axes) => depthwise::pool(set, axes, &inputs[0], depthwise::Combine::Max, false),
        Fused::MaxPoolGradient(ref axes) => depthwise::max_pool_gradient(set, axes, &inputs[0]),
        Fused::SumPool(ref axes) => depthwise::pool(set, axes, &inputs[0], depthwise::Combine::Sum, false),
        Fused::SumPoolGradient(ref axes) => depthwise::pool(set, axes, &inputs[0], depthwise::Combine::Sum, true),
        Fused::Rows(function, axis) => rows::algorithm(set, &inputs[0], function, axis),
        Fused::Moments { groups, whole_batch } => moments::algorithm(set, inputs, groups, whole_batch),
        Fused::Attention(options) | Fused::AttentionGradient(options) => attention::algorithm(set, options, work),
        Fused::Rotate { interleaved } => rotary::algorithm(set, inputs, &outputs[0], interleaved),
        Fused::TopK => top_k::algorithm(&inputs[0], &outputs[0]),
        Fused::PanelMatMul => unreachable!("it is planned as a matrix product"),
        Fused::Update(formula) => optimizer::algorithm(set, formula),
        Fused::DynamicQuantize => Box::new(dynamic_quantize::DynamicQuantize(set)),
        Fused::QuantizedConv(ref shape) => quantized_conv::algorithm(set, shape, work),
        Fused::QuantizedMatMul => quantized_matmul::algorithm(set, inputs),
        Fused::Recurrent { cell, reverse } => recurrent::algorithm(set, cell, reverse, inputs),
    }
}
