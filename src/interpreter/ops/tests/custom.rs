//! Custom operators.

use super::*;
use crate::error::{Result, Status};

/// Gives a tensor like its last input.
struct Like {
    name: &'static str,
    gradient: Option<&'static str>,
}

impl Custom for Like {
    fn name(&self) -> &str {
        self.name
    }

    fn describe(&self, _: &str, inputs: &[Option<OpInput>], count: usize) -> Result<Vec<Description>> {
        Ok(vec![inputs.last().unwrap().as_ref().unwrap().description.clone(); count])
    }

    fn run(&self, _: &CustomArgs<'_>) -> Result<()> {
        unreachable!("nothing runs here")
    }

    fn gradient(&self) -> Option<CustomGradient<'_>> {
        self.gradient.map(|type_name| CustomGradient { type_name, saved_inputs: 0, saved_outputs: 1 })
    }
}

fn like(name: &'static str, gradient: Option<&'static str>) -> Arc<dyn Custom> {
    Arc::new(Like { name, gradient })
}

#[test]
fn an_operator_and_its_gradient_outlive_their_registrations_and_no_more() {
    let (forward, gradient) = (like("Kept", Some("KeptBack")), like("KeptBack", Some("KeptBack")));
    let alive = [Arc::downgrade(&forward), Arc::downgrade(&gradient)];
    let registrations = [register(forward).unwrap(), register(gradient).unwrap()];
    let kept = op("Kept", json!({"b": 1, "a": 2}));
    assert_eq!(kept, op("Kept", json!({"a": 2, "b": 1})));
    drop(registrations);
    assert_eq!(Op::new("Kept", None).unwrap_err().status(), Status::NotFound);

    let first = backward(&kept, &[floats(&[2])], &[true], &[true]).unwrap();
    assert_eq!((&first.saved_inputs[..], &first.saved_outputs[..]), (&[false][..], &[true][..]));
    assert!(backward(&first.op, &[floats(&[2]), floats(&[2])], &[true, true], &[true]).is_some());
    drop((kept, first));
    assert!(alive.iter().all(|custom| custom.strong_count() == 0));
}

#[test]
fn a_name_is_registered_once_and_its_next_owner_is_another_operator() {
    assert_eq!(register(like("Add", None)).unwrap_err().status(), Status::Exists);
    let registration = register(like("Reused", None)).unwrap();
    assert_eq!(register(like("Reused", None)).unwrap_err().status(), Status::Exists);
    let old = op("Reused", json!({}));
    assert!(backward(&old, &[floats(&[2])], &[true], &[true]).is_none());
    drop(registration);
    let _registration = register(like("Reused", None)).unwrap();
    assert_ne!(old, op("Reused", json!({})));
}

#[test]
fn a_gradient_may_be_built_in_and_must_match_its_input() {
    let _registrations = [like("Grows", Some("Mul")), like("Odd", Some("Less"))].map(|it| register(it).unwrap());
    let grows = backward(&op("Grows", json!({})), &[floats(&[2])], &[true], &[true]).unwrap();
    assert_eq!(primitives(grows.op.graph().unwrap()), [Primitive::Map(Function::Mul)]);
    let odd = op("Odd", json!({})).backward(&[floats(&[2])], &[true], &[true], false, &Policy::default());
    assert_eq!(odd.unwrap_err().message(), "Odd: its gradient Less gives bool[2] for an input that is float32[2]");
}
