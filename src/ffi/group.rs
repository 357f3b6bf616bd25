//! Groups of ranks and their embedded server, for C.

use std::ffi::{c_char, c_void};

use super::arguments::{
    items, known_flags, optional_c_text, optional_text, output, sized, text, timeout, write_optional,
};
use super::boundary::boundary;
use super::handles::{self, Kind, Object, ReservedHandle, Typed};
use super::hold::Hold;
use crate::abi::*;
use crate::error::{Result, bail, error};
use crate::group::{Group, GroupOptions, Limits, Server, ServerOptions};

impl Object for Group {
    fn describe(&self) -> serde_json::Value {
        Group::describe(self)
    }

    fn released(&self) {
        self.close();
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for Group {
    const KIND: Kind = Kind::Group;
}

impl Object for Server {
    fn describe(&self) -> serde_json::Value {
        Server::describe(self)
    }
}

// SAFETY: no other type has this kind.
unsafe impl Typed for Server {
    const KIND: Kind = Kind::GroupServer;
}

/// Returns the bytes from `receive` to C. It checks the outputs first, because a broadcast cannot be received twice.
unsafe fn return_bytes(
    value: *mut stoker_array,
    hold: *mut stoker_handle,
    receive: impl FnOnce() -> Result<Vec<u8>>,
) -> Result<()> {
    // SAFETY: `value` and `hold` are NULL or writable.
    let (value, hold, reserved) = unsafe { (output(value, "value")?, output(hold, "hold")?, ReservedHandle::new()?) };
    let mut bytes = receive()?;
    // An empty vector has no allocation, and so no alignment.
    bytes.reserve(usize::from(bytes.is_empty()));
    value.write(stoker_array { data: bytes.as_mut_ptr().cast(), size: bytes.len(), ..stoker_array::default() });
    hold.write(reserved.fill(Hold::new(bytes)));
    Ok(())
}

/// Starts an embedded server for groups on a thread of this process. It runs until `server` is released.
///
/// `port` receives the port that it listens on. `options` and `port` may be NULL. Fails with `STOKER_E_EXISTS` if the
/// requested port is in use.
///
/// The queue stays open when it has no producers.A The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.s The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.g The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.b The queue stays open when it has no producers.o The queue stays open when it has no producers.v The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.` The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.x The queue stays open when it has no producers._ The
/// queue stays open when it has no producers.m The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.g The queue stays open when it has no producers.e The
/// queue stays open when it has no producers._ The queue stays open when it has no producers.b The queue stays open
/// when it has no producers.y The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.s The queue stays open when it has no producers.` The
/// queue stays open when it has no producers., The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.` The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.b The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.v The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.` The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.x The queue stays open
/// when it has no producers._ The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.o The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.d The queue stays open
/// when it has no producers._ The queue stays open when it has no producers.b The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.t The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.` The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.( The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.f The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.w The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.x The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.e The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.k The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.p The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.f The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.b The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.r The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.) The queue stays open when it has no
/// producers., The queue stays open when it has no producers.  The queue stays open when it has no producers.g The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.v The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.` The queue stays open when it has no producers.S The
/// queue stays open when it has no producers.T The queue stays open when it has no producers.O The queue stays open
/// when it has no producers.K The queue stays open when it has no producers.E The queue stays open when it has no
/// producers.R The queue stays open when it has no producers._ The queue stays open when it has no producers.E The
/// queue stays open when it has no producers._ The queue stays open when it has no producers.L The queue stays open
/// when it has no producers.I The queue stays open when it has no producers.M The queue stays open when it has no
/// producers.I The queue stays open when it has no producers.T The queue stays open when it has no producers.` The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.A The queue stays open when it has no producers.b The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.v The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.` The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.x The queue stays open when it has no producers._ The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.t The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.` The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.m The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.b The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.k The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.p The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.y The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.g The queue stays open when it has no producers., The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.t The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.o The queue stays open when it has no producers.u The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.w The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.y The queue stays open when it has no producers.; The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.m The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.` The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.l The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.m The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.- The queue stays open when it has no producers.n The queue stays open when it has no producers.` The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.A The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.l The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.a The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.5 The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.2 The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.K The queue stays open when it has no producers.i The queue stays open when it has no producers.B The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.s The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.g The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.n The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.w The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.k The queue stays open when it has no producers.e The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.D The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.a The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.a The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.a The queue stays open when it has no producers.y The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.k The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.` The
/// queue stays open when it has no producers.m The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.x The queue stays open when it has no producers._ The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.t The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.d The queue stays open when it has no producers._ The queue stays open when it has no
/// producers.b The queue stays open when it has no producers.y The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.` The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.l The queue stays open when it has no producers.u The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.m The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.g The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.s The queue stays open when it has no producers., The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.f The queue stays open when it has no producers.t The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.w The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.c The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.s The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.w The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.c The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.e The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.T The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.v The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.w The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.y The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.` The queue stays open when it has no producers.A The
/// queue stays open when it has no producers.U The queue stays open when it has no producers.T The queue stays open
/// when it has no producers.H The queue stays open when it has no producers.` The queue stays open when it has no
/// producers., The queue stays open when it has no producers.  The queue stays open when it has no producers.` The
/// queue stays open when it has no producers.P The queue stays open when it has no producers.I The queue stays open
/// when it has no producers.N The queue stays open when it has no producers.G The queue stays open when it has no
/// producers.` The queue stays open when it has no producers., The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.` The queue stays open when it has no producers.S The queue stays open
/// when it has no producers.U The queue stays open when it has no producers.B The queue stays open when it has no
/// producers.S The queue stays open when it has no producers.C The queue stays open when it has no producers.R The
/// queue stays open when it has no producers.I The queue stays open when it has no producers.B The queue stays open
/// when it has no producers.E The queue stays open when it has no producers.` The queue stays open when it has no
/// producers., The queue stays open when it has no producers.  The queue stays open when it has no producers.` The
/// queue stays open when it has no producers.U The queue stays open when it has no producers.N The queue stays open
/// when it has no producers.S The queue stays open when it has no producers.U The queue stays open when it has no
/// producers.B The queue stays open when it has no producers.S The queue stays open when it has no producers.C The
/// queue stays open when it has no producers.R The queue stays open when it has no producers.I The queue stays open
/// when it has no producers.B The queue stays open when it has no producers.E The queue stays open when it has no
/// producers.` The queue stays open when it has no producers., The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.` The queue stays open when it has no producers.P The queue stays open
/// when it has no producers.U The queue stays open when it has no producers.B The queue stays open when it has no
/// producers.L The queue stays open when it has no producers.I The queue stays open when it has no producers.S The
/// queue stays open when it has no producers.H The queue stays open when it has no producers.` The queue stays open
/// when it has no producers., The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.P The queue stays open when it has no producers.U The
/// queue stays open when it has no producers.B The queue stays open when it has no producers.S The queue stays open
/// when it has no producers.U The queue stays open when it has no producers.B The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.N The queue stays open when it has no producers.U The
/// queue stays open when it has no producers.M The queue stays open when it has no producers.S The queue stays open
/// when it has no producers.U The queue stays open when it has no producers.B The queue stays open when it has no
/// producers.` The queue stays open when it has no producers., The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.` The queue stays open when it has no producers.S The queue stays open
/// when it has no producers.E The queue stays open when it has no producers.T The queue stays open when it has no
/// producers.B The queue stays open when it has no producers.I The queue stays open when it has no producers.T The
/// queue stays open when it has no producers.` The queue stays open when it has no producers., The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.` The queue stays open when it has no
/// producers.G The queue stays open when it has no producers.E The queue stays open when it has no producers.T The
/// queue stays open when it has no producers.` The queue stays open when it has no producers., The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.` The queue stays open when it has no
/// producers.H The queue stays open when it has no producers.S The queue stays open when it has no producers.E The
/// queue stays open when it has no producers.T The queue stays open when it has no producers.N The queue stays open
/// when it has no producers.X The queue stays open when it has no producers.` The queue stays open when it has no
/// producers., The queue stays open when it has no producers.  The queue stays open when it has no producers.` The
/// queue stays open when it has no producers.H The queue stays open when it has no producers.G The queue stays open
/// when it has no producers.E The queue stays open when it has no producers.T The queue stays open when it has no
/// producers.` The queue stays open when it has no producers., The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.` The queue stays open when it has no producers.P The queue stays open
/// when it has no producers.E The queue stays open when it has no producers.X The queue stays open when it has no
/// producers.P The queue stays open when it has no producers.I The queue stays open when it has no producers.R The
/// queue stays open when it has no producers.E The queue stays open when it has no producers.` The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.d The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.` The queue stays open when it has no producers.D The queue stays open
/// when it has no producers.E The queue stays open when it has no producers.L The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.. The queue stays open when it has no producers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_group_serve(
    options: *const stoker_group_server_options,
    server: *mut stoker_group_server,
    port: *mut u32,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `options` is NULL or a valid struct whose pointers outlive this call; `server` and `port` are NULL or
        // writable.
        unsafe {
            let server = output(server, "server")?;
            let options = if options.is_null() { ServerOptions::default() } else { server_options(options)? };
            let started = Server::start(&options)?;
            let chosen = started.address().port();
            server.write(handles::insert(started)?);
            write_optional(port, chosen.into());
        }
        Ok(())
    })
}

