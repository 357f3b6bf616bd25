//! Operator types that the host defines, for C.

use std::borrow::Cow;
use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::arguments::{UserData, c_text, optional_text, output, sized, text};
use super::boundary::boundary;
use super::callbacks::Callbacks;
use super::compile::ModuleObject;
use super::handles::{self, Borrowed, Kind, Object, ReservedHandle, Typed};
use super::limits::{self, check_limit};
use super::stream::Interruptible;
use crate::abi::*;
use crate::array::Array;
use crate::device::{self, Device, DeviceName, Grid, Kernel, Stream, Wait};
use crate::dtype::Dtype;
use crate::error::{Error, Result, Status, bail, error};
use crate::interpreter::codegen::THREADS;
use crate::interpreter::ops::{self, Custom, CustomArgs, CustomGradient, Description, OpInput, Registration};

const MESSAGE_BYTES: usize = 4096;

/// The option is `None` only during `drop`.
struct RegistrationObject(Option<Registration>);

impl Drop for RegistrationObject {
    fn drop(&mut self) {
        self.0 = None;
        crate::interpreter::eager::drop_unregistered_plans();
    }
}

impl Object for RegistrationObject {
    fn describe(&self) -> serde_json::Value {
        serde_json::json!({ "type": self.0.as_ref().map(Registration::name) })
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for RegistrationObject {
    const KIND: Kind = Kind::Registration;
}

/// A `stoker_op_definition` that has been checked and copied.
struct Definition {
    name: String,
    input_count: usize,
    output_count: usize,
    shape: stoker_op_shape_fn,
    value_inputs: u64,
    kernel: stoker_op_kernel_fn,
    /// The device on which `kernel` takes device memory.
    device: Option<DeviceName>,
    launched: Option<Kernel>,
    /// Keeps `kernel` loaded.
    module: Option<Borrowed<ModuleObject>>,
    gradient: Option<String>,
    saved_inputs: u64,
    saved_outputs: u64,
    /// The release callback runs only if this is set.
    was_registered: AtomicBool,
    user: UserData,
    callbacks: Arc<Callbacks>,
}

impl Drop for Definition {
    fn drop(&mut self) {
        if let Some(release) = self.callbacks.release.filter(|_| *self.was_registered.get_mut())
            && let Ok(_active) = self.callbacks.release_calls.enter()
        {
            // SAFETY: the host keeps `release` and `user` valid until this one call, unless it has revoked them.
            unsafe { release(self.user.get()) }
        }
    }
}

impl Definition {
    unsafe fn read(name: &str, given: &stoker_op_definition) -> Result<Self> {
        // SAFETY: `given.device`, `given.symbol` and `given.gradient` are NULL or C strings.
        let (device, symbol, gradient) = unsafe {
            (
                optional_text(given.device, "device")?,
                optional_text(given.symbol, "symbol")?,
                optional_text(given.gradient, "gradient")?,
            )
        };
        let mut definition = Self {
            name: name.to_owned(),
            input_count: check_limit(given.input_count, limits::MAX_ITEMS, "input_count")?,
            output_count: check_limit(given.output_count, limits::MAX_ITEMS, "output_count")?,
            shape: given.shape,
            value_inputs: given.value_inputs,
            kernel: given.kernel,
            device: device.map(|name| DeviceName::parse(Some(name))).transpose()?,
            launched: None,
            module: None,
            gradient: gradient.map(str::to_owned),
            saved_inputs: given.saved_inputs,
            saved_outputs: given.saved_outputs,
            was_registered: false.into(),
            user: UserData::new(given.user),
            callbacks: Callbacks::new(given.release),
        };
        match (given.module, symbol) {
            (0, None) if given.kernel.is_none() => bail!(Argument, "it needs a kernel, or a module and a symbol"),
            (0, None) => {}
            (0, _) | (_, None) => bail!(Argument, "it needs both module and symbol, or neither"),
            _ if device.is_some() => bail!(Argument, "it has both a module and a device; a module has its own"),
            (module, Some(symbol)) => definition.take_kernel_from(handles::borrow(module)?, symbol)?,
        }
        Ok(definition)
    }

    fn take_kernel_from(&mut self, object: Borrowed<ModuleObject>, symbol: &str) -> Result<()> {
        if !object.module.is_for_cpu() {
            if self.input_count == 0 || self.output_count == 0 {
                bail!(Argument, "a device's kernel needs input_count and output_count, which decide its arguments");
            }
            self.launched = Some(object.module.kernel(symbol)?);
        } else if self.kernel.is_some() {
            bail!(Argument, "it has both a kernel and a module for the CPU; give one");
        } else {
            let address = object.module.symbol(symbol)?;
            // SAFETY: the header requires `symbol` to be a `stoker_op_kernel_fn`, and `self.module` keeps it loaded.
            self.kernel = unsafe { std::mem::transmute::<*mut c_void, stoker_op_kernel_fn>(address) };
            self.module = Some(object);
        }
        Ok(())
    }

    fn check_inputs(&self, inputs: &[Option<OpInput>]) -> Result<()> {
        if self.input_count != 0 && inputs.len() != self.input_count {
            bail!(Argument, "it takes {} inputs, but was given {}", self.input_count, inputs.len());
        }
        match inputs.iter().position(Option::is_none).filter(|_| self.input_count != 0) {
            Some(index) => bail!(Argument, "input {index} cannot be omitted"),
            None => Ok(()),
        }
    }
}

/// Calls a host's callback with `call`, and converts a failing status and its message into an error.
fn invoke_callback(
    what: &str,
    call: &CustomArgs<'_>,
    callback: impl FnOnce(stoker_op_call) -> stoker_status,
) -> Result<()> {
    let (attributes, mut message) = (c_text(call.attributes), [0_u8; MESSAGE_BYTES]);
    let stream = call.stream.map(|stream| handles::insert(Interruptible::new(stream.clone()))).transpose()?;
    let number = callback(stoker_op_call {
        struct_size: size_of::<stoker_op_call>(),
        attributes: attributes.as_ptr(),
        inputs: call.inputs.as_ptr(),
        input_count: call.inputs.len(),
        outputs: call.outputs.as_ptr(),
        output_count: call.outputs.len(),
        stream: stream.unwrap_or(0),
        message: message.as_mut_ptr().cast(),
        message_size: message.len(),
    });
    // This fails, harmlessly, if the host released the handle itself.
    let _ = stream.map(handles::release);
    if number == STOKER_OK {
        return Ok(());
    }
    let message = CStr::from_bytes_until_nul(&message).map_or(&message[..], CStr::to_bytes);
    let message = String::from_utf8_lossy(message);
    Err(match Status::from_number(number).filter(|_| number < 0) {
        Some(status) if message.is_empty() => Error::new(status, format_args!("its {what} failed, and set no message")),
        Some(status) => Error::new(status, message),
        None if message.is_empty() => error!(Argument, "its {what} returned {number}, which is not an error status"),
        None => error!(Argument, "its {what} returned {number}, which is not an error status: {message}"),
    })
}

fn elementwise(inputs: &[Option<OpInput>]) -> Result<Description> {
    let mut given = inputs.iter().enumerate().filter_map(|(index, input)| Some((index, &input.as_ref()?.description)));
    let Some((_, first)) = given.next() else { bail!(Argument, "it has no shape rule, so it needs an input") };
    match given.find(|(_, other)| (other.dtype, &other.shape) != (first.dtype, &first.shape)) {
        Some((index, other)) => bail!(Argument, "it has no shape rule, so input {index} must be {first}, not {other}"),
        None => Ok(Description::new(first.dtype, &first.shape)),
    }
}

fn description(output: &stoker_op_output) -> Result<Description> {
    let Some(shape) = output.shape.get(..output.rank as usize) else {
        bail!(Limit, "its rank is {}, but the most is {}", output.rank, output.shape.len());
    };
    match Dtype::from_number(output.dtype)? {
        Dtype::Bytes => bail!(Argument, "it has no dtype"),
        dtype => Ok(Description::new(dtype, shape)),
    }
}

/// Queues a module's kernel, with a thread for each element of the first output.
fn launch(kernel: &Kernel, stream: &Stream, call: &CustomArgs<'_>) -> Result<()> {
    let first = &call.outputs[0];
    let count = (first.size / Dtype::from_number(first.dtype)?.size()) as u64;
    let Ok(blocks) = i32::try_from(count.div_ceil(THREADS.into())) else {
        bail!(Limit, "its first output has {count} elements, which is more threads than one launch has");
    };
    let addresses = call.inputs.iter().chain(call.outputs).map(|array| array.data.expose_provenance());
    let count = device::Argument::Value(Cow::Borrowed(&count.to_ne_bytes()));
    let arguments: Vec<_> = addresses.map(device::Argument::Address).chain([count]).collect();
    let grid = Grid { blocks: [blocks.cast_unsigned(), 1, 1], threads: [THREADS, 1, 1], shared_bytes: 0 };
    // SAFETY: the header requires the kernel to take these arguments, and the arrays are freed in stream order.
    unsafe { stream.launch(kernel, grid, &arguments) }
}

impl Custom for Definition {
    fn name(&self) -> &str {
        &self.name
    }

    fn describe(&self, attributes: &str, inputs: &[Option<OpInput>], output_count: usize) -> Result<Vec<Description>> {
        self.check_inputs(inputs)?;
        let output_count = if self.output_count == 0 { output_count } else { self.output_count };
        let Some(rule) = self.shape else { return Ok(vec![elementwise(inputs)?; output_count]) };

        let _active = self.callbacks.calls.enter()?;

        // The rule reads a value as typed elements, so its bytes are copied to aligned memory.
        let aligned = |bytes: &Vec<u8>| {
            let word = |part: &[u8]| u64::from_ne_bytes(std::array::from_fn(|at| part.get(at).copied().unwrap_or(0)));
            Vec::from_iter(bytes.chunks(8).map(word))
        };
        let values: Vec<_> = inputs.iter().map(|input| input.as_ref()?.value.as_ref().map(aligned)).collect();
        let array = |(input, value): (&Option<OpInput>, &Option<Vec<u64>>)| {
            let Some(OpInput { description, .. }) = input else { return stoker_array::default() };
            let data = value.as_ref().map_or(ptr::null_mut(), |value| value.as_ptr().cast_mut().cast());
            stoker_array {
                data,
                ..*Array::without_data(description.bytes(), description.dtype, &description.shape).raw()
            }
        };
        let arrays: Vec<_> = inputs.iter().zip(&values).map(array).collect();

        let mut first = stoker_op_output::default();
        if let Some(Some(OpInput { description, .. })) = inputs.first() {
            first.shape.iter_mut().zip(&description.shape).for_each(|(to, from)| *to = *from);
            (first.rank, first.dtype) = (description.shape.len() as u32, description.dtype as u32);
        }
        let mut outputs = vec![first; output_count];
        invoke_callback(
            "shape rule",
            &CustomArgs { attributes, inputs: &arrays, outputs: &[], stream: None },
            |call| {
                let call = stoker_op_call { outputs: ptr::null(), output_count, ..call };
                // SAFETY: `_active` keeps the callbacks from being revoked, and `call` and `outputs` outlive this call.
                unsafe { rule(self.user.get(), &call, outputs.as_mut_ptr()) }
            },
        )?;
        let described = |(index, output)| {
            description(output).map_err(|error| error.on(format_args!("its shape rule's output {index}")))
        };
        outputs.iter().enumerate().map(described).collect()
    }

    fn reads_value(&self, input: usize) -> bool {
        input < 64 && self.value_inputs >> input & 1 == 1
    }

    fn runs_on(&self, device: &Device) -> bool {
        let names = |name: &DeviceName| {
            name.kind().is_none_or(|kind| kind == device.kind()) && name.index().is_none_or(|at| at == device.index())
        };
        self.launched.as_ref().is_some_and(|kernel| kernel.device() == device)
            || self.device.as_ref().is_some_and(names)
    }

    fn devices(&self) -> Vec<String> {
        let (cpu, named) = (self.kernel.map(|_| "cpu".to_owned()), self.device.as_ref().map(DeviceName::to_string));
        let launched = self.launched.as_ref().map(|kernel| kernel.device().to_string());
        let mut devices = Vec::from_iter([cpu, named, launched].into_iter().flatten());
        devices.dedup();
        devices
    }

    fn run(&self, call: &CustomArgs<'_>) -> Result<()> {
        let _active = self.callbacks.calls.enter()?;
        match (&self.launched, call.stream, self.kernel) {
            (Some(kernel), Some(stream), _) => launch(kernel, stream, call),
            // SAFETY: `_active` keeps the callbacks from being revoked, and `call` outlives this call.
            (.., Some(kernel)) => invoke_callback("kernel", call, |call| unsafe { kernel(self.user.get(), &call) }),
            (Some(kernel), ..) => {
                bail!(Unsupported, "its only kernel is for {}; move its inputs there", kernel.device())
            }
            (None, _, None) => unreachable!("a definition has a kernel"),
        }
    }

    fn gradient(&self) -> Option<CustomGradient<'_>> {
        let Self { saved_inputs, saved_outputs, .. } = *self;
        self.gradient.as_deref().map(|type_name| CustomGradient { type_name, saved_inputs, saved_outputs })
    }

    fn revoke(&self, wait: &Wait<'_>) -> Result<()> {
        self.callbacks.calls.revoke(wait)
    }
}

/// Registers an operator type, which `stoker_op_create` accepts until `registration` is released.
///
/// The definition is copied. Operators that were created before the release keep working. A name that is taken gives
/// `STOKER_E_EXISTS`, unless it is that of a built-in type that `stoker_op_list` marks as `replaceable`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_op_register(
    definition: *const stoker_op_definition,
    registration: *mut stoker_registration,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `definition` is NULL or readable for its `struct_size`; `registration` is NULL or writable.
        let (given, destination) = unsafe { (sized(definition, "definition")?, output(registration, "registration")?) };
        // SAFETY: `given.type_name` is NULL or a C string.
        let name = unsafe { text(given.type_name, "definition->type_name") }?;
        // SAFETY: the strings in `given` are NULL or C strings, and its callbacks are valid until `release`.
        let definition = unsafe { Definition::read(name, &given) }
            .map_err(|error| error.on(format_args!("cannot register operator {name:?}")))?;
        let (definition, reserved) = (Arc::new(definition), ReservedHandle::new()?);
        let registered = ops::register(definition.clone())?;
        definition.was_registered.store(true, Relaxed);
        destination.write(reserved.fill(RegistrationObject(Some(registered))));
        Ok(())
    })
}
