//! The programs that are loaded on one device, for as long as the process lives.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Once};
use std::time::Duration;

use crate::cache::Cache;
use crate::compile::{self, Request, Source};
use crate::device::{Device, DeviceName, Kernel, Wait};
use crate::error::{Result, Status};
use crate::flags;
use crate::generate::{Language, Program, Step};
use crate::log::emit;
use crate::sys::fork::PerProcess;
use crate::sys::lock::{Condvar, Mutex};
use crate::sys::{Deadline, exit, fault, thread};

/// The most programs that wait for the background. One that finds no room is asked for again if it matters.
const MOST_WISHES: usize = 16;
/// The background adds no program to this many, since none is ever unloaded.
const MOST_PROGRAMS: usize = 4096;
/// How long an exit waits for the work that would crash under it.
pub(crate) const PATIENCE_AT_EXIT: Duration = Duration::from_secs(30);

pub(super) struct Library {
    device: Device,
    language: Language,
    pub(super) lacks_f64: bool,
    state: Mutex<State>,
    served: Condvar,
}

#[derive(Default)]
struct State {
    /// `None` for one that the background has been asked for, and has yet to load or could not.
    programs: HashMap<Program, Option<Kernel>>,
    /// The first stays here while it is compiled. A thread serves them whenever there are any.
    wishes: VecDeque<Program>,
    is_exiting: bool,
}

static LIBRARIES: PerProcess<Mutex<Vec<Arc<Library>>>> = PerProcess::new();

/// NVRTC and LLVM crash if `exit` destroys their statics under them, and the host knows nothing of these compiles.
extern "C" fn finish_compiling() {
    let (libraries, deadline) = (LIBRARIES.get().lock().clone(), Deadline::after(PATIENCE_AT_EXIT));
    for library in libraries.iter().filter(|_| !fault::skipped("accelerator.exit")) {
        let mut state = library.state.lock();
        state.is_exiting = true;
        state.wishes.truncate(1);
        while !state.wishes.is_empty() && !deadline.passed() {
            state = library.served.wait(state, deadline);
        }
        drop(state);
        // PoCL compiles again at a kernel's first launch, on threads of its own.
        if matches!(library.language, Language::OpenCl) {
            let _ = library.device.sync_within(&Wait::new(deadline.remaining()));
        }
    }
}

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
        exit::ahead_of_exit(finish_compiling);
        let mut libraries = LIBRARIES.get().lock();
        let place = libraries.iter().position(|library| library.device == *device).unwrap_or(libraries.len());
        if place == libraries.len() {
            let lacks_f64 = properties.lacks_f64 || fault::skipped("accelerator.f64");
            libraries.push(Arc::new(Self {
                device: device.clone(),
                language,
                lacks_f64,
                state: Mutex::default(),
                served: Condvar::new(),
            }));
        }
        Ok(Ok(libraries[place].clone()))
    }

    /// Why the device cannot run a step, if it cannot.
    pub(super) fn lack(&self, step: &Step) -> Option<&'static str> {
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
        let mut deadline = wait.next_look(what).unwrap_or_else(|_| Deadline::after(Duration::ZERO));
        loop {
            match compile::compile(&request, &cache, deadline.remaining()) {
                Err(error) if error.status() == Status::Timeout && deadline.passed() => {
                    deadline = wait.next_look(what)?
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
        if state.is_exiting || state.wishes.len() >= MOST_WISHES || state.programs.len() >= MOST_PROGRAMS {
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
        // For an exit from another thread. This comes too late for statics that a compiler has yet to make.
        static AT_EXIT: Once = Once::new();
        AT_EXIT.call_once(|| exit::at_exit(finish_compiling));
        let mut next = self.state.lock().wishes.front().cloned();
        while let Some(program) = next {
            let loaded = self.device.adopt_thread().and_then(|()| self.load(&program, &Wait::forever()));
            if let Err(error) = loaded {
                emit!(Info, "{}: a chain of operators stays unfused: {error}", self.device);
            }
            let mut state = self.state.lock();
            state.wishes.pop_front();
            self.served.notify_all();
            next = state.wishes.front().cloned();
        }
    }
}