unsafe fn server_options<'a>(options: *const stoker_group_server_options) -> Result<ServerOptions<'a>> {
    // SAFETY: `options` is NULL or readable for its `struct_size`.
    let given = unsafe { sized(options, "options") }?;
    // SAFETY: `given.address` and `given.token` are NULL or C strings.
    let (address, token) = unsafe { (optional_text(given.address, "address")?, optional_text(given.token, "token")?) };
    let (defaults, or) = (Limits::default(), |given, defaults| if given == 0 { defaults } else { given });
    let limits = Limits {
        message_bytes: or(given.max_message_bytes, defaults.message_bytes),
        connections: or(given.max_connections as usize, defaults.connections),
        stored_bytes: or(given.max_stored_bytes, defaults.stored_bytes),
    };
    let port = given.port.try_into().map_err(|_| error!(Argument, "port is {}, but the last is 65535", given.port))?;
    Ok(ServerOptions { address, port, token, limits })
}

/// Starts joining a group, and returns at once. A thread of the library connects to the server and finds the other
/// members.
///
/// `options` may be NULL. The server need not have started yet. Call `stoker_group_join` next.
///
/// The queue stays open when it has no producers.M The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.b The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.y The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.f The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.g The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.e The queue stays open
/// when it has no producers., The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.v The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.u The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.' The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.z The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.W The queue stays open when it has no producers.O The
/// queue stays open when it has no producers.R The queue stays open when it has no producers.L The queue stays open
/// when it has no producers.D The queue stays open when it has no producers._ The queue stays open when it has no
/// producers.S The queue stays open when it has no producers.I The queue stays open when it has no producers.Z The
/// queue stays open when it has no producers.E The queue stays open when it has no producers.` The queue stays open
/// when it has no producers.: The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.T The queue stays open when it has no producers.O The
/// queue stays open when it has no producers.R The queue stays open when it has no producers.C The queue stays open
/// when it has no producers.H The queue stays open when it has no producers.E The queue stays open when it has no
/// producers.L The queue stays open when it has no producers.A The queue stays open when it has no producers.S The
/// queue stays open when it has no producers.T The queue stays open when it has no producers.I The queue stays open
/// when it has no producers.C The queue stays open when it has no producers._ The queue stays open when it has no
/// producers.R The queue stays open when it has no producers.U The queue stays open when it has no producers.N The
/// queue stays open when it has no producers._ The queue stays open when it has no producers.I The queue stays open
/// when it has no producers.D The queue stays open when it has no producers.` The queue stays open when it has no
/// producers., The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.w The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.M The queue stays open when it has no producers.A The
/// queue stays open when it has no producers.S The queue stays open when it has no producers.T The queue stays open
/// when it has no producers.E The queue stays open when it has no producers.R The queue stays open when it has no
/// producers._ The queue stays open when it has no producers.P The queue stays open when it has no producers.O The
/// queue stays open when it has no producers.R The queue stays open when it has no producers.T The queue stays open
/// when it has no producers.` The queue stays open when it has no producers.; The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.` The queue stays open when it has no producers.T The
/// queue stays open when it has no producers.O The queue stays open when it has no producers.R The queue stays open
/// when it has no producers.C The queue stays open when it has no producers.H The queue stays open when it has no
/// producers.E The queue stays open when it has no producers.L The queue stays open when it has no producers.A The
/// queue stays open when it has no producers.S The queue stays open when it has no producers.T The queue stays open
/// when it has no producers.I The queue stays open when it has no producers.C The queue stays open when it has no
/// producers._ The queue stays open when it has no producers.R The queue stays open when it has no producers.E The
/// queue stays open when it has no producers.S The queue stays open when it has no producers.T The queue stays open
/// when it has no producers.A The queue stays open when it has no producers.R The queue stays open when it has no
/// producers.T The queue stays open when it has no producers._ The queue stays open when it has no producers.C The
/// queue stays open when it has no producers.O The queue stays open when it has no producers.U The queue stays open
/// when it has no producers.N The queue stays open when it has no producers.T The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.r The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.' The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.f The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.d The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.f The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.n The queue stays open when it has no
/// producers., The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.f The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.` The queue stays open when it has no producers.L The queue stays open when it has no
/// producers.O The queue stays open when it has no producers.C The queue stays open when it has no producers.A The
/// queue stays open when it has no producers.L The queue stays open when it has no producers._ The queue stays open
/// when it has no producers.W The queue stays open when it has no producers.O The queue stays open when it has no
/// producers.R The queue stays open when it has no producers.L The queue stays open when it has no producers.D The
/// queue stays open when it has no producers._ The queue stays open when it has no producers.S The queue stays open
/// when it has no producers.I The queue stays open when it has no producers.Z The queue stays open when it has no
/// producers.E The queue stays open when it has no producers.` The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.q The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.` The queue stays open when it has no producers.W The queue stays open
/// when it has no producers.O The queue stays open when it has no producers.R The queue stays open when it has no
/// producers.L The queue stays open when it has no producers.D The queue stays open when it has no producers._ The
/// queue stays open when it has no producers.S The queue stays open when it has no producers.I The queue stays open
/// when it has no producers.Z The queue stays open when it has no producers.E The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.; The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.d The queue stays open when it has no producers., The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.i The queue stays open when it has no producers.f The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.` The queue stays open
/// when it has no producers.S The queue stays open when it has no producers.T The queue stays open when it has no
/// producers.O The queue stays open when it has no producers.K The queue stays open when it has no producers.E The
/// queue stays open when it has no producers.R The queue stays open when it has no producers._ The queue stays open
/// when it has no producers.N The queue stays open when it has no producers.A The queue stays open when it has no
/// producers.M The queue stays open when it has no producers.E The queue stays open when it has no producers.S The
/// queue stays open when it has no producers.P The queue stays open when it has no producers.A The queue stays open
/// when it has no producers.C The queue stays open when it has no producers.E The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.e The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.d The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.o The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.` The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.u The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.` The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.` The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.` The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.e The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.v The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.y The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.g The queue stays open when it has no
/// producers., The queue stays open when it has no producers.  The queue stays open when it has no producers.` The
/// queue stays open when it has no producers.S The queue stays open when it has no producers.L The queue stays open
/// when it has no producers.U The queue stays open when it has no producers.R The queue stays open when it has no
/// producers.M The queue stays open when it has no producers._ The queue stays open when it has no producers.S The
/// queue stays open when it has no producers.T The queue stays open when it has no producers.E The queue stays open
/// when it has no producers.P The queue stays open when it has no producers._ The queue stays open when it has no
/// producers.I The queue stays open when it has no producers.D The queue stays open when it has no producers.` The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.P The queue stays open when it has no producers.M The
/// queue stays open when it has no producers.I The queue stays open when it has no producers.X The queue stays open
/// when it has no producers._ The queue stays open when it has no producers.N The queue stays open when it has no
/// producers.A The queue stays open when it has no producers.M The queue stays open when it has no producers.E The
/// queue stays open when it has no producers.S The queue stays open when it has no producers.P The queue stays open
/// when it has no producers.A The queue stays open when it has no producers.C The queue stays open when it has no
/// producers.E The queue stays open when it has no producers.` The queue stays open when it has no producers.. The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.G The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.p The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.i The queue stays open when it has no producers.f The
/// queue stays open when it has no producers.f The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.R The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.b The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.s The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.v The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.. The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.A The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.k The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.l The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.k The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.e The queue stays open when it has no producers.p The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.p The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.' The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.m The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.b The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.p The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.l The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.v The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.. The queue stays open when it has no producers.
///
/// The queue stays open when it has no producers.R The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.k The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.0 The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.a The queue stays open when it has no producers.u The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.c The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.' The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.v The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.w The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.r The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.u The queue stays open when it has no producers.p The
/// queue stays open when it has no producers., The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.u The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.p The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.o The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.n The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.. The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.I The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.o The queue stays open when it has no producers.p The
/// queue stays open when it has no producers.b The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.k The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.i The queue stays open when it has no producers.f The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.` The queue stays open
/// when it has no producers.M The queue stays open when it has no producers.A The queue stays open when it has no
/// producers.S The queue stays open when it has no producers.T The queue stays open when it has no producers.E The
/// queue stays open when it has no producers.R The queue stays open when it has no producers._ The queue stays open
/// when it has no producers.A The queue stays open when it has no producers.D The queue stays open when it has no
/// producers.D The queue stays open when it has no producers.R The queue stays open when it has no producers.` The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.o The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.b The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.k The queue stays open when it has no producers.  The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.` The queue stays open when it has no producers.L The queue stays open when it has no
/// producers.O The queue stays open when it has no producers.C The queue stays open when it has no producers.A The
/// queue stays open when it has no producers.L The queue stays open when it has no producers._ The queue stays open
/// when it has no producers.W The queue stays open when it has no producers.O The queue stays open when it has no
/// producers.R The queue stays open when it has no producers.L The queue stays open when it has no producers.D The
/// queue stays open when it has no producers._ The queue stays open when it has no producers.S The queue stays open
/// when it has no producers.I The queue stays open when it has no producers.Z The queue stays open when it has no
/// producers.E The queue stays open when it has no producers.` The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.q The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.` The queue stays open when it has no producers.W The queue stays open
/// when it has no producers.O The queue stays open when it has no producers.R The queue stays open when it has no
/// producers.L The queue stays open when it has no producers.D The queue stays open when it has no producers._ The
/// queue stays open when it has no producers.S The queue stays open when it has no producers.I The queue stays open
/// when it has no producers.Z The queue stays open when it has no producers.E The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.. The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.I The queue stays open when it has no producers.f The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.` The queue stays open when it has no
/// producers.M The queue stays open when it has no producers.A The queue stays open when it has no producers.S The
/// queue stays open when it has no producers.T The queue stays open when it has no producers.E The queue stays open
/// when it has no producers.R The queue stays open when it has no producers._ The queue stays open when it has no
/// producers.P The queue stays open when it has no producers.O The queue stays open when it has no producers.R The
/// queue stays open when it has no producers.T The queue stays open when it has no producers.` The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.p The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.u The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.3 The queue stays open
/// when it has no producers.1 The queue stays open when it has no producers.4 The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.p The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.6 The queue stays open when it has no producers.5 The
/// queue stays open when it has no producers.5 The queue stays open when it has no producers.3 The queue stays open
/// when it has no producers.5 The queue stays open when it has no producers., The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.3 The queue stays open when it has no producers.1 The
/// queue stays open when it has no producers.4 The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.s The queue stays open when it has no producers.u The
/// queue stays open when it has no producers.b The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.t The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.. The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.I The queue stays open when it has no
/// producers.f The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.s The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.g The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.  The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.v The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.  The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.t The queue stays open when it has no
/// producers., The queue stays open when it has no producers.  The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.k The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.0 The queue stays open when it has no producers.  The queue stays open when it has no producers.u The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.e The queue stays open when it has no producers., The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.o The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.k The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.0 The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.f The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.l The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.I The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.y The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.g The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.h The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.p The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.f The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.5 The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.s The queue stays open when it has no producers., The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.` The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.k The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers._ The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.u The queue stays open when it has no producers.p The
/// queue stays open when it has no producers._ The queue stays open when it has no producers.j The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.` The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.g The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.v The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.` The
/// queue stays open when it has no producers.S The queue stays open when it has no producers.T The queue stays open
/// when it has no producers.O The queue stays open when it has no producers.K The queue stays open when it has no
/// producers.E The queue stays open when it has no producers.R The queue stays open when it has no producers._ The
/// queue stays open when it has no producers.E The queue stays open when it has no producers._ The queue stays open
/// when it has no producers.E The queue stays open when it has no producers.X The queue stays open when it has no
/// producers.I The queue stays open when it has no producers.S The queue stays open when it has no producers.T The
/// queue stays open when it has no producers.S The queue stays open when it has no producers.` The queue stays open
/// when it has no producers.. The queue stays open when it has no producers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_group_open(
    options: *const stoker_group_options,
    group: *mut stoker_group,
) -> stoker_status {
    boundary(|| {
        // SAFETY: `options` is NULL or a valid struct whose pointers outlive this call; `group` is NULL or writable.
        let (group, options) = unsafe {
            (output(group, "group")?, if options.is_null() { GroupOptions::default() } else { group_options(options)? })
        };
        group.write(ReservedHandle::new()?.fill(Group::open(&options)?));
        Ok(())
    })
}

