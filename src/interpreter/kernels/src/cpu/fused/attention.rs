//! Attention and its gradient, a block of queries at a time.
//!
//! Only one block's scores exist at once, so memory is linear in the length of the sequence. The gradient computes them
//! again. A causal block skips the keys that none of its queries see.

use super::row_math::{apply, max_of, row_map, row_sum, softmax_gradient};
use crate::cpu::block::BlockFn;
use crate::cpu::few_rows::{FewRows, MAX_ROWS};
use crate::cpu::gemm::{Gemm, Matrix, Panels};
use crate::cpu::instruction_set::InstructionSet;
use crate::cpu::parallel::{Picoseconds, ThreadPool, chunks};
use crate::cpu::simd::{Simd, with_simd};
use crate::cpu::workspace::{Workspace, bytes_for, odd_pitch};
use crate::cpu::{Algorithm, KernelError, Pointers, functions};
use crate::{Attention, Element, Function, Fused, FusedWork, Kernel, Strided};

/// The queries in a block.
const BLOCK: usize = 48;

pub(super) fn algorithm(set: InstructionSet, options: Attention, work: &FusedWork) -> Box<dyn Algorithm> {
    let (gemm, first) = (Gemm::<f32>::new(set), usize::from(matches!(work.primitive, Fused::AttentionGradient(_))));
    let [q, k, v] = [0, 1, 2].map(|input| &work.inputs[first + input].shape);
    Box::new(BlockedAttention {
        options,
        set,
        exp: functions::block(set, Function::Exp, Element::F32, Element::F32),
        tanh: functions::block(set, Function::Tanh, Element::F32, Element::F32),
        few_rows: FewRows::new(set, [Element::F32; 2]),
        first,
        batch: q[0],
        heads: k[1],
        group: q[1] / k[1],
        queries: q[2],
        keys: k[2],
        sizes: [q[3], v[3]],
        time: gemm.time(work.operations()).saturating_mul(if q[2] <= MAX_ROWS { 8 } else { 2 }),
        work: work.clone(),
        gemm,
    })
}

struct BlockedAttention {
    options: Attention,
    work: FusedWork,
    gemm: Gemm<f32>,
    set: InstructionSet,
    exp: BlockFn,
    tanh: BlockFn,
    few_rows: FewRows,
    /// The input that is `q`: 1 for the gradient, and otherwise 0.
    first: usize,
    batch: usize,
    /// The heads of the keys, and how many heads of queries share each.
    heads: usize,
    group: usize,
    queries: usize,
    keys: usize,
    /// The lengths of a key and of a value.
    sizes: [usize; 2],
    time: Picoseconds,
}

/// The right operand of a product. With few queries it is read in place, since packing would cost more than it saves.
#[derive(Clone, Copy)]
enum Factor {
    InPlace(Matrix<f32>),
    Packed(*const f32, Panels),
}

/// Some queries of one head.
#[derive(Clone, Copy)]
struct Block {
    sample: usize,
    head: usize,
    top: usize,
    rows: usize,
    /// How many keys its last query sees.
    keys: usize,
}

fn head_of(tensor: &Strided, start: *const u8, sample: usize, head: usize) -> Matrix<f32> {
    let offset = sample as isize * tensor.strides[0] + head as isize * tensor.strides[1];
    Matrix { start: start.cast::<f32>().wrapping_offset(offset), strides: [tensor.strides[2], 1] }
}

impl BlockedAttention {
    fn input(&self, pointers: &Pointers, input: usize, sample: usize, head: usize) -> Matrix<f32> {
        head_of(&self.work.inputs[input], pointers.input(input), sample, head)
    }

    /// The rows of an output from `top`, and their pitch.
    fn output(&self, pointers: &Pointers, output: usize, [sample, head, top]: [usize; 3]) -> (*mut f32, usize) {
        let matrix = head_of(&self.work.outputs[output], pointers.outputs[output], sample, head);
        (matrix.at(top, 0).cast_mut(), matrix.strides[0] as usize)
    }

    fn visible_keys(&self, query: usize) -> usize {
        self.options.causal_offset.map_or(self.keys, |offset| self.keys.min(query + offset + 1))
    }

    /// The blocks of all the queries that share one head of keys.
    fn blocks(&self, sample: usize, head: usize) -> impl Iterator<Item = Block> {
        (head * self.group..(head + 1) * self.group).flat_map(move |head| {
            let block = move |(top, rows)| Block { sample, head, top, rows, keys: self.visible_keys(top + rows - 1) };
            chunks(0..self.queries, BLOCK).map(block)
        })
    }

