//! Querying a stream's graph capture, and attaching a destructor to its graph.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::{CUgraph, CUresult, CUstream};

use super::Gpu;
use super::driver::{entry_point, functions};
use crate::device::backend::{Capture, Raw};
use crate::error::{Result, bail};

type Release = Box<dyn FnOnce() + Send>;

/// `CU_USER_OBJECT_NO_DESTRUCTOR_SYNC` and `CU_GRAPH_USER_OBJECT_MOVE`.
const NO_DESTRUCTOR_SYNC: u32 = 1;
const MOVE: u32 = 1;

/// The number and the graph of a live stream's capture, if it is valid. Drivers before 11.3 do not tell. The context
/// is current.
unsafe fn capture_info(stream: Raw) -> Option<(u64, CUgraph)> {
    type Info = unsafe extern "C" fn(CUstream, *mut u32, *mut u64, *mut CUgraph, *mut c_void, *mut usize) -> u32;
    let (mut status, mut id, mut graph) = (0, 0, CUgraph::default());
    // SAFETY: the entry point has this signature, the stream is live, and the last two outputs are optional.
    let code = unsafe {
        let info: Info = entry_point(c"cuStreamGetCaptureInfo_v2")?;
        info(stream.0.cast(), &mut status, &mut id, &mut graph, null_mut(), null_mut())
    };
    (code == 0 && !graph.is_null()).then_some((id, graph))
}

impl Gpu {
    /// The stream is live. Any other failure than a capture's is left for the next call to report.
    pub(super) unsafe fn capture_of(&self, stream: Raw) -> Capture {
        let Ok(_current) = self.context().enter() else { return Capture::None };
        let mut status = 0_u32;
        // SAFETY: the stream is live, and the status is writable.
        unsafe {
            match (functions().cuStreamIsCapturing)(stream.0.cast(), (&raw mut status).cast()) {
                0 if status != 0 => Capture::Active(capture_info(stream).map_or(0, |(id, _)| id)),
                code if code == CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT as u32 => Capture::Implicit,
                _ => Capture::None,
            }
        }
    }

    /// Fails if the stream, which is live, is capturing.
    pub(super) unsafe fn refuse_in_capture(&self, stream: Raw, copy: &str, remedy: &str) -> Result<()> {
        // SAFETY: the stream is live.
        if unsafe { self.capture_of(stream) } != Capture::None {
            bail!(State, "the stream is capturing a graph, which cannot hold {copy}; {remedy}");
        }
        Ok(())
    }

    /// Gives the graph of a live stream a user object whose destructor is `release`. `None` leaks it.
    pub(super) unsafe fn attach_to_graph(&self, stream: Raw, release: Release) -> Option<()> {
        type Destructor = unsafe extern "C" fn(*mut c_void);
        type Create = unsafe extern "C" fn(*mut *mut c_void, *mut c_void, Destructor, u32, u32) -> u32;
        type Retain = unsafe extern "C" fn(CUgraph, *mut c_void, u32, u32) -> u32;
        unsafe extern "C" fn destructor(release: *mut c_void) {
            // SAFETY: this is the box from below, and the driver calls a destructor once.
            unsafe { Box::from_raw(release.cast::<Release>())() }
        }
        let (release, mut object) = (Box::into_raw(Box::new(release)), null_mut());
        let _current = self.context().enter_relaxed().ok()?;
        // SAFETY: the entry points have these signatures, and the stream is live.
        unsafe {
            let (_, graph) = capture_info(stream)?;
            let create: Create = entry_point(c"cuUserObjectCreate")?;
            let retain: Retain = entry_point(c"cuGraphRetainUserObject")?;
            let created = create(&mut object, release.cast(), destructor, 1, NO_DESTRUCTOR_SYNC) == 0;
            (created && retain(graph, object, 1, MOVE) == 0).then_some(())
        }
    }
}