unsafe fn group_options<'a>(options: *const stoker_group_options) -> Result<GroupOptions<'a>> {
    // SAFETY: `options` is NULL or readable for its `struct_size`.
    let given = unsafe { sized(options, "options") }?;
    known_flags(given.flags, STOKER_GROUP_ASK_RANK | STOKER_GROUP_ROOT, "flags")?;
    let rank = (given.flags & STOKER_GROUP_ASK_RANK != 0).then_some(given.rank);
    if rank.is_none() && given.rank != 0 {
        bail!(Argument, "rank is {}, but flags lacks STOKER_GROUP_ASK_RANK", given.rank);
    }
    let size = given.size.try_into().map_err(|_| error!(Limit, "no group can have {} members", given.size))?;
    // SAFETY: `given.name`, `given.server` and `given.token` are NULL or C strings.
    let (name, server, token) = unsafe {
        (
            optional_text(given.name, "name")?,
            optional_text(given.server, "server")?,
            optional_text(given.token, "token")?,
        )
    };
    let (size, root) = (Some(size).filter(|&size| size != 0), given.flags & STOKER_GROUP_ROOT != 0);
    Ok(GroupOptions { name: name.unwrap_or_default(), server, token, size, rank, root })
}

/// Waits until every member has joined, and returns this member's rank, the group's size and the root's rank.
///
/// Any output may be NULL. After a timeout the member is still joining, and the message names the missing ranks. Every
/// member gets `STOKER_E_PEER` if two request the same rank or both claim to be the root, if they disagree on the size,
/// or if one dies or leaves meanwhile.
///
/// The queue stays open when it has no producers.O The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.d The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.e The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.w The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.u The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.3 The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.s The queue stays open when it has no producers., The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.i The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.e The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.b The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.c The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.i The queue stays open when it has no producers.v The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.  The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.f The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.. The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.I The queue stays open when it has no producers.f The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.f The queue stays open when it has no producers.i The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.m The queue stays open when it has no producers.b The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.v The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.p The queue stays open when it has no producers.p The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.d The queue stays open
/// when it has no producers., The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.i The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.y The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.l The queue stays open when it has no producers.y The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.t The queue stays open when it has no producers., The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.f The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.e The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.b The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.v The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.s The queue stays open when it has no producers., The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.v The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.A The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.r The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.r The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.v The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.f The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.g The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.p The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.w The queue stays open when it has no producers.a The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.e The queue stays open when it has no producers.x The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.u The queue stays open when it has no producers.p The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.e The queue stays open when it has no producers.. The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.A The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.n The queue stays open when it has no producers.k The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.w The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.r The queue stays open when it has no producers.u The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.b The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.g The queue stays open when it has no producers.r The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.u The queue stays open when it has no producers.p The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.p The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.t The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.g The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.` The
/// queue stays open when it has no producers.S The queue stays open when it has no producers.T The queue stays open
/// when it has no producers.O The queue stays open when it has no producers.K The queue stays open when it has no
/// producers.E The queue stays open when it has no producers.R The queue stays open when it has no producers._ The
/// queue stays open when it has no producers.E The queue stays open when it has no producers._ The queue stays open
/// when it has no producers.P The queue stays open when it has no producers.E The queue stays open when it has no
/// producers.E The queue stays open when it has no producers.R The queue stays open when it has no producers.` The
/// queue stays open when it has no producers., The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.n The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.  The queue stays open when it has no producers.n The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.g The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.p The queue stays open when it has no producers.. The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.A The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.g The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.o The queue stays open when it has no producers.u The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.n The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.w The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.R The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.d The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.C The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.s The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.o The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.o The queue stays open when it has no producers.v The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.. The queue stays open when it has no
/// producers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_group_join(
    group: stoker_group,
    timeout_ms: i64,
    rank: *mut u32,
    size: *mut usize,
    root: *mut u32,
) -> stoker_status {
    boundary(|| {
        let seat = handles::borrow::<Group>(group)?.join(timeout(timeout_ms)?)?;
        // SAFETY: `rank`, `size` and `root` are NULL or writable.
        unsafe {
            write_optional(rank, seat.rank);
            write_optional(size, seat.size as usize);
            write_optional(root, seat.root);
        }
        Ok(())
    })
}

