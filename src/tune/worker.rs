//! The worker's side of timed calls.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;
use std::{io, mem, ptr, slice};

use super::protocol::{CallRequest, HANDSHAKE, Origin, Reply};
use crate::abi::stoker_timed_fn;
use crate::error::{Error, Result, bail};
use crate::platform;
use crate::sys::Deadline;
use crate::sys::fork::Inherited;
use crate::sys::memory_library::MemoryLibrary;
use crate::sys::process::{WorkerChannel, supervisor};

/// What a timed function gives back.
pub struct Returned {
    /// 0, or its own error.
    pub code: i32,
    /// Its output, or its error's message. Copying a borrowed one is not timed.
    pub output: Cow<'static, [u8]>,
}

impl Returned {
    /// Calls a function of the C interface.
    ///
    /// # Safety
    /// `function` must accept `user`. The result borrows its output, so it must be dropped before the host's code runs
    /// again.
    pub(crate) unsafe fn from_c(function: stoker_timed_fn, user: *mut c_void, input: &[u8]) -> Self {
        let (mut output, mut size) = (ptr::null(), 0);
        // SAFETY: `function` accepts `user`, `input` is valid for the call, and by `stoker_timed_fn`'s contract a
        // non-null `output` points to `size` bytes that stay valid until the host's code runs again.
        unsafe {
            let code = function
                .map_or(0, |function| function(user, input.as_ptr().cast(), input.len(), &mut output, &mut size));
            Self {
                code,
                output: Cow::Borrowed(if output.is_null() { &[] } else { slice::from_raw_parts(output.cast(), size) }),
            }
        }
    }
}

type Function = Arc<dyn Fn(&[u8]) -> Returned + Send + Sync>;

static REGISTERED: Inherited<BTreeMap<String, Function>> = Inherited::new(BTreeMap::new());
/// Whether this program has reached `serve`, and would again if it were started as a worker.
pub(super) static CAN_SERVE: AtomicBool = AtomicBool::new(false);

/// Gives a function a name, by which a worker that runs this program can call it. Do so before [`serve`].
pub fn register(name: &str, function: impl Fn(&[u8]) -> Returned + Send + Sync + 'static) -> Result<()> {
    if name.is_empty() {
        bail!(Argument, "a timed function's name cannot be empty");
    }
    let function: Function = Arc::new(function);
    if !REGISTERED.with(|all| Arc::ptr_eq(all.entry(name.to_owned()).or_insert_with(|| function.clone()), &function)) {
        bail!(Exists, "a timed function called {name:?} is registered already");
    }
    Ok(())
}

/// If this process was started as a worker, serves its host and never returns. In any other it returns at once.
pub fn serve() -> Result<()> {
    CAN_SERVE.store(true, Relaxed);
    if !WorkerChannel::is_inherited() {
        return Ok(());
    }
    let channel = supervisor::become_server().map_err(|cause| Error::io("the worker cannot start serving", &cause))?;
    let mut server = Server { channel, module: None };
    // It ends when the host hangs up. A panic must not unwind into a `main` that would then go on as the host.
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| server.run()));
    supervisor::exit_now(1)
}

struct Server {
    channel: WorkerChannel,
    module: Option<MemoryLibrary>,
}

impl Server {
    fn send(&self, message: &[u8]) -> io::Result<()> {
        self.channel.send(message, &|| Ok(Deadline::NEVER))
    }

    fn run(&mut self) -> io::Result<()> {
        self.send(HANDSHAKE)?;
        loop {
            let message = self.channel.receive(&|| Ok(Deadline::NEVER))?;
            let request = CallRequest::decode(&message).ok_or(io::ErrorKind::InvalidData)?;
            match self.find(&request) {
                // A copy is aligned as by `malloc`.
                Ok((setup, function)) => self.call(setup, &function, &Vec::from(request.input))?,
                Err(why) => self.send(&Reply::Refused(&why).encode())?,
            }
        }
    }

    fn call(&self, setup: Option<Function>, function: &Function, input: &[u8]) -> io::Result<()> {
        let timed = |function: &Function| {
            let start = Instant::now();
            (function(input), start.elapsed())
        };
        self.send(&Reply::Found.encode())?;
        let (returned, time) = match setup.as_ref().map(timed).filter(|(returned, _)| returned.code != 0) {
            Some(failed) => failed,
            None => self.send(&Reply::Started.encode()).map(|()| timed(function))?,
        };
        supervisor::flush_output();
        self.send(&Reply::Returned { code: returned.code, time, output: &returned.output }.encode())
    }

    /// The set-up and the function of a request.
    fn find(&mut self, request: &CallRequest<'_>) -> Result<(Option<Function>, Function), String> {
        if request.origin == Origin::Module && !request.code.is_empty() {
            self.module = None;
            // SAFETY: the image is a module that the host compiled and trusts, and its initialisers affect only this
            // worker.
            self.module = Some(
                unsafe { MemoryLibrary::new(request.code) }
                    .map_err(|why| format!("the module cannot be loaded: {why}"))?,
            );
        }
        // SAFETY: the host named this library as code to run, and its initialisers affect only this worker.
        let library =
            (request.origin == Origin::Library).then(|| unsafe { platform::load(OsStr::from_bytes(request.code)) });
        let library = library.transpose().map_err(|error| error.to_string())?;
        let address =
            |name: &CStr| library.map_or_else(|| self.module.as_ref()?.symbol(name), |library| library.symbol(name));
        let named = |name: &str| match request.origin {
            Origin::Registered => REGISTERED.with(|all| all.get(name).cloned()).ok_or_else(|| {
                format!("the worker has no function {name:?}; register it, then call stoker_runner_main, early in main")
            }),
            _ => CString::new(name)
                .ok()
                .and_then(|name| address(&name))
                .map(function_at)
                .ok_or_else(|| format!("there is no symbol {name:?}")),
        };
        Ok(((!request.setup.is_empty()).then(|| named(request.setup)).transpose()?, named(request.function)?))
    }
}

fn function_at(address: NonNull<c_void>) -> Function {
    // SAFETY: a timed call's symbol must have the type `stoker_timed_fn`, and it is called only while its code is
    // loaded.
    let function = unsafe { mem::transmute::<NonNull<c_void>, stoker_timed_fn>(address) };
    // SAFETY: a symbol's function gets a null `user`, and `Server::call` is done with each result before it runs
    // anything else.
    Arc::new(move |input| unsafe { Returned::from_c(function, ptr::null_mut(), input) })
}
