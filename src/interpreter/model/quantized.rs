//! Rewrites a statically quantised graph, in which operators on reals lie between `DequantizeLinear` and
//! `QuantizeLinear`, so that its convolutions and matrix products work on the bytes.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Value as Json, json};

use super::graph::{Graph, Kind, Node, ValueId};
use super::opsets::built_in;
use super::weight::Constants;
use crate::dtype::Dtype;
use crate::interpreter::ops::{Description, Op};

pub(super) const DEQUANTIZE: &str = "DequantizeLinear";
const QUANTIZE: &str = "QuantizeLinear";
/// `int32` holds every sum of so many products of two differences of bytes.
const MAX_TERMS: i64 = i32::MAX as i64 / (255 * 255);
/// These only choose among the elements of their first input, and choose alike among bytes and among their reals.
const SELECTING: [&str; 6] = ["MaxPool", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze"];
/// These fuse with a `DequantizeLinear` that comes just before them.
const ELEMENTWISE: [&str; 3] = ["Add", "Sub", "Mul"];

/// A node that quantises or dequantises with constant parameters, and with positive `float32` scales.
struct Conversion {
    input: ValueId,
    scale: ValueId,
    zero_point: Option<ValueId>,
    scales: Vec<f32>,
    zero_points: Vec<i64>,
    /// The type of the integers, if that is known.
    dtype: Option<Dtype>,
    axis: i64,
}

impl Conversion {
    fn is_of_bytes(&self) -> bool {
        matches!(self.dtype, Some(Dtype::Int8 | Dtype::Uint8))
    }

    /// Whether it has one scale, or else one for each index on this axis of a tensor.
    fn is_along(&self, axis: usize, shape: &[i64]) -> bool {
        let is_that_axis = [axis as i64, axis as i64 - shape.len() as i64].contains(&self.axis);
        self.scales.len() == 1 || (is_that_axis && self.scales.len() as i64 == shape[axis])
    }

    fn scale_at(&self, index: usize) -> f32 {
        self.scales[index % self.scales.len()]
    }
}

/// A convolution or a matrix product of dequantised activations and dequantised constant weights.
struct Product<'a> {
    node: &'a Node,
    x: Conversion,
    w: Conversion,
    shape: Vec<i64>,
    /// The axis of the weights that the output keeps.
    axis: usize,
}

struct Rewriter<'a> {
    nodes: &'a [Node],
    constants: &'a mut Constants,
    producers: HashMap<ValueId, usize>,
    /// How often each value is read.
    uses: HashMap<ValueId, usize>,
    /// The results of the products that have become part of a later node.
    absorbed: HashSet<ValueId>,
    /// What replaces the current node.
    replacement: Vec<(Op, Vec<Option<ValueId>>, ValueId)>,
}

/// The type and the output of a built-in operator that has one output.
fn operator(node: &Node) -> Option<(&Op, &'static str, ValueId)> {
    let (Kind::Op(op), &[Some(output)]) = (&node.kind, &node.outputs[..]) else { return None };
    Some((op, op.builtin_name()?, output))
}