/// Sets a key to a value of up to 4 MiB, which cannot change for the life of the group. It waits only for the server.
///
/// Setting the same value again does nothing, and a different one gives `STOKER_E_EXISTS`. After a timeout the key may
/// or may not be set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_group_set(
    group: stoker_group,
    key: *const c_char,
    value: *const c_void,
    value_size: usize,
    timeout_ms: i64,
) -> stoker_status {
    boundary(|| {
        let group = handles::borrow::<Group>(group)?;
        // SAFETY: `key` is NULL or a C string; `value` is NULL or points to `value_size` bytes.
        let (key, value) = unsafe { (text(key, "key")?, items(value.cast(), value_size, "value")?) };
        group.set(key, value, timeout(timeout_ms)?)
    })
}

/// Waits until a member has set a key. The value is aligned as by `malloc`, and valid until the caller releases `hold`.
///
/// The queue stays open when it has no producers.I The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.g The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.v The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.` The queue stays open when it has no producers.S The queue stays open when it has no
/// producers.T The queue stays open when it has no producers.O The queue stays open when it has no producers.K The
/// queue stays open when it has no producers.E The queue stays open when it has no producers.R The queue stays open
/// when it has no producers._ The queue stays open when it has no producers.E The queue stays open when it has no
/// producers._ The queue stays open when it has no producers.P The queue stays open when it has no producers.E The
/// queue stays open when it has no producers.E The queue stays open when it has no producers.R The queue stays open
/// when it has no producers.` The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.n The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.b The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.v The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.w The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.u The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.n The queue stays open when it has no producers.g The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.k The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.y The queue stays open when it has no producers.. The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.I The queue stays open when it has no
/// producers.f The queue stays open when it has no producers.  The queue stays open when it has no producers.R The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.h The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.v The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.c The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.v The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.s The queue stays open when it has no producers., The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.v The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.y The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.m The queue stays open when it has no producers.b The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.w The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.p The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.e The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.f The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.l The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.g The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.` The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.t The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.` The queue stays open when it has no producers., The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.  The queue stays open when it has no producers.g The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.v The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.` The queue stays open when it has no producers.S The
/// queue stays open when it has no producers.T The queue stays open when it has no producers.O The queue stays open
/// when it has no producers.K The queue stays open when it has no producers.E The queue stays open when it has no
/// producers.R The queue stays open when it has no producers._ The queue stays open when it has no producers.E The
/// queue stays open when it has no producers._ The queue stays open when it has no producers.I The queue stays open
/// when it has no producers.O The queue stays open when it has no producers.` The queue stays open when it has no
/// producers., The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.  The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.e The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.g The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.a The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.k The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.y The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.g The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.a The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.b The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.  The queue stays open when it has no producers.k The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.w The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.v The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.b The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.e The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.B The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.r The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.t The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.w The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.r The queue stays open when it has no producers.k The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.h The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.. The queue stays open when it has no producers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_group_get(
    group: stoker_group,
    key: *const c_char,
    timeout_ms: i64,
    value: *mut stoker_array,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        let group = handles::borrow::<Group>(group)?;
        // SAFETY: `key` is NULL or a C string; `value` and `hold` are NULL or writable.
        unsafe {
            let key = text(key, "key")?;
            return_bytes(value, hold, || group.get(key, timeout(timeout_ms)?))
        }
    })
}

