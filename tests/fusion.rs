//! Fusion changes no bit of any result, and stores no temporaries.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use stoker::Result;
use stoker::array::Array;
use stoker::internal::device::{Device, DeviceName, MemoryKind, Wait};
use stoker::internal::dtype::Dtype;
use stoker::internal::eager::{Channel, ChannelOptions, PutOptions, Tensor};
use stoker::internal::ops::{self, Custom, CustomArgs, Description, Op, OpInput};
use stoker::internal::{log, profile};

/// An operator that blocks the worker until it gets a message, so that a whole program can be queued behind it.
struct Gate(Mutex<Receiver<()>>);

impl Custom for Gate {
    fn name(&self) -> &str {
        "Gate"
    }

    fn describe(&self, _: &str, _: &[Option<OpInput>], _: usize) -> Result<Vec<Description>> {
        Ok(vec![Description::new(Dtype::Uint8, &[0])])
    }

    fn run(&self, _: &CustomArgs<'_>) -> Result<()> {
        self.0.lock().unwrap().recv().unwrap();
        Ok(())
    }
}

struct Fixture {
    channel: Channel,
    gate: (Op, Sender<()>),
    _flags: MutexGuard<'static, ()>,
}

fn cpu() -> Device {
    Device::open(&DeviceName::parse(Some("cpu")).unwrap()).unwrap()
}

impl Fixture {
    fn new(fuses: bool, threads: usize) -> Self {
        static FLAGS: Mutex<()> = Mutex::new(());
        let _flags = FLAGS.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        log::set_flag("EAGER_FUSE", Some(&fuses.to_string())).unwrap();
        log::set_flag("EAGER_THREADS", Some(&threads.to_string())).unwrap();
        let (resume, resumed) = channel();
        let _registered = ops::register(Arc::new(Gate(Mutex::new(resumed)))).unwrap();
        let gate = (Op::new("Gate", None).unwrap(), resume);
        Self { channel: Channel::new(&cpu(), ChannelOptions::default()).unwrap(), gate, _flags }
    }

    /// Applies all of a program before any of it runs.
    fn while_paused<T>(&self, program: impl FnOnce() -> T) -> T {
        self.channel.apply(&self.gate.0, &[&self.floats(&[0.0], &[])]).unwrap();
        let result = program();
        self.gate.1.send(()).unwrap();
        self.channel.sync(&Wait::forever()).unwrap();
        result
    }

    fn floats(&self, values: &[f32], shape: &[i64]) -> Tensor {
        let bytes: Vec<_> = values.iter().flat_map(|value| value.to_ne_bytes()).collect();
        self.channel.put(Array::new(&bytes, Dtype::Float32, shape)).unwrap()
    }

    fn try_apply(&self, op: &str, inputs: &[&Tensor]) -> Result<Tensor> {
        let (name, attributes) = op.split_once(' ').unwrap_or((op, "{}"));
        self.channel.apply(&Op::new(name, Some(attributes)).unwrap(), inputs)
    }

    fn apply(&self, op: &str, inputs: &[&Tensor]) -> Tensor {
        self.try_apply(op, inputs).unwrap()
    }

    fn count(&self, what: &str) -> u64 {
        self.channel.describe()[what].as_u64().unwrap()
    }
}

fn bytes(tensor: &Tensor) -> Vec<u8> {
    tensor.on_host().unwrap().value(&Wait::forever()).unwrap().data().to_vec()
}

fn floats(tensor: &Tensor) -> Vec<f32> {
    bytes(tensor).as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect()
}

const UNARY: &[&str] = &[
    "Abs",
    "Neg",
    "Relu",
    "Exp",
    "Tanh",
    "Erf",
    "Sigmoid",
    "Gelu",
    "Softplus",
    "Floor",
    "Sin",
    "Sqrt",
    "Log",
    "Not",
    "Identity",
    "Transpose",
    "Softmax",
    r#"Cast {"to":"f32"}"#,
    r#"Cast {"to":"f32"}"#,
    r#"Cast {"to":"f64"}"#,
    r#"Cast {"to":"f16"}"#,
    r#"Cast {"to":"i8"}"#,
    r#"Cast {"to":"i32"}"#,
    r#"ReduceSum {"axes":[0]}"#,
    r#"ReduceMean {"axes":[1]}"#,
    "ReduceSum",
    r#"ReduceMax {"axes":[-1]}"#,
    r#"ArgMin {"axis":0}"#,
    r#"Slice {"starts":[1],"ends":[2],"axes":[0]}"#,
];
const BINARY: &[&str] = &["Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min", "Less", "Equal", "And"];

