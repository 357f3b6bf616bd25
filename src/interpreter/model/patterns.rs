//! Recognises attention, the normalisations, GELU and quantised products in the nodes that exporters write for them.
//!
//! A pattern is matched from its last node, its *root*, back to its *operands*. The nodes between them become the body
//! of a [`Kind::Fused`] node, provided that nothing else reads their results.

use std::collections::{BTreeSet, HashMap};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::fused::{AttentionOps, FusedNodes, Operands};
use super::graph::{Graph, Kind, Node, ValueId};
use super::opsets::built_in;
use super::weight::Constants;
use crate::dtype::Dtype;
use crate::error::Result;
use crate::interpreter::eager::Channel;
use crate::interpreter::ops::Description;

/// A score that is replaced by less than this might as well have had it added.
const MASKING_SCORE: f64 = -1e30;
/// The most nodes in a chain that a pattern follows.
const MAX_CHAIN: usize = 6;

struct Match {
    type_name: &'static str,
    attributes: Json,
    kind: Operands,
    operands: Vec<Operand>,
    /// The axes that its nodes reduce.
    axes: Vec<i64>,
}

#[derive(Clone, Copy)]
enum Operand {
    Value(ValueId),
    Omitted,
    One,
    /// `Where(condition, 0, fill)`, or the other way round unless `keeps_true`.
    Mask {
        condition: ValueId,
        fill: ValueId,
        keeps_true: bool,
    },
}

fn is_near(found: f64, expected: f64) -> bool {
    (found / expected - 1.0).abs() < 1e-5
}

struct Matcher<'a> {
    nodes: &'a [Node],
    constants: &'a Constants,
    producers: HashMap<ValueId, usize>,
    /// How often each value is read.
    uses: HashMap<ValueId, usize>,
}

