//! Groups of ranks, and their embedded server.

use std::ffi::c_char;

use super::stoker_handle;

/// One member of a group. Releasing it leaves the group.
pub type stoker_group = stoker_handle;

/// An embedded server for groups. Releasing it stops it.
pub type stoker_group_server = stoker_handle;

/// The member asks for `rank`.
pub const STOKER_GROUP_ASK_RANK: u32 = 1;
/// The member is the root. If none says so, rank 0 is.
pub const STOKER_GROUP_ROOT: u32 = 2;

/// Which group to join, and as what. Under a launcher such as torchrun, every field may be zero.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_group_options {
    /// Set it to the size of the struct.
    pub struct_size: usize,
    /// Any text, scoped by `STOKER_NAMESPACE`. NULL is `""`.
    pub name: *const c_char,
    /// `HOST:PORT` of an embedded server, or a Redis URL. NULL takes `STOKER_GROUP_SERVER`, else a server that rank 0
    /// starts at `MASTER_ADDR`, on `MASTER_PORT` plus 314.
    pub server: *const c_char,
    /// The server's token or password. For an embedded server, NULL takes `STOKER_GROUP_TOKEN`.
    pub token: *const c_char,
    /// How many members the group has, up to 4096. 0 takes `WORLD_SIZE`.
    pub size: usize,
    /// Needs `STOKER_GROUP_ASK_RANK`. Without that, the rank is `RANK` if the size is `WORLD_SIZE`, else is assigned.
    pub rank: u32,
    /// `STOKER_GROUP_*` bits.
    pub flags: u32,
}

/// How to start an embedded server.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_group_server_options {
    /// Set it to the size of the struct.
    pub struct_size: usize,
    /// A name or address of this machine, or `"0.0.0.0"` or `"::"` for all. NULL is 127.0.0.1.
    pub address: *const c_char,
    /// What members must show. NULL takes `STOKER_GROUP_TOKEN`. Only a loopback address can do without one.
    pub token: *const c_char,
    /// Of one command. 0 is 8 MiB.
    pub max_message_bytes: usize,
    /// Of all groups' keys and values. 0 is 256 MiB.
    pub max_stored_bytes: usize,
    /// A member has two. 0 is 16384.
    pub max_connections: u32,
    /// 0 picks one.
    pub port: u32,
}
