//! Has matrix products and convolutions read their weights as panels. Weights that nothing else reads are then kept only
//! in that form.

use std::collections::{HashMap, HashSet};

use serde_json::{Value as Json, json};
use stoker_kernels::cpu::panel_width;

use super::graph::{Graph, Kind, Node, ValueId};
use super::opsets::built_in;
use super::weight::Constants;
use crate::dtype::Dtype;
use crate::error::Result;
use crate::interpreter::eager::Channel;
use crate::interpreter::ops::Op;

/// A matrix with fewer elements is as fast without packing, and one with fewer columns would be mostly padding.
const MIN_PACKED_ELEMENTS: usize = 1 << 12;
const MIN_PACKED_COLUMNS: i64 = 48;

/// The operator that does a node's work with panels, and whether those are of its weights' transpose.
fn with_panels(node: &Node, weights: ValueId, constants: &Constants) -> Option<(Op, bool)> {
    let weights =
        constants.description(weights).filter(|it| it.dtype == Dtype::Float32 && it.count() >= MIN_PACKED_ELEMENTS)?;
    let (Kind::Op(op), shape) = (&node.kind, &weights.shape[..]) else { return None };
    let is_transposed = match (op.builtin_name()?, shape) {
        ("MatMul", [_, _]) => false,
        ("Gemm", [_, _]) => node.plain_gemm_transposes()?,
        ("Conv", [filters, _, window @ ..]) if op.attribute("group") == 1 && filters % panel_width() as i64 == 0 => {
            let mut attributes: Json = serde_json::from_str(&op.attributes()).ok()?;
            let stated = std::mem::replace(&mut attributes["kernel_shape"], json!(window));
            let is_valid = !window.is_empty() && (stated.is_null() || stated == json!(window));
            return Some((built_in("PanelConv", attributes).ok().filter(|_| is_valid)?, false));
        }
        _ => return None,
    };
    let columns = Some(shape[usize::from(!is_transposed)]).filter(|&columns| columns >= MIN_PACKED_COLUMNS)?;
    Some((built_in("PanelMatMul", json!({"columns": columns})).ok()?, is_transposed))
}

pub(super) fn pack_weights(graph: &mut Graph, constants: &mut Constants, cpu: &Channel) -> Result<()> {
    let mut uses = HashMap::<_, usize>::new();
    graph.reads().into_iter().filter_map(|it| constants.identity(it)).for_each(|it| *uses.entry(it).or_default() += 1);
    let mut embeddings = HashSet::new();
    graph.for_each_graph(&mut |graph| {
        let tables = graph.nodes.iter().filter_map(|node| node.op_of_type("Gather").and(node.input(0)));
        embeddings.extend(tables.filter_map(|table| constants.identity(table)));
        Ok(())
    })?;
    graph.for_each_graph(&mut |graph| {
        // The largest first, so that each fits in the memory that an earlier one has left.
        let mut nodes = Vec::from_iter(graph.nodes.iter_mut().filter(|node| node.outputs.len() == 1));
        nodes.sort_by_cached_key(|node| {
            std::cmp::Reverse(node.input(1).and_then(|it| Some(constants.description(it)?.count())))
        });
        for node in nodes {
            let Some(mut weights) = node.input(1) else { continue };
            let Some((op, is_transposed)) = with_panels(node, weights, constants) else { continue };
            // A language model's last product often shares the embeddings, which are too large to keep twice.
            if constants.identity(weights).is_some_and(|it| embeddings.contains(&it)) {
                constants.get(weights, cpu)?.forbid_packed_copies();
                continue;
            }
            if is_transposed {
                let given = std::mem::replace(&mut weights, constants.new_value());
                constants.set_transposed(weights, given);
            }
            let remaining = constants.identity(weights).and_then(|it| uses.get_mut(&it)).expect("they were counted");
            *remaining -= 1;
            let panels = constants.new_value();
            constants.set(panels, constants.panels(weights, *remaining > 0, cpu)?);
            (node.kind, node.inputs[1]) = (Kind::Op(op), Some(panels));
        }
        Ok(())
    })
}