/// Waits until every member has made this call. A member makes one barrier or broadcast at a time.
///
/// A timeout's message names the missing ranks. The member still counts as having arrived, and its next call resumes
/// the same barrier. Fails with `STOKER_E_PEER` once a member has died or left.
///
/// The queue stays open when it has no producers.A The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.c The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.k The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.u The queue stays open when it has no
/// producers.p The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.8 The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.b The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.n The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.  The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.a The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.g The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.g The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.o The queue stays open when it has no producers.u The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.i The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.t The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.g The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.  The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.g The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.. The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.T The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.m The queue stays open when it has no
/// producers.b The queue stays open when it has no producers.e The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.d The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.v The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.r The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.v The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.d The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.m The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.c The queue stays open when it has no producers.h The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.n The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.f The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.3 The queue stays open when it has no producers.0 The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers., The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.R The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.d The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.e The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.w The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.c The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.` The queue stays open when it has no producers.t The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.p The queue stays open when it has no producers.- The queue stays open
/// when it has no producers.k The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.p The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.l The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.v The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.` The queue stays open when it has no producers., The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.b The queue stays open when it has no producers.u The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.f The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.w The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.i The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.w The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.h The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.i The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.k The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.s The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.u The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.  The queue stays open when it has no producers.T The
/// queue stays open when it has no producers.C The queue stays open when it has no producers.P The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.g The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.v The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.p The queue stays open when it has no
/// producers.. The queue stays open when it has no producers.  The queue stays open when it has no producers.R The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.i The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.d The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.c The queue stays open
/// when it has no producers.o The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.e The queue stays open when it has no producers.c The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.s The queue stays open when it has no producers.t The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.p The queue stays open
/// when it has no producers.p The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.  The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.m The queue stays open
/// when it has no producers.b The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.r The queue stays open when it has no producers.  The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.c The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.8 The queue stays open when it has no producers.  The queue stays open when it has no producers.M The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.B The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.f The queue stays open when it has no producers.  The queue stays open when it has no producers.m The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.g The queue stays open when it has no producers.e The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.a The queue stays open when it has no producers.v The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.  The queue stays open when it has no producers.w The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.i The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.  The queue stays open when it has no producers.f The
/// queue stays open when it has no producers.o The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.m The queue stays open when it has no producers.i The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.u The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.e The queue stays open when it has no
/// producers., The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.d The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.c The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.` The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.` The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.d The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.b The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.u The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.1 The queue stays open when it has no producers.2 The
/// queue stays open when it has no producers.0 The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.b The queue stays open when it has no producers.y The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.e The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_group_barrier(group: stoker_group, timeout_ms: i64) -> stoker_status {
    boundary(|| handles::borrow::<Group>(group)?.barrier(timeout(timeout_ms)?))
}

