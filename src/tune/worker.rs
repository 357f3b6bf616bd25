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

use super::protocol::{GREETING, Order, Origin, Reply};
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
    /// Its output, or its error's message. Copying a borrowed one is off the clock.
    pub output: Cow<'static, [u8]>,
}

impl Returned {
    /// Calls a function of the C interface.
    ///
    /// # Safety
    /// The function takes `user`, and the result is dropped before any other of the host's code runs.
    pub(crate) unsafe fn from_c(function: stoker_timed_fn, user: *mut c_void, input: &[u8]) -> Self {
        let (mut output, mut size) = (ptr::null(), 0);
        // SAFETY: the caller vouches for the function, which leaves its output in place when it returns.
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
        self.send(GREETING)?;
        loop {
            let message = self.channel.receive(&|| Ok(Deadline::NEVER))?;
            let order = Order::decode(&message).ok_or(io::ErrorKind::InvalidData)?;
            match self.find(&order) {
                // A copy is aligned as by `malloc`.
                Ok((setup, function)) => self.call(setup, &function, &Vec::from(order.input))?,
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

    /// The set-up and the function of an order.
    fn find(&mut self, order: &Order<'_>) -> Result<(Option<Function>, Function), String> {
        if order.origin == Origin::Module && !order.code.is_empty() {
            self.module = None;
            // SAFETY: running the host's code is what this process is for.
            self.module = Some(
                unsafe { MemoryLibrary::new(order.code) }
                    .map_err(|why| format!("the module cannot be loaded: {why}"))?,
            );
        }
        // SAFETY: as above.
        let library =
            (order.origin == Origin::Library).then(|| unsafe { platform::load(OsStr::from_bytes(order.code)) });
        let library = library.transpose().map_err(|error| error.to_string())?;
        let address =
            |name: &CStr| library.map_or_else(|| self.module.as_ref()?.symbol(name), |library| library.symbol(name));
        let named = |name: &str| match order.origin {
            Origin::Registered => REGISTERED.with(|all| all.get(name).cloned()).ok_or_else(|| {
                format!("the worker has no function {name:?}; register it, then call stoker_runner_main, early in main")
            }),
            _ => CString::new(name)
                .ok()
                .and_then(|name| address(&name))
                .map(at)
                .ok_or_else(|| format!("there is no symbol {name:?}")),
        };
        Ok(((!order.setup.is_empty()).then(|| named(order.setup)).transpose()?, named(order.function)?))
    }
}

fn at(address: NonNull<c_void>) -> Function {
    // SAFETY: the host says that the symbol is such a function, and it is called only while its code is loaded.
    let function = unsafe { mem::transmute::<NonNull<c_void>, stoker_timed_fn>(address) };
    // SAFETY: as above, and `Server::call` is done with each result before it runs anything else.
    Arc::new(move |input| unsafe { Returned::from_c(function, ptr::null_mut(), input) })
}