impl<'a> Matcher<'a> {
    fn producer(&self, value: ValueId) -> Option<&'a Node> {
        Some(&self.nodes[*self.producers.get(&value)?])
    }

    /// The inputs of the node that gives `value`, if it is of this type and has so many.
    fn inputs<const COUNT: usize>(&self, value: ValueId, type_name: &str) -> Option<[ValueId; COUNT]> {
        let node =
            self.producer(value).filter(|it| it.op_of_type(type_name).is_some() && it.outputs[0] == Some(value))?;
        node.inputs.iter().copied().collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    /// The first result that `find` gives for the two inputs of a commutative node, in either order.
    fn either<T>(&self, value: ValueId, type_name: &str, find: impl Fn(ValueId, ValueId) -> Option<T>) -> Option<T> {
        let [a, b] = self.inputs(value, type_name)?;
        find(a, b).or_else(|| find(b, a))
    }

    fn number(&self, value: ValueId) -> Option<f64> {
        self.constants.plain(value)?.number()
    }

    /// The other input and the number, if `value` is their sum.
    fn plus_number(&self, value: ValueId) -> Option<(ValueId, f64)> {
        self.either(value, "Add", |x, number| Some((x, self.number(number)?)))
    }

    /// The other input and the factor, if `value` is a product with a number or a quotient by one.
    fn times_number(&self, value: ValueId) -> Option<(ValueId, f64)> {
        let quotient = || self.inputs(value, "Div").and_then(|[x, divisor]| Some((x, self.number(divisor)?.recip())));
        self.either(value, "Mul", |x, factor| Some((x, self.number(factor)?))).or_else(quotient)
    }

    /// `value` as a number times other values. Only products that nothing else reads are taken apart.
    fn factors(&self, value: ValueId) -> (f64, Vec<ValueId>) {
        let (mut product, mut factors, mut pending) = (1.0, Vec::new(), vec![value]);
        for _ in 0..4 * MAX_CHAIN {
            let Some(next) = pending.pop() else { break };
            let is_private = next == value || self.uses[&next] == 1;
            if let Some((other, factor)) = self.times_number(next).filter(|_| is_private) {
                product *= factor;
                pending.push(other);
            } else if let Some(pair) = self.inputs::<2>(next, "Mul").filter(|_| is_private) {
                pending.extend(pair);
            } else {
                factors.push(next);
            }
        }
        (product, [factors, pending].concat())
    }

    fn is_multiple(&self, value: ValueId, factor: f64, of: &[ValueId]) -> bool {
        let (product, factors) = self.factors(value);
        is_near(product, factor) && factors == of
    }

    fn base_of_power(&self, value: ValueId, exponent: f64) -> Option<ValueId> {
        self.inputs(value, "Pow").filter(|&[_, given]| self.number(given) == Some(exponent)).map(|[base, _]| base)
    }

    /// `0.5 * x * (1 + erf(x / sqrt(2)))`, or its approximation by `tanh`.
    fn gelu(&self, root: ValueId) -> Option<Match> {
        let (_, factors) = Some(self.factors(root)).filter(|(product, _)| *product == 0.5)?;
        let [a, b] = factors.try_into().ok()?;
        let is_cubic = |term, x| {
            let (product, factors) = self.factors(term);
            let is_power = matches!(factors[..], [power] if self.base_of_power(power, 3.0) == Some(x));
            is_near(product, 0.044715) && (is_power || factors == [x; 3])
        };
        let find = |x, gate| {
            let (curve, _) = self.plus_number(gate).filter(|&(_, number)| number == 1.0)?;
            if let Some([argument]) = self.inputs(curve, "Erf") {
                return self.is_multiple(argument, FRAC_1_SQRT_2, &[x]).then_some((x, "none"));
            }
            let (sum, factor) = self.times_number(self.inputs::<1>(curve, "Tanh")?[0])?;
            self.either(sum, "Add", |linear, cubic| (linear == x && is_cubic(cubic, x)).then_some(()))?;
            is_near(factor, FRAC_2_SQRT_PI * FRAC_1_SQRT_2).then_some((x, "tanh"))
        };
        let (x, approximate) = find(a, b).or_else(|| find(b, a))?;
        let (attributes, operands) = (json!({"approximate": approximate}), vec![Operand::Value(x)]);
        Some(Match { type_name: "Gelu", attributes, kind: Operands::Any, operands, axes: Vec::new() })
    }

    /// The input and the axis of a mean over one axis, which it keeps.
    fn mean(&self, value: ValueId) -> Option<(ValueId, i64)> {
        let node = self.producer(value)?;
        let op = node.op_of_type("ReduceMean").filter(|op| op.attribute("keepdims") == 1)?;
        let axes = match node.input(1) {
            Some(axes) => self.constants.plain(axes)?.integers()?,
            None => serde_json::from_value(op.attribute("axes")).ok()?,
        };
        Some((node.input(0)?, <[i64; 1]>::try_from(axes).ok()?[0]))
    }

    /// `x / sqrt(mean(x * x) + epsilon)`, which gives `x`, the axis and `epsilon`.
    fn divided_by_root_mean_square(&self, value: ValueId) -> Option<(ValueId, i64, f64)> {
        let inverse = |inverse| match self.inputs(inverse, "Div") {
            Some([one, divisor]) => (self.number(one)? == 1.0).then_some(divisor),
            None => self.inputs(inverse, "Reciprocal").map(|[divisor]| divisor),
        };
        let quotient = || self.either(value, "Mul", |x, factor| Some([x, inverse(factor)?]));
        let [x, divisor] = self.inputs(value, "Div").or_else(quotient)?;
        let (variance, epsilon) = self.plus_number(self.inputs::<1>(divisor, "Sqrt")?[0])?;
        let (squares, axis) = self.mean(variance)?;
        let base = self.base_of_power(squares, 2.0).map(|base| self.before_cast(base));
        (base == Some(self.before_cast(x)) || self.inputs(squares, "Mul") == Some([x, x])).then_some((x, axis, epsilon))
    }

    /// Looks through a cast, which `FusedNodes::dtypes` requires to change nothing.
    fn before_cast(&self, value: ValueId) -> ValueId {
        self.inputs(value, "Cast").map_or(value, |[x]| x)
    }

    /// Layer or RMS normalisation, with any scale and bias that come from the model's weights.
    fn normalization(&self, root: ValueId) -> Option<Match> {
        let parameter = |value: ValueId| self.producer(value).is_none().then_some(Operand::Value(value));
        let unscaled = |value| Some((self.divided_by_root_mean_square(self.before_cast(value))?, Operand::One));
        let scaled = |value| self.either(value, "Mul", |y, scale| Some((unscaled(y)?.0, parameter(scale)?)));
        let biased = self.either(root, "Add", |y, bias| Some((scaled(y)?, parameter(bias)?)));
        let unbiased = || scaled(root).or_else(|| unscaled(root).filter(|_| self.before_cast(root) == root));
        let (((x, axis, epsilon), scale), bias) = biased.or_else(|| Some((unbiased()?, Operand::Omitted)))?;
        let centered = self.inputs(x, "Sub").and_then(|[x, mean]| self.mean(mean).filter(|&(of, _)| of == x));
        let (type_name, operands, axes) = match (centered, bias) {
            (Some((x, other)), _) => ("LayerNormalization", vec![Operand::Value(x), scale, bias], vec![axis, other]),
            (None, Operand::Omitted) => ("RMSNormalization", vec![Operand::Value(x), scale], vec![axis]),
            _ => return None,
        };
        Some(Match { type_name, attributes: json!({"epsilon": epsilon}), kind: Operands::Rows, operands, axes })
    }

    /// `q @ k * scale + terms`, which gives `q`, `k` and the terms, and the scale.
    fn scores(&self, value: ValueId, links: usize) -> Option<(Vec<Operand>, f64)> {
        let links = links.checked_sub(1)?;
        if let Some(factors) = self.inputs::<2>(value, "MatMul") {
            let unscaled = |value| self.times_number(value).filter(|_| self.uses[&value] == 1).unwrap_or((value, 1.0));
            let [(q, first), (k, second)] = factors.map(unscaled);
            return Some((vec![Operand::Value(q), Operand::Value(k)], first * second));
        }
        if let Some((scores, factor)) = self.times_number(value) {
            return self.scores(scores, links).filter(|(it, _)| it.len() == 2).map(|(it, scale)| (it, scale * factor));
        }
        let plus = |scores, term| self.scores(scores, links).map(|(it, scale)| ([it, vec![term]].concat(), scale));
        if let Some([condition, if_true, if_false]) = self.inputs(value, "Where") {
            let masks = |fill| self.number(fill).is_some_and(|number| number < MASKING_SCORE);
            let (scores, fill) = if masks(if_false) { (if_true, if_false) } else { (if_false, if_true) };
            return plus(scores, Operand::Mask { condition, fill, keeps_true: scores == if_true })
                .filter(|_| masks(fill));
        }
        if let Some([scores]) = self.inputs(value, "Cast") {
            return self.scores(scores, links);
        }
        self.either(value, "Add", |scores, term| plus(scores, Operand::Value(term)))
    }

    /// `softmax(scores) @ v`.
    fn attention(&self, root: ValueId) -> Option<Match> {
        let [weights, v] = self.inputs(root, "MatMul")?;
        let mut weights = self.before_cast(self.before_cast(weights));
        // PyTorch zeroes the rows that have nothing to attend to, as `Attention` does.
        if let Some([is_nan, zero, kept]) = self.inputs(weights, "Where") {
            weights = Some(kept)
                .filter(|_| self.inputs(is_nan, "IsNaN") == Some([kept]) && self.number(zero) == Some(0.0))?;
        }
        let softmax = self.producer(weights)?;
        let (Kind::Op(op) | Kind::Flattening { op, .. }) = &softmax.kind else { return None };
        let axis = op.attribute("axis").as_i64().filter(|_| op.builtin_name() == Some("Softmax"))?;
        let (mut operands, scale) = self.scores(softmax.input(0)?, MAX_CHAIN).filter(|it| (it.1 as f32).is_normal())?;
        operands.insert(2, Operand::Value(v));
        let op = |type_name, attributes| built_in(type_name, attributes).ok();
        let kind = Operands::Attention(Box::new(AttentionOps {
            add: op("Add", json!({}))?,
            unsqueeze: op("Unsqueeze", json!({"axes": [0]}))?,
            squeeze: op("Squeeze", json!({"axes": [0]}))?,
            transpose: op("Transpose", json!({"perm": [0, 1, 3, 2]}))?,
        }));
        Some(Match { type_name: "Attention", attributes: json!({"scale": scale}), kind, operands, axes: vec![axis] })
    }

    /// A product of activations that are quantised on each run with quantised weights, scaled back to reals.
    fn quantized_product(&self, root: ValueId) -> Option<Match> {
        let product = |value| {
            self.either(value, "Mul", |sums, scales| {
                let node = self.producer(self.inputs::<1>(sums, "Cast")?[0])?;
                let (a, b) = (node.op_of_type("MatMulInteger").and(node.input(0))?, node.input(1)?);
                let ([x], &[_, Some(a_scale), a_zero]) =
                    (self.inputs(a, "DynamicQuantizeLinear")?, &self.producer(a)?.outputs[..])
                else {
                    return None;
                };
                let b_scale = self.either(scales, "Mul", |first, second| (first == a_scale).then_some(second))?;
                let mut operands = Vec::from([x, b, b_scale].map(Operand::Value));
                operands.push(node.input(3).map_or(Operand::Omitted, Operand::Value));
                (a_zero.is_some() && node.input(2) == a_zero).then_some(operands)
            })
        };
        let biased = |y, bias| {
            Some([product(y)?, vec![Operand::Value(bias)]].concat()).filter(|_| self.producer(bias).is_none())
        };
        let operands = self.either(root, "Add", biased).or_else(|| product(root))?;
        Some(Match {
            type_name: "DynamicQuantizeMatMul",
            attributes: json!({}),
            kind: Operands::Quantized,
            operands,
            axes: vec![],
        })
    }

    /// The nodes from a match's operands to its root, unless something else reads one of their results. Several
    /// products may share a `DynamicQuantizeLinear`, which is then in the body of each.
    fn covered(&self, root: usize, found: &Match) -> Option<BTreeSet<usize>> {
        let operands = Vec::from_iter(found.operands.iter().flat_map(|operand| match *operand {
            Operand::Value(value) | Operand::Mask { condition: value, .. } => Some(value),
            _ => None,
        }));
        let (mut covered, mut pending, mut reads) = (BTreeSet::new(), vec![root], HashMap::<_, usize>::new());
        while let Some(index) = pending.pop() {
            for value in if covered.insert(index) { self.nodes[index].reads() } else { Vec::new() } {
                *reads.entry(value).or_default() += 1;
                pending.extend(self.producers.get(&value).filter(|_| !operands.contains(&value)));
            }
        }
        let is_private = |node: &Node| {
            node.op_of_type("DynamicQuantizeLinear").is_some()
                || node.writes().all(|it| self.uses.get(&it) == reads.get(&it))
        };
        covered.iter().all(|&index| index == root || is_private(&self.nodes[index])).then_some(covered)
    }

    /// The pattern whose root is this node, with the nodes that it covers.
    fn find(&self, index: usize) -> Option<(Match, BTreeSet<usize>)> {
        let (Kind::Op(op), &[Some(root)]) = (&self.nodes[index].kind, &self.nodes[index].outputs[..]) else {
            return None;
        };
        let patterns: &[fn(&Self, ValueId) -> Option<Match>] = match op.builtin_name()? {
            "MatMul" => &[Self::attention],
            "Add" | "Mul" | "Div" => &[Self::normalization, Self::gelu, Self::quantized_product],
            _ => &[],
        };
        patterns.iter().filter_map(|pattern| pattern(self, root)).find_map(|found| {
            let covered = self.covered(index, &found)?;
            Some((found, covered))
        })
    }
}