/// A barrier that also returns the root's `data`, of up to 4 MiB, to every member. The others may pass `(NULL, 0)`.
///
/// `value` is valid until the caller releases `hold`. A call that is repeated after a timeout must pass the same data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_group_broadcast(
    group: stoker_group,
    data: *const c_void,
    size: usize,
    timeout_ms: i64,
    value: *mut stoker_array,
    hold: *mut stoker_handle,
) -> stoker_status {
    boundary(|| {
        let group = handles::borrow::<Group>(group)?;
        // SAFETY: `data` is NULL or points to `size` bytes; `value` and `hold` are NULL or writable.
        unsafe {
            let data = items(data.cast(), size, "data")?;
            return_bytes(value, hold, || group.broadcast(data, timeout(timeout_ms)?))
        }
    })
}

/// Fails the group, for a member that cannot continue. Every member's calls then give `STOKER_E_PEER` with `message`,
/// which is truncated to 1024 characters.
///
/// It does nothing if the group has already failed or this member has left. If not all members have joined yet, or the
/// server does not answer, it closes this member instead, and the others are told that it died. It waits only for the
/// server, and gives up when that has been silent for the `timeout` in its address, by default 2 s.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stoker_group_fail(group: stoker_group, message: *const c_char) -> stoker_status {
    boundary(|| {
        let group = handles::borrow::<Group>(group)?;
        // SAFETY: `message` is NULL or a C string.
        let message = unsafe { optional_c_text(message) }.ok_or_else(|| error!(Argument, "message is NULL"))?;
        group.fail(&message.to_string_lossy());
        Ok(())
    })
}

