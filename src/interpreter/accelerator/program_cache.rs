//! The generated programs that are loaded on one device, and the queue of those to compile in the background.
//!
//! A program stays loaded for as long as the process lives.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::cache::Cache;
use crate::compile::{self, Request, Source};
use crate::device::{Device, DeviceName, Kernel, Wait, nvrtc};
use crate::error::{Result, Status};
use crate::flags;
use crate::interpreter::codegen::{Language, LaunchStep, Program};
use crate::log::emit;
use crate::sys::fork::PerProcess;
use crate::sys::{Deadline, exit, fault, thread};

/// The capacity of the compile queue. A request that finds it full is dropped, and is made again when the kernel next
/// runs.
const MAX_QUEUED: usize = 16;
/// Once this many programs are known, none is compiled in the background, since none is ever unloaded.
const MAX_PROGRAMS: usize = 4096;

pub(super) struct ProgramCache {
    device: Device,
    language: Language,
    pub(super) lacks_f64: bool,
    state: Mutex<Programs>,
}

#[derive(Default)]
struct Programs {
    /// `None` for a program that is in the compile queue, or that failed to compile in the background.
    entries: HashMap<Program, Option<Kernel>>,
    /// The first program stays in the queue while it is compiled. A thread runs whenever the queue is not empty.
    compile_queue: VecDeque<Program>,
}

static CACHES: PerProcess<Mutex<Vec<Arc<ProgramCache>>>> = PerProcess::new();

/// Whether compiles only look in the cache, and so need no compiler.
fn is_prebuilt() -> bool {
    flags::COMPILE_PREBUILT.get() || Cache::process_default().is_ok_and(|cache| cache.fails_on_miss())
}

impl ProgramCache {
    /// The device's cache, which all its streams share, or the reason why nothing can be compiled for the device.
    pub(super) fn for_device(device: &Device) -> Result<std::result::Result<Arc<Self>, String>> {
        let properties = device.properties()?;
        let Some(language) = Language::named(&properties.language) else {
            return Ok(Err("it compiles neither CUDA C nor OpenCL C".to_owned()));
        };
        if let Err(absent) = device.find_compiler()
            && !is_prebuilt()
        {
            return Ok(Err(absent.to_string()));
        }
        if device.kind() == "gpu" && !is_prebuilt() {
            nvrtc::preload();
        }
        let mut caches = CACHES.get().lock();
        let index = caches.iter().position(|cache| cache.device == *device).unwrap_or(caches.len());
        if index == caches.len() {
            let lacks_f64 = properties.lacks_f64 || fault::skipped("accelerator.f64");
            caches.push(Arc::new(Self { device: device.clone(), language, lacks_f64, state: Mutex::default() }));
        }
        Ok(Ok(caches[index].clone()))
    }

    /// Why the device cannot run a step, if it cannot.
    pub(super) fn unsupported_reason(&self, step: &LaunchStep) -> Option<&'static str> {
        if self.lacks_f64 && step.program.uses_f64() {
            return Some("it has no double precision");
        }
        let fits = step.argument_bytes() <= self.language.max_argument_bytes();
        (!fits).then_some("the operands have more axes than a kernel's arguments can describe")
    }

    /// The program's entry point. It is compiled first if it is not loaded.
    pub(super) fn load(&self, program: &Program, wait: &Wait<'_>) -> Result<Kernel> {
        if let Some(Some(entry)) = self.state.lock().entries.get(program) {
            return Ok(entry.clone());
        }
        let entry = self.compile(program, wait)?;
        let mut state = self.state.lock();
        Ok(state.entries.entry(program.clone()).or_default().get_or_insert(entry).clone())
    }

    fn compile(&self, program: &Program, wait: &Wait<'_>) -> Result<Kernel> {
        let name = format!("{}.{}", program.entry(), self.language.extension());
        let text = program.source(self.language).into_bytes();
        let mut request = Request::new(Source::Text { text, name: Some(name) });
        request.device = Some(DeviceName::parse(Some(&self.device.to_string()))?);
        request.args = self.language.options().iter().map(Into::into).collect();
        let cache = Cache::process_default()?;
        let what = format_args!("a kernel to compile for {}", self.device);
        // Even if the wait has expired, look in the cache and start the compiler.
        let mut deadline = wait.next_poll(what).unwrap_or_else(|_| Deadline::after(Duration::ZERO));
        loop {
            match compile::compile(&request, &cache, deadline.remaining()) {
                Err(error) if error.status() == Status::Timeout && deadline.passed() => {
                    deadline = wait.next_poll(what)?
                }
                module => return module?.kernel(program.entry()),
            }
        }
    }

    /// The program's entry point if that is loaded. Otherwise the program joins the compile queue, unless that is full.
    pub(super) fn try_load(self: &Arc<Self>, program: &Program) -> Option<Kernel> {
        let mut state = self.state.lock();
        if let Some(known) = state.entries.get(program) {
            return known.clone();
        }
        if exit::has_begun() || state.compile_queue.len() >= MAX_QUEUED || state.entries.len() >= MAX_PROGRAMS {
            return None;
        }
        if state.compile_queue.is_empty() {
            let cache = self.clone();
            thread::spawn(c"stoker-kernels", move || cache.compile_queued()).ok()?;
        }
        state.compile_queue.push_back(program.clone());
        state.entries.insert(program.clone(), None);
        None
    }

    /// The background thread, which ends when the queue is empty.
    fn compile_queued(&self) {
        let mut next = self.state.lock().compile_queue.front().cloned();
        while let Some(program) = next {
            let loaded = self.device.bind_to_thread().and_then(|()| self.load(&program, &Wait::forever()));
            if let Err(error) = loaded {
                emit!(Info, "{}: a chain of operators stays unfused: {error}", self.device);
            }
            let mut state = self.state.lock();
            state.compile_queue.pop_front();
            next = state.compile_queue.front().cloned();
        }
    }
}
