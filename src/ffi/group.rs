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
/// A message above `max_message_bytes`, or a `set` above `max_stored_bytes` (of which a sixteenth is kept for
/// barriers), gives `STOKER_E_LIMIT`. Above `max_connections` a member keeps trying, and its timeout says why; mind
/// `ulimit -n`.
///
/// A client has 5 s and 2 KiB a message until it shows the token. Data in transit may take `max_stored_bytes` plus four
/// messages, after which the slowest client is disconnected. The server answers only `AUTH`, `PING`, `SUBSCRIBE`,
/// `UNSUBSCRIBE`, `PUBLISH`, `PUBSUB NUMSUB`, `SETBIT`, `GET`, `HSETNX`, `HGET`, `PEXPIRE` and `DEL`.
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
/// Members meet only if these also agree, when the server is the launcher's or the size is `WORLD_SIZE`:
/// `TORCHELASTIC_RUN_ID`, and with it `MASTER_PORT`; `TORCHELASTIC_RESTART_COUNT` and torchrun's folder for the run, if
/// `LOCAL_WORLD_SIZE` equals `WORLD_SIZE`; and, if `STOKER_NAMESPACE` is unset and one `srun` or `mpirun` started
/// everything, `SLURM_STEP_ID` or `PMIX_NAMESPACE`.
///
/// Groups in different Redis databases never meet. A forked child does not keep its parent's membership alive.
///
/// Rank 0 starts the launcher's server with its first group, and it runs until the process ends. It listens on loopback
/// if `MASTER_ADDR` is loopback or `LOCAL_WORLD_SIZE` equals `WORLD_SIZE`. If `MASTER_PORT` plus 314 passes 65535, 314
/// is subtracted. If another process has a group server on that port, rank 0 uses that one, so two ranks 0 are an error
/// for all. If anything else holds the port for 5 s, `stoker_group_join` gives `STOKER_E_EXISTS`.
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
/// On a disagreement it waits up to 3 s, so that the remaining members can arrive and hear of it. If the first member
/// to arrive is stopped, timeouts say only that, and if the member that runs the server is, they name the server.
///
/// A process that arrives after its group is complete waits for the next group of that name. A rank whose torchrun ends
/// before the group is complete gets `STOKER_E_PEER`, and is counted in no later group.
///
/// A group cannot meet while its Redis Cluster slot is moving.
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
/// It gives `STOKER_E_PEER` once all the other members have left without setting the key. If Redis has evicted the
/// values, or every member was stopped for longer than `ttl`, it gives `STOKER_E_IO`, and so does setting a key again
/// that this member knows to have been set. Barriers still work then.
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
/// A death can take up to 8 s to be noticed in a large group that is still meeting or mostly gone. The embedded server
/// drops a vanished machine after 30 s, and Redis after twice its `tcp-keepalive`, but if data was on its way there it
/// takes until TCP gives up. Redis disconnects a stopped member once 8 MiB of messages have waited for a minute, and
/// each `set` sends about 120 bytes.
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
/// The last member to leave deletes the group's keys. If everyone's last call is a barrier, even the server's process
/// need only release. A silent server can delay a release by twice the `timeout` in its address.
#[unsafe(no_mangle)]
pub extern "C" fn stoker_group_leave(group: stoker_group, timeout_ms: i64) -> stoker_status {
    boundary(|| handles::borrow::<Group>(group)?.leave(timeout(timeout_ms)?))
}