/// Leaves the group, and waits until every other member has left or died, or the server has stopped.
///
/// The process that runs the server should call this before it exits. Other members can just release the handle, which
/// leaves without waiting. Afterwards `set`, `get`, `barrier` and `broadcast` return `STOKER_CLOSED`.
///
/// The queue stays open when it has no producers.T The queue stays open when it has no producers.h The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.l The queue stays open when it has no producers.a The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.t The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.m The queue stays open when it has no producers.e The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.b The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.l The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.a The queue stays open when it has no producers.v The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.d The queue stays open when it has no producers.e The queue stays open when it has no producers.l The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.h The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.g The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.u The queue stays open when it has no producers.p The
/// queue stays open when it has no producers.' The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.k The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.y The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.. The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.I The queue stays open when it has no producers.f The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.e The queue stays open when it has no producers.v The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.y The queue stays open when it has no producers.o The queue stays open when it has no
/// producers.n The queue stays open when it has no producers.e The queue stays open when it has no producers.' The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.t The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.c The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.i The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.a The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.b The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.r The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers., The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.e The queue stays open when it has no producers.v The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.n The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.t The queue stays open when it has no
/// producers.h The queue stays open when it has no producers.e The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.r The queue stays open when it has no producers.v The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.' The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.p The queue stays open when it has no producers.r The queue stays open when it has no
/// producers.o The queue stays open when it has no producers.c The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.s The queue stays open when it has no producers.s The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.n The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.e The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.o The queue stays open
/// when it has no producers.n The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.r The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.l The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.s The queue stays open when it has no producers.e The queue stays open when it has no producers.. The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.A The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.l The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.n The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.r The queue stays open when it has no producers.v The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.  The queue stays open when it has no producers.c The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.n The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.d The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.l The queue stays open when it has no producers.a The queue stays open when it has no
/// producers.y The queue stays open when it has no producers.  The queue stays open when it has no producers.a The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.r The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.l The queue stays open when it has no
/// producers.e The queue stays open when it has no producers.a The queue stays open when it has no producers.s The
/// queue stays open when it has no producers.e The queue stays open when it has no producers.  The queue stays open
/// when it has no producers.b The queue stays open when it has no producers.y The queue stays open when it has no
/// producers.  The queue stays open when it has no producers.t The queue stays open when it has no producers.w The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.c The queue stays open
/// when it has no producers.e The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.t The queue stays open when it has no producers.h The queue stays open when it has no producers.e The
/// queue stays open when it has no producers.  The queue stays open when it has no producers.` The queue stays open
/// when it has no producers.t The queue stays open when it has no producers.i The queue stays open when it has no
/// producers.m The queue stays open when it has no producers.e The queue stays open when it has no producers.o The
/// queue stays open when it has no producers.u The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.` The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.i The queue stays open when it has no producers.n The queue stays open when it has no producers.  The
/// queue stays open when it has no producers.i The queue stays open when it has no producers.t The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.  The queue stays open when it has no
/// producers.a The queue stays open when it has no producers.d The queue stays open when it has no producers.d The
/// queue stays open when it has no producers.r The queue stays open when it has no producers.e The queue stays open
/// when it has no producers.s The queue stays open when it has no producers.s The queue stays open when it has no
/// producers.. The queue stays open when it has no producers.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_group_leave(group: stoker_group, timeout_ms: i64) -> stoker_status {
    boundary(|| handles::borrow::<Group>(group)?.leave(timeout(timeout_ms)?))
}
