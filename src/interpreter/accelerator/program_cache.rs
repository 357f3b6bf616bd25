//! The programs that are loaded on one device, for as long as the process lives.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::cache::Cache;
use crate::compile::{self, Request, Source};
use crate::device::{Device, DeviceName, Kernel, Wait, nvrtc};
use crate::error::{Result, Status};
use crate::flags;
use crate::interpreter::codegen::{Language, Program, Step};
use crate::log::emit;
use crate::sys::fork::PerProcess;
use crate::sys::{Deadline, exit, fault, thread};

/// The most programs that wait for the background. One that finds no room is asked for again if it matters.
const MAX_WISHES: usize = 16;
/// The background adds no program to this many, since none is ever unloaded.
const MAX_PROGRAMS: usize = 4096;

pub(super) struct Library {
    device: Device,
    language: Language,
    pub(super) lacks_f64: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` for one that the background has been asked for, and has yet to load or could not.
    programs: HashMap<Program, Option<Kernel>>,
    /// The first stays here while it is compiled. A thread serves them whenever there are any.
    wishes: VecDeque<Program>,
}

static LIBRARIES: PerProcess<Mutex<Vec<Arc<Library>>>> = PerProcess::new();

/// Whether compiles only look in the cache, and so need no compiler.
fn is_prebuilt() -> bool {
    flags::COMPILE_PREBUILT.get() || Cache::process_default().is_ok_and(|cache| cache.fails_on_miss())
}

impl Library {
    /// The device's one library, or why it can have none.
    pub(super) fn of(device: &Device) -> Result<std::result::Result<Arc<Self>, String>> {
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
        let mut libraries = LIBRARIES.get().lock();
        let place = libraries.iter().position(|library| library.device == *device).unwrap_or(libraries.len());
        if place == libraries.len() {
            let lacks_f64 = properties.lacks_f64 || fault::skipped("accelerator.f64");
            libraries.push(Arc::new(Self { device: device.clone(), language, lacks_f64, state: Mutex::default() }));
        }
        Ok(Ok(libraries[place].clone()))
    }

    /// Why the device cannot run a step, if it cannot.
    pub(super) fn unsupported_reason(&self, step: &Step) -> Option<&'static str> {
        if self.lacks_f64 && step.program.uses_f64() {
            return Some("it has no double precision");
        }
        let fits = step.argument_bytes() <= self.language.most_argument_bytes();
        (!fits).then_some("the operands have more axes than a kernel's arguments can describe")
    }

    pub(super) fn load(&self, program: &Program, wait: &Wait<'_>) -> Result<Kernel> {
        if let Some(Some(entry)) = self.state.lock().programs.get(program) {
            return Ok(entry.clone());
        }
        let entry = self.compile(program, wait)?;
        let mut state = self.state.lock();
        Ok(state.programs.entry(program.clone()).or_default().get_or_insert(entry).clone())
    }

    fn compile(&self, program: &Program, wait: &Wait<'_>) -> Result<Kernel> {
        let name = format!("{}.{}", program.entry(), self.language.extension());
        let text = program.source(self.language).into_bytes();
        let mut request = Request::new(Source::Text { text, name: Some(name) });
        request.device = Some(DeviceName::parse(Some(&self.device.to_string()))?);
        request.args = self.language.options().iter().map(Into::into).collect();
        let cache = Cache::process_default()?;
        let what = format_args!("a kernel to compile for {}", self.device);
        // Even a wait that is over looks in the cache, and starts the compiler.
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

    pub(super) fn load_soon(self: &Arc<Self>, program: &Program) -> Option<Kernel> {
        let mut state = self.state.lock();
        if let Some(known) = state.programs.get(program) {
            return known.clone();
        }
        if exit::has_begun() || state.wishes.len() >= MAX_WISHES || state.programs.len() >= MAX_PROGRAMS {
            return None;
        }
        if state.wishes.is_empty() {
            let library = self.clone();
            thread::spawn(c"stoker-kernels", move || library.serve()).ok()?;
        }
        state.wishes.push_back(program.clone());
        state.programs.insert(program.clone(), None);
        None
    }

    fn serve(&self) {
        let mut next = self.state.lock().wishes.front().cloned();
        while let Some(program) = next {
            let loaded = self.device.bind_to_thread().and_then(|()| self.load(&program, &Wait::forever()));
            if let Err(error) = loaded {
                emit!(Info, "{}: a chain of operators stays unfused: {error}", self.device);
            }
            let mut state = self.state.lock();
            state.wishes.pop_front();
            next = state.wishes.front().cloned();
        }
    }
}