impl<'a> Rewriter<'a> {
    fn producer(&self, value: ValueId) -> Option<&'a Node> {
        Some(&self.nodes[*self.producers.get(&value)?])
    }

    /// The node that gives a value which is read only once.
    fn private_producer(&self, value: ValueId) -> Option<&'a Node> {
        self.producer(value).filter(|node| self.uses[&value] == 1 && node.outputs.len() == 1)
    }

    fn conversion(&self, node: &Node, type_name: &str) -> Option<Conversion> {
        let op = node.op_of_type(type_name).filter(|op| op.attribute("block_size") == 0 && node.inputs.len() <= 3)?;
        let (input, scale, zero_point) = (node.input(0)?, node.input(1)?, node.input(2));
        let list = |value| self.constants.plain(value).filter(|it| it.description().shape.len() <= 1);
        let scales = list(scale).filter(|it| it.description().dtype == Dtype::Float32)?;
        let scales = scales.numbers().map(|it| Some(it?.real() as f32)).collect::<Option<Vec<_>>>()?;
        let zero_points = zero_point.map_or(Some(vec![0; scales.len()]), |it| list(it)?.integers())?;
        let dtype_of = |value| Some(self.constants.description(value?)?.dtype);
        let stored = dtype_of(Some(input).filter(|_| type_name == DEQUANTIZE));
        let dtype = dtype_of(zero_point).or(stored);
        let result = if type_name == DEQUANTIZE { Some(Dtype::Float32) } else { dtype };
        let is = |name, dtype| op.attribute(name).as_str().is_none_or(|it| Dtype::parse(it).ok() == dtype);
        let axis = op.attribute("axis").as_i64()?;
        (is("output_dtype", result)
            && is("precision", Some(Dtype::Float32))
            && stored.is_none_or(|_| stored == dtype)
            && !scales.is_empty()
            && scales.len() == zero_points.len()
            && scales.iter().all(|&scale| scale > 0.0 && scale.is_normal() && (256.0 * scale).is_finite()))
        .then_some(Conversion { input, scale, zero_point, scales, zero_points, dtype, axis })
    }

    /// A conversion of bytes that has one scale and one zero point.
    fn of_activations(&self, node: &Node, type_name: &str) -> Option<Conversion> {
        self.conversion(node, type_name).filter(|it| it.is_of_bytes() && it.scales.len() == 1)
    }

    fn product(&self, node: &'a Node) -> Option<Product<'a>> {
        let (_, type_name, _) = operator(node)?;
        let (axis, ranks, inputs) = match type_name {
            "Conv" => (0, 3..=usize::MAX, 3),
            "MatMul" => (1, 2..=2, 2),
            "Gemm" => (usize::from(!node.plain_gemm_transposes()?), 2..=2, 3),
            _ => return None,
        };
        let x = self.of_activations(self.producer(node.input(0)?)?, DEQUANTIZE)?;
        let w = self.conversion(self.producer(node.input(1)?)?, DEQUANTIZE).filter(Conversion::is_of_bytes)?;
        let weights =
            self.constants.description(w.input).filter(|it| it.count() > 0 && ranks.contains(&it.shape.len()))?;
        let has_normal_scales = w.scales.iter().all(|scale| (scale * x.scales[0]).is_normal());
        let fits = weights.count() as i64 / weights.shape[axis] <= MAX_TERMS;
        let suits = node.inputs.len() <= inputs && w.is_along(axis, &weights.shape) && has_normal_scales && fits;
        suits.then_some(Product { node, x, w, shape: weights.shape.to_vec(), axis })
    }

    /// The integers of a bias that can be added to a product's sums as they are.
    fn integer_bias(&self, product: &Product, bias: ValueId) -> Option<ValueId> {
        let (bias, shape) = (self.conversion(self.producer(bias)?, DEQUANTIZE)?, &product.shape[..1]);
        let has_its_scale =
            |at| (bias.scale_at(at) / (product.x.scales[0] * product.w.scale_at(at)) - 1.0).abs() < 1e-6;
        (self.constants.description(bias.input) == Some(Description::new(Dtype::Int32, shape))
            && bias.is_along(0, shape)
            && bias.zero_points.iter().all(|&zero_point| zero_point == 0)
            && (0..shape[0] as usize).all(has_its_scale))
        .then_some(bias.input)
    }

    /// The input and the bounds of a `Relu`, or of a `Clip` whose bounds are constant.
    fn clipping(&self, node: &Node) -> Option<(ValueId, [f64; 2])> {
        if node.op_of_type("Relu").is_some() {
            return Some((node.input(0)?, [0.0, f64::INFINITY]));
        }
        let op = node.op_of_type("Clip")?;
        let bound = |index, name, default| match node.input(index) {
            Some(value) => self.constants.plain(value)?.number().filter(|it| !it.is_nan()),
            None if op.attribute(name).is_null() => Some(default),
            None => op.attribute(name).as_f64(),
        };
        Some((node.input(0)?, [bound(1, "min", f64::NEG_INFINITY)?, bound(2, "max", f64::INFINITY)?]))
    }

    fn push(&mut self, op: Op, inputs: &[Option<ValueId>]) -> Option<ValueId> {
        let output = self.constants.new_value();
        self.replacement.push((op, inputs.into(), output));
        Some(output)
    }

    fn apply(&mut self, type_name: &str, attributes: Json, inputs: &[Option<ValueId>]) -> Option<ValueId> {
        self.push(built_in(type_name, attributes).ok()?, inputs)
    }

    /// A convolution whose result is quantised, perhaps after it is clipped.
    fn linear_convolution(&mut self, root: &Node) -> Option<&'static str> {
        let y = self.of_activations(root, QUANTIZE)?;
        let unclipped = (y.input, [f64::NEG_INFINITY, f64::INFINITY]);
        let (sums, bounds) = self.clipping(self.private_producer(y.input)?).unwrap_or(unclipped);
        let product = self.product(self.private_producer(sums)?)?;
        let (Product { node, x, w, .. }, op) = (&product, product.node.op_of_type("Conv")?);
        let bias = node.input(2).map_or(Some(None), |bias| self.integer_bias(&product, bias).map(Some))?;
        let w_zero_point = w.zero_point.or_else(|| {
            let zeros = self.apply("Sub", json!({}), &[Some(w.scale); 2]);
            self.apply("CastLike", json!({}), &[zeros, Some(w.input)])
        });
        let [x, w] = [(x, x.zero_point), (w, w_zero_point)].map(|(it, zero)| [Some(it.input), Some(it.scale), zero]);
        let inputs = [&x[..], &w, &[Some(y.scale), y.zero_point, bias]].concat();
        let bytes = self.apply("QLinearConv", serde_json::from_str(&op.attributes()).ok()?, &inputs)?;
        // Quantising keeps order, so the bytes can be clipped instead.
        let least = if y.dtype == Some(Dtype::Int8) { -128 } else { 0 };
        let steps = bounds.map(|bound| (bound as f32 / y.scales[0]).round_ties_even() + y.zero_points[0] as f32);
        let [min, max] = steps.map(|steps| (steps as i64).clamp(least, least + 255));
        if [min, max] != [least, least + 255] {
            self.apply("Clip", json!({"min": min, "max": max}), &[Some(bytes)])?;
        }
        self.absorbed.insert(sums);
        Some("QLinearConv")
    }

    /// Any other product: its sums are scaled back to reals, in one pass with whatever follows.
    fn integer_product(&mut self, root: &'a Node) -> Option<&'static str> {
        let Product { x, w, shape, axis, .. } = self.product(root)?;
        let (mut weights, mut bias) = (Some(w.input), root.input(2));
        let mut scale = self.apply("Mul", json!({}), &[Some(x.scale), Some(w.scale)]);
        let mut column = vec![-1];
        let (type_name, attributes) = match root.op_of_type("Conv") {
            Some(op) => {
                column.resize(shape.len() - 1, 1);
                if bias.is_some() {
                    bias = Some(self.apply(
                        "Reshape",
                        json!({"shape": ([&shape[..1], &column[1..]].concat())}),
                        &[bias],
                    )?);
                }
                ("ConvInteger", serde_json::from_str(&op.attributes()).ok()?)
            }
            None if axis == 0 => {
                weights = self.apply("Transpose", json!({}), &[weights]);
                ("MatMulInteger", json!({}))
            }
            None => ("MatMulInteger", json!({})),
        };
        scale = self.apply("Reshape", json!({"shape": column}), &[scale]);
        let sums = self.apply(type_name, attributes, &[Some(x.input), weights, x.zero_point, w.zero_point])?;
        let reals = self.apply("Cast", json!({"to": "float32"}), &[Some(sums)])?;
        let y = self.apply("Mul", json!({}), &[Some(reals), scale])?;
        if bias.is_some() {
            self.apply("Add", json!({}), &[Some(y), bias])?;
        }
        Some(type_name)
    }

    /// A selection whose result is quantised just as its input was.
    fn selection(&mut self, root: &Node) -> Option<()> {
        let y = self.of_activations(root, QUANTIZE)?;
        let node = self.private_producer(y.input)?;
        let (op, ..) = operator(node).filter(|(_, type_name, _)| SELECTING.contains(type_name))?;
        let x = self.of_activations(self.producer(node.input(0)?)?, DEQUANTIZE)?;
        ((x.dtype, x.scales, x.zero_points) == (y.dtype, y.scales, y.zero_points)).then_some(())?;
        self.push(op.clone(), &[&[Some(x.input)], &node.inputs[1..]].concat()).map(drop)
    }

    /// Dequantises the inputs of an elementwise node again just before it, so that their reals are never stored.
    fn elementwise(&mut self, root: &Node) -> Option<()> {
        let (op, ..) = operator(root).filter(|(_, type_name, _)| ELEMENTWISE.contains(type_name))?;
        let mut inputs = root.inputs.clone();
        for input in inputs.iter_mut().flatten() {
            if let Some(node) = self.producer(*input)
                && self.of_activations(node, DEQUANTIZE).is_some_and(|it| !self.constants.is_known(it.input))
            {
                *input = self.push(operator(node)?.0.clone(), &node.inputs)?;
            }
        }
        self.push(op.clone(), &inputs).map(drop)
    }

    /// Fills `replacement` if the node has one, and gives the type of its product of bytes, if it has that.
    fn rewrite(&mut self, node: &'a Node) -> Option<&'static str> {
        let (.., output) = operator(node).filter(|(.., output)| !self.absorbed.contains(output))?;
        let product = self.linear_convolution(node).or_else(|| self.integer_product(node));
        if product.is_none() && self.selection(node).or_else(|| self.elementwise(node)).is_none() {
            self.replacement.clear();
        }
        self.replacement.last_mut()?.2 = output;
        product
    }
}

/// Adds the products that it makes to `counts`. The nodes that it makes needless are left for pruning.
pub(super) fn rewrite(graph: &mut Graph, constants: &mut Constants, counts: &mut BTreeMap<&'static str, usize>) {
    let (uses, producers) = (graph.use_counts(), graph.producers());
    let nodes = &std::mem::take(&mut graph.nodes);
    let mut rewriter =
        Rewriter { nodes, constants, producers, uses, absorbed: HashSet::new(), replacement: Vec::new() };
    // From the end, so that a convolution is found with its `QuantizeLinear` before it is found without.
    for node in nodes.iter().rev() {
        rewriter.rewrite(node).into_iter().for_each(|type_name| *counts.entry(type_name).or_default() += 1);
        graph.nodes.extend(rewriter.replacement.is_empty().then(|| node.clone()));
        for (op, inputs, output) in rewriter.replacement.drain(..).rev() {
            graph.nodes.push(Node { inputs, ..Node::new(&node.label, Kind::Op(op), &[], output) });
        }
    }
    graph.nodes.reverse();
}
