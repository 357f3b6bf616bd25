//! Groups of ranks, and their embedded server.

use std::ffi::c_char;

use super::stoker_handle;

/// This process's membership of a group of ranks. Releasing it leaves the group.
pub type stoker_group = stoker_handle;

/// An embedded server for groups. Releasing it stops it.
pub type stoker_group_server = stoker_handle;

/// Group flag: the member requests the rank in `rank`.
pub const STOKER_GROUP_ASK_RANK: u32 = 1;
/// Group flag: the member is the root of broadcasts. If no member sets it, rank 0 is the root.
pub const STOKER_GROUP_ROOT: u32 = 2;

/// Which group to join, and with which rank. Under a launcher such as torchrun, every field but `struct_size` may be
/// zero.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct stoker_group_options {
    /// Set it to the size of the struct.
    pub struct_size: usize,
    /// The group's name: any text, within `STOKER_NAMESPACE`. NULL is `""`.
    pub name: *const c_char,
    /// `HOST:PORT` of an embedded server, or a Redis URL. NULL takes `STOKER_GROUP_SERVER`, else a server that rank 0
    /// starts at `MASTER_ADDR`, on `MASTER_PORT` plus 314.
    pub server: *const c_char,
    /// The server's token or password. For an embedded server, NULL takes `STOKER_GROUP_TOKEN`.
    pub token: *const c_char,
    /// How many members the group has, up to 4096. 0 takes `WORLD_SIZE`.
    pub size: usize,
    /// The rank to request, with `STOKER_GROUP_ASK_RANK`. Without that flag, the rank is the variable `RANK` if the
    /// size equals `WORLD_SIZE`, and is assigned otherwise.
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
    /// The secret that members must present. NULL takes `STOKER_GROUP_TOKEN`. It is required unless the address is
    /// loopback.
    pub token: *const c_char,
    /// The limit on the size of one command. 0 is 8 MiB.
    pub max_message_bytes: usize,
    /// The limit on the total size of all groups' keys and values. 0 is 256 MiB.
    pub max_stored_bytes: usize,
    /// The limit on connections, of which each member uses two. 0 is 16384.
    pub max_connections: u32,
    /// The TCP port to listen on. 0 picks a free one.
    pub port: u32,
}