/// Runs the program with this seed, and gives the tensors that it kept. Every NaN is the same one in them.
fn random_program(fixture: &Fixture, seed: u64) -> Vec<(Description, Vec<u8>)> {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    let mut below = move |end: usize| random.next_u32() as usize % end;
    let side = if seed.is_multiple_of(25) { 420 } else { [1, 3, 17, 40, 70][below(5)] };
    let mut live = Vec::from([[side, side], [side, side], [side, 1], [1, side], [1, 1]].map(|shape| {
        let values: Vec<_> = (0..shape[0] * shape[1]).map(|_| below(4001) as f32 / 999.0 - 2.0).collect();
        fixture.floats(&values, &shape)
    }));
    fixture.while_paused(|| {
        for _ in 0..1 + below(40) {
            // The latest tensor is the likeliest input, which makes chains.
            let mut pick = || if below(2) == 0 { live.len() - 1 } else { below(live.len()) };
            let picked = [pick(), pick(), pick()];
            let inputs = picked.map(|index| &live[index]);
            let output = match below(9) {
                0 => fixture.try_apply("Where", &inputs),
                1..=4 => fixture.try_apply(UNARY[below(UNARY.len())], &inputs[..1]),
                _ => fixture.try_apply(BINARY[below(BINARY.len())], &inputs[..2]),
            };
            let Ok(output) = output else { continue };
            if live.len() > 2 && below(4) != 0 {
                live.remove(picked[0]);
            }
            live.push(output);
        }
    });
    let canonical = |tensor: &Tensor| match tensor.description().dtype.is_real() {
        true => {
            let is_nan = fixture.apply("IsNaN", &[tensor]);
            let one = fixture.apply(&format!(r#"Cast {{"to":"{}"}}"#, tensor.description().dtype), &[&is_nan]);
            [bytes(&is_nan), bytes(&fixture.apply("Where", &[&is_nan, &one, tensor]))].concat()
        }
        false => bytes(tensor),
    };
    live.iter().map(|tensor| (tensor.description().clone(), canonical(tensor))).collect()
}

#[test]
fn random_programs_give_the_same_bits_fused_or_not_on_any_number_of_threads() {
    let run = |fuses, threads| {
        let fixture = Fixture::new(fuses, threads);
        let results: Vec<_> = (0..250).map(|seed| random_program(&fixture, seed)).collect();
        (results, fixture.count("fused"), fixture.count("in_place"))
    };
    let (plain, fused) = (run(false, 1), run(true, 3));
    for (seed, (plain, fused)) in plain.0.iter().zip(&fused.0).enumerate() {
        assert!(plain == fused, "program {seed} differs");
    }
    assert!(plain.1 == 0 && fused.1 > 300 && fused.2 > 100, "{} and {}, {} in index", plain.1, fused.1, fused.2);
}

#[test]
fn a_chain_with_a_reduction_at_its_end_is_one_kernel_and_needs_no_memory() {
    let fixture = Fixture::new(true, 2);
    let (x, two) = (fixture.floats(&vec![-1.5; 1 << 20], &[1 << 20]), fixture.floats(&[2.0], &[]));
    let before = cpu().pool(MemoryKind::Device).statistics();
    let sum = fixture.while_paused(|| {
        let doubled = fixture.apply("Mul", &[&x, &two]);
        let square = fixture.apply("Mul", &[&doubled, &fixture.apply("Abs", &[&doubled])]);
        fixture.apply("ReduceSum", &[&fixture.apply("Sub", &[&x, &square])])
    });
    assert_eq!(floats(&sum), [7.5 * (1 << 20) as f32]);
    // The gate is the other kernel.
    assert_eq!([fixture.count("kernels"), fixture.count("fused")], [2, 4]);
    let after = cpu().pool(MemoryKind::Device).statistics();
    assert_eq!((after.peak, after.reserved), (before.peak, before.reserved));
}

#[test]
fn a_temporary_that_is_held_or_read_out_of_order_is_stored() {
    let fixture = Fixture::new(true, 1);
    let x = fixture.floats(&[1.0, 2.0, 3.0, 4.0], &[2, 2]);
    let (held, after_held, mirrored) = fixture.while_paused(|| {
        let (held, negated) = (fixture.apply("Add", &[&x, &x]), fixture.apply("Neg", &[&x]));
        let mirrored = fixture.apply("Add", &[&negated, &fixture.apply("Transpose", &[&negated])]);
        (held.clone(), fixture.apply("Neg", &[&held]), mirrored)
    });
    assert_eq!(floats(&held), [2.0, 4.0, 6.0, 8.0]);
    assert_eq!(floats(&after_held), [-2.0, -4.0, -6.0, -8.0]);
    assert_eq!(floats(&mirrored), [-2.0, -5.0, -5.0, -8.0]);
    assert_eq!(fixture.count("fused"), 0);
}

#[test]
fn a_chain_longer_than_a_kernel_or_a_window_is_cut_up() {
    let fixture = Fixture::new(true, 1);
    let options = PutOptions { dtype: Some(Dtype::Float32), ..PutOptions::default() };
    let start = fixture.channel.put_within(Array::new(&[0; 100], Dtype::Uint8, &[100]), &options, &Wait::forever());
    let add = |sum: Tensor, step: i32| fixture.apply("Add", &[&sum, &fixture.floats(&[step as f32], &[])]);
    let sum = fixture.while_paused(|| (0..700).fold(start.unwrap(), add));
    assert_eq!(floats(&sum), [699.0 * 350.0; 100]);
    assert!((600..700).contains(&fixture.count("fused")), "{}", fixture.count("fused"));
}

#[test]
fn a_profile_names_a_chain_by_the_operators_that_it_replaced() {
    let fixture = Fixture::new(true, 1);
    let (x, bias) = (fixture.floats(&[1.0; 6], &[2, 3]), fixture.floats(&[1.0], &[]));
    profile::start(None).unwrap();
    let _kept = fixture.while_paused(|| {
        let negated = fixture.apply("Neg", &[&fixture.apply(r#"Gemm {"transB":1}"#, &[&x, &x, &bias])]);
        fixture.apply("Relu", &[&negated])
    });
    let recorded = profile::stop().unwrap();
    // Events come thread by thread, and the one that waits may have run some of the operators.
    let mut operators: Vec<_> = recorded.events().filter(|event| event.category() == "operator").collect();
    operators.sort_by_key(|event| event.start());
    let found = operators.iter().map(|event| format!("{} {:?}", event.name(), event.arguments().next().unwrap().1));
    let inputs = ["float32[]", "float32[2, 3], float32[2, 3], float32[]", "float32[2, 2]"];
    let expected =
        ["Gate", "Gemm", "Neg+Relu"].into_iter().zip(inputs).map(|(name, inputs)| format!("{name} Text({inputs:?})"));
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
}