    fn is_in_place(&self) -> bool {
        self.queries <= MAX_ROWS && self.first == 0
    }

    unsafe fn factor(&self, matrix: Matrix<f32>, size @ [k, n]: [usize; 2], workspace: &mut Workspace) -> Factor {
        if self.is_in_place() {
            return Factor::InPlace(matrix);
        }
        let panels = self.gemm.panels(k, n);
        let packed = workspace.take(panels.count());
        self.gemm.pack(matrix, size, &panels, packed);
        Factor::Packed(packed, panels)
    }

    unsafe fn multiply(&self, a: Matrix<f32>, b: Factor, output: (*mut f32, usize), size: [usize; 3], adds: bool) {
        let untyped = |Matrix { start, strides }: Matrix<f32>| Matrix { start: start.cast(), strides };
        match b {
            Factor::InPlace(b) => self.few_rows.multiply([untyped(a), untyped(b)], output, size),
            Factor::Packed(packed, panels) => self.gemm.multiply(a, (packed, &panels), output, size, adds),
        }
    }

    fn pitch(&self) -> usize {
        odd_pitch(self.keys)
    }

    fn score_count(&self) -> usize {
        BLOCK.min(self.queries) * self.pitch()
    }

    /// Writes a block's probabilities to `scores`. With a soft cap, `capped` gets the hyperbolic tangents.
    unsafe fn probabilities(&self, pointers: &Pointers, block: Block, keys: Factor, [scores, capped]: [*mut f32; 2]) {
        let Block { sample, head, top, rows, .. } = block;
        let q = self.input(pointers, self.first, sample, head).starting_at(top, 0);
        self.multiply(q, keys, (scores, self.pitch()), [rows, block.keys, self.sizes[0]], false);
        let bias = (pointers.inputs.len() > self.first + 3).then(|| self.input(pointers, self.first + 3, sample, head));
        // Whole vectors are quicker than a remainder, and exp(-inf) is the zero that the hidden keys need.
        let padded = |row: usize| self.visible_keys(top + row).next_multiple_of(16);
        // Each loop's rows are independent, so the processor overlaps their reductions.
        with_simd!(self.set, simd => {
            for row in 0..rows {
                let [scores, capped] = [scores, capped].map(|start| start.wrapping_add(row * self.pitch()));
                let bias = bias.map(|bias| bias.at(top + row, 0));
                self.shift_scores(simd, [scores, capped], bias, [self.visible_keys(top + row), padded(row)]);
            }
            for row in 0..rows {
                apply(self.exp, scores.add(row * self.pitch()), scores.add(row * self.pitch()), padded(row));
            }
            for row in 0..rows {
                let (scores, count) = (scores.add(row * self.pitch()), padded(row));
                let sum: f32 = row_sum!(simd, count, [score = scores] => score);
                let factor = if sum == 0.0 { 0.0 } else { sum.recip() };
                row_map!(simd, scores, count, [score = scores] => score * factor);
                if block.keys > count {
                    scores.add(count).write_bytes(0, block.keys - count);
                }
            }
        });
    }

    /// Scales, caps and masks one row's products, and subtracts their maximum.
    #[inline(always)]
    unsafe fn shift_scores<S: Simd>(
        &self,
        simd: S,
        [scores, capped]: [*mut f32; 2],
        bias: Option<*const f32>,
        [count, padded]: [usize; 2],
    ) {
        let (mut scale, softcap, mut source) = (self.options.scale.get(), self.options.softcap.get(), scores);
        if softcap > 0.0 {
            row_map!(simd, capped, count, [score = scores] => score * (scale / softcap));
            apply(self.tanh, capped, capped, count);
            (source, scale) = (capped, softcap);
        }
        match bias {
            Some(bias) => row_map!(simd, scores, count, [score = source, bias = bias] => score * scale + bias),
            None => row_map!(simd, scores, count, [score = source] => score * scale),
        }
        let hidden = [f32::NEG_INFINITY; 16];
        row_map!(simd, scores.add(count), padded - count, [score = hidden.as_ptr()] => score);
        let max = max_of(simd, scores, padded).max(f32::MIN);
        row_map!(simd, scores, padded, [score = scores] => score - max);
    }

    /// Computes every `shares`-th block of one head of keys.
    unsafe fn forward(&self, pointers: &Pointers, [sample, head, share, shares]: [usize; 4], mut workspace: Workspace) {
        let [k, v] = [1, 2].map(|input| self.input(pointers, input, sample, head));
        let keys = self.factor(k.transposed(), [self.sizes[0], self.keys], &mut workspace);
        let values = self.factor(v, [self.keys, self.sizes[1]], &mut workspace);
        let scores = workspace.take(self.score_count());
        for block in self.blocks(sample, head).skip(share).step_by(shares) {
            self.probabilities(pointers, block, keys, [scores; 2]);
            let (y, size) = (self.output(pointers, 0, [sample, block.head, block.top]), self.sizes[1]);
            self.multiply(Matrix::row_major(scores, self.pitch()), values, y, [block.rows, size, block.keys], false);
        }
    }

