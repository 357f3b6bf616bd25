//! Matrix multiplication, by the tiled kernel and by the stand-in cuBLAS.

use stoker_kernels::Element::{self, *};
use stoker_kernels::{Axis, MatMul, Work};

use crate::random::Generator;
use crate::rig::{Case, accelerators, standin_calls};

/// Each operand's last two axes are a matrix.
fn matmul(rng: &mut Generator, element: Element, operands: [Vec<Axis>; 2]) -> Case {
    let rank = operands[0].len() - 2;
    let (m, k, n) = (operands[0][rank].extent, operands[0][rank + 1].extent, operands[1][rank + 1].extent);
    let batch = operands[0][..rank].iter().map(|axis| axis.extent).product();
    let strides = operands.each_ref().map(|axes| [axes[rank].stride, axes[rank + 1].stride]);
    let inputs = operands.map(|axes| rng.input(element, &axes, rank, Generator::small_integers));
    Case::new(
        Work::MatMul(MatMul { batch, m, n, k, strides, has_panels: false }),
        inputs.into(),
        element,
        batch * m * n,
    )
}

/// This is one test, because the stand-in counts the calls of the whole process.
#[test]
fn matmuls_take_any_strides_and_use_cublas_where_it_takes_them() {
    let (mut rng, accelerators) = (Generator::new(15), accelerators());
    for element in [F32, F64, I32, U64, C64].repeat(8) {
        let [m, n, k] = [(); 3].map(|()| rng.pick(&[1, 2, 7, 16, 17, 65]));
        let batch = rng.pick(&[&[][..], &[3], &[2, 2]]);
        let operands = [[m, k], [k, n]].map(|matrix| rng.axes(&[batch, &matrix].concat(), true));
        matmul(&mut rng, element, operands).check(&accelerators, |_| 0.01);
    }

    for (element, function) in [(F32, "cublasSgemmStridedBatched"), (F64, "cublasDgemmStridedBatched")] {
        let before = standin_calls(function);
        for _ in 0..60 {
            let [m, n, k, batch] = [(); 4].map(|()| rng.pick(&[1, 2, 3, 5]));
            let operands = [[m, k], [k, n]].map(|[rows, columns]| {
                let gap = rng.below(3);
                let [row, column] = rng.pick(&[[columns + gap, 1], [1, rows + gap]]);
                let axes = [(batch, rng.pick(&[0, 50])), (rows, row), (columns, column)];
                axes.map(|(extent, stride)| Axis { extent, stride: stride as isize }).into()
            });
            matmul(&mut rng, element, operands).check(&accelerators[1..], |_| 0.01);
        }
        assert_eq!(standin_calls(function) - before, 60);
    }
}