pub(super) fn recognize(graph: &mut Graph, constants: &mut Constants, cpu: &Channel) -> Result<()> {
    let matcher = Matcher { nodes: &graph.nodes, constants, producers: graph.producers(), uses: graph.use_counts() };
    // From the end, so that a pattern is found with its scale and bias before it is found without them.
    let (mut matches, mut is_covered) = (HashMap::new(), vec![false; graph.nodes.len()]);
    for root in (0..graph.nodes.len()).rev() {
        if !is_covered[root]
            && let Some((found, covered)) = matcher.find(root)
        {
            covered.iter().for_each(|&index| is_covered[index] = true);
            matches.insert(root, (found, Vec::from_iter(covered.iter().map(|&index| graph.nodes[index].clone()))));
        }
    }
    for (index, node) in std::mem::take(&mut graph.nodes).into_iter().enumerate() {
        match matches.remove(&index) {
            Some((found, body)) => add_fused(graph, found, body, constants, cpu)?,
            // The covered nodes are left for pruning.
            None => graph.nodes.push(node),
        }
    }
    Ok(())
}

fn add_fused(
    graph: &mut Graph,
    found: Match,
    mut body: Vec<Node>,
    constants: &mut Constants,
    cpu: &Channel,
) -> Result<()> {
    let root = body.last().expect("the root is covered").clone();
    let (mut min_rank, mut dtypes) = (0, Vec::new());
    let is_operand = |value: &ValueId| found.operands.iter().any(|it| matches!(it, Operand::Value(it) if it == value));
    for node in &body {
        let cast = node.op_of_type("Cast").map(|op| op.attribute("to"));
        dtypes.extend(cast.as_ref().and_then(Json::as_str).map(Dtype::parse).transpose()?);
        for number in node.reads().into_iter().filter(|it| !is_operand(it)).filter_map(|it| constants.description(it)) {
            if number.dtype.is_real() {
                min_rank = min_rank.max(number.shape.len());
                dtypes.extend(node.op_of_type("Pow").is_none().then_some(number.dtype));
            }
        }
    }
    let mut inputs = Vec::new();
    for operand in found.operands {
        let mut number = |number: f64| -> Result<ValueId> {
            let (value, dtype) = (constants.new_value(), dtypes.first().copied().unwrap_or(Dtype::Float32));
            let bytes = crate::interpreter::ops::Number::Real(number).encode(dtype);
            let fill = |_, element: &mut [std::mem::MaybeUninit<u8>]| Ok(_ = element.write_copy_of_slice(&bytes));
            constants.set(value, cpu.fill_constant(Description::new(dtype, &[]), fill)?);
            Ok(value)
        };
        inputs.push(match operand {
            Operand::Value(value) => Some(value),
            Operand::Omitted => None,
            Operand::One => Some(number(1.0)?),
            Operand::Mask { condition, fill, keeps_true } => {
                let (zero, term) = (number(0.0)?, constants.new_value());
                let inputs = if keeps_true { [condition, zero, fill] } else { [condition, fill, zero] };
                graph.nodes.push(Node::new(&root.label, Kind::Op(built_in("Where", json!({}))?), &inputs, term));
                Some(term)
            }
        });
    }
    // The body's values get new numbers, since a node in it may also be outside it.
    let mut renamed = HashMap::new();
    for node in &mut body {
        node.inputs.iter_mut().flatten().for_each(|value| *value = renamed.get(value).copied().unwrap_or(*value));
        node.outputs
            .iter_mut()
            .flatten()
            .for_each(|value| *value = *renamed.entry(*value).or_insert(constants.new_value()));
    }
    let outputs = root.writes().map(|value| renamed[&value]).collect();
    let Ok(op) = built_in(found.type_name, found.attributes) else {
        graph.nodes.push(root);
        return Ok(());
    };
    let kind = Kind::Fused(Arc::new(FusedNodes { op, min_rank, dtypes, axes: found.axes, operands: found.kind }));
    graph.nodes.push(Node { kind, inputs, bodies: vec![Graph { inputs: Vec::new(), nodes: body, outputs }], ..root });
    Ok(())
}