    unsafe fn backward(&self, pointers: &Pointers, sample: usize, head: usize, mut workspace: Workspace) {
        let ([key_size, value_size], pitch) = (self.sizes, self.pitch());
        let (scale, softcap) = (self.options.scale.get(), self.options.softcap.get());
        let [k, v] = [2, 3].map(|input| self.input(pointers, input, sample, head));
        let transposed_keys = self.factor(k.transposed(), [key_size, self.keys], &mut workspace);
        let transposed_values = self.factor(v.transposed(), [value_size, self.keys], &mut workspace);
        let keys = self.factor(k, [self.keys, key_size], &mut workspace);
        let [scores, gradients, capped] = [(); 3].map(|()| workspace.take::<f32>(self.score_count()));
        let [dk, dv] = [1, 2].map(|output| self.output(pointers, output, [sample, head, 0]));
        for ((start, pitch), size) in [dk, dv].into_iter().zip(self.sizes) {
            (0..self.keys).for_each(|key| start.add(key * pitch).write_bytes(0, size));
        }
        for block @ Block { top, rows, keys: seen, .. } in self.blocks(sample, head) {
            let [dy, q] = [0, 1].map(|input| self.input(pointers, input, sample, block.head).starting_at(top, 0));
            self.probabilities(pointers, block, transposed_keys, [scores, capped]);
            self.multiply(dy, transposed_values, (gradients, pitch), [rows, seen, value_size], false);
            with_simd!(self.set, simd => for row in 0..rows {
                let (gradients, count) = (gradients.add(row * pitch), self.visible_keys(top + row));
                softmax_gradient(simd, gradients, [scores.add(row * pitch), gradients], scale, count);
                if softcap > 0.0 {
                    row_map!(simd, gradients, count, [dy = gradients, tanh = capped.add(row * pitch)] => dy - dy * tanh * tanh);
                }
                if seen > count {
                    gradients.add(count).write_bytes(0, seen - count);
                }
            });
            let [scores, gradients] = [scores, gradients].map(|start| Matrix::row_major(start.cast_const(), pitch));
            self.multiply(
                gradients,
                keys,
                self.output(pointers, 0, [sample, block.head, top]),
                [rows, key_size, seen],
                false,
            );
            for (left, right, sums, size) in [(gradients, q, dk, key_size), (scores, dy, dv, value_size)] {
                let right = self.factor(right, [rows, size], &mut { workspace });
                self.multiply(left.transposed(), right, sums, [seen, size, rows], true);
            }
        }
    }

    fn bytes_for_each_thread(&self) -> usize {
        let packed = |k, n| bytes_for::<f32>(if self.is_in_place() { 0 } else { self.gemm.panels(k, n).count() });
        let ([key_size, value_size], scores) = (self.sizes, bytes_for::<f32>(self.score_count()));
        packed(key_size, self.keys)
            + match self.first {
                0 => packed(self.keys, value_size) + scores,
                _ => {
                    let blocks = 3 * scores + packed(BLOCK, key_size.max(value_size));
                    packed(value_size, self.keys) + packed(self.keys, key_size) + blocks
                }
            }
    }
}

impl Algorithm for BlockedAttention {
    fn workspace_bytes(&self, threads: usize, _: bool) -> usize {
        threads * self.bytes_for_each_thread()
    }

    unsafe fn run(&self, _: &Kernel, pointers: Pointers, threads: &dyn ThreadPool) -> Result<(), KernelError> {
        // The gradients of a head's keys and values are sums over its blocks, so there one thread takes them all.
        let (heads, blocks) = (self.batch * self.heads, self.group * self.queries.div_ceil(BLOCK));
        let shares = if self.first == 0 && heads < 4 * threads.size() { threads.size().min(blocks) } else { 1 };
        let sizes = [heads * shares, self.bytes_for_each_thread()];
        pointers.workspace.for_each_part(threads, sizes, self.time, &|part, workspace| {
            let (sample, head) = (part / shares / self.heads, part / shares % self.heads);
            match self.first {
                0 => self.forward(&pointers, [sample, head, part % shares, shares], workspace),
                _ => self.backward(&pointers, sample, head, workspace),
            }
        });
        Ok(())
    }
}
