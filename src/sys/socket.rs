//! Local sockets that carry whole messages and descriptors. None of their calls blocks but [`poll`].
//!
//! Their addresses are in the abstract namespace: no file is made, and a name goes when its socket does.

use std::io;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr;

use super::fork::PrivateFd;
use super::{Deadline, checked, fault};

const TYPE: i32 = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;

/// Who is at the other end, as the kernel tells it.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    /// 0 if it is outside our pid namespace.
    pub pid: u32,
    /// Its effective user.
    pub user: u32,
}

/// A listener or one end of a connection.
#[derive(Debug)]
pub struct Socket(PrivateFd);

/// A control message with room for exactly one descriptor, so that a sender cannot plant more.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    fd: RawFd,
}

const RIGHTS_BYTES: usize = size_of::<libc::cmsghdr>() + size_of::<RawFd>();

fn owned(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: callers pass a descriptor that a call has just made, or -1.
    checked(fd).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

impl Socket {
    fn at(name: &str, call: unsafe extern "C" fn(i32, *const libc::sockaddr, u32) -> i32) -> io::Result<Self> {
        fault::check("sys.socket")?;
        // SAFETY: all zeroes is a valid address, and the length given is within it.
        unsafe {
            let socket = Self(PrivateFd::open(|| owned(libc::socket(libc::AF_UNIX, TYPE, 0)))?);
            let mut address: libc::sockaddr_un = zeroed();
            address.sun_family = libc::AF_UNIX as _;
            let path = address.sun_path.get_mut(1..=name.len()).ok_or(io::ErrorKind::InvalidInput)?;
            path.iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte as _);
            let length = size_of::<libc::sa_family_t>() + 1 + name.len();
            checked(call(socket.0.as_raw_fd(), ptr::from_ref(&address).cast(), length as u32))?;
            Ok(socket)
        }
    }

    /// Takes a name. Fails with `AddrInUse` if another socket has it.
    pub fn listen(name: &str) -> io::Result<Self> {
        let socket = Self::at(name, libc::bind)?;
        // SAFETY: the call takes no pointers.
        checked(unsafe { libc::listen(socket.0.as_raw_fd(), libc::SOMAXCONN) })?;
        Ok(socket)
    }

    /// Fails with `ConnectionRefused` if nobody listens, and with `WouldBlock` if the listener is swamped.
    pub fn connect(name: &str) -> io::Result<Self> {
        Self::at(name, libc::connect)
    }

    /// Two sockets that are connected to each other.
    pub fn pair() -> io::Result<[Self; 2]> {
        fault::check("sys.socket")?;
        let open = || {
            let mut fds = [-1; 2];
            // SAFETY: there is room for both descriptors.
            checked(unsafe { libc::socketpair(libc::AF_UNIX, TYPE, 0, fds.as_mut_ptr()) })?;
            Ok([owned(fds[0])?, owned(fds[1])?])
        };
        Ok(PrivateFd::open_several(open)?.map(Self))
    }

    /// The next connection that is waiting.
    pub fn accept(&self) -> io::Result<Self> {
        let flags = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        // SAFETY: the peer's address is not asked for.
        PrivateFd::open(|| owned(unsafe { libc::accept4(self.0.as_raw_fd(), ptr::null_mut(), ptr::null_mut(), flags) }))
            .map(Self)
    }

    /// Refuses new connections from now on, where the kernel heeds that. It need not end a [`poll`].
    pub fn shut_down(&self) {
        // SAFETY: the call takes no pointers.
        unsafe { libc::shutdown(self.0.as_raw_fd(), libc::SHUT_RDWR) };
    }

    /// The process that connected, or that listens.
    pub fn peer(&self) -> io::Result<Peer> {
        let mut credentials = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let (place, mut length) = (ptr::from_mut(&mut credentials).cast(), size_of::<libc::ucred>() as u32);
        // SAFETY: the option is a `ucred`, and there is room for one.
        checked(unsafe {
            libc::getsockopt(self.0.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut length)
        })?;
        Ok(Peer { pid: credentials.pid as u32, user: credentials.uid })
    }

    /// Sends one message, which must not be empty, with a descriptor.
    pub fn send(&self, message: &[u8], fd: BorrowedFd<'_>) -> io::Result<()> {
        let mut part = libc::iovec { iov_base: message.as_ptr().cast_mut().cast(), iov_len: message.len() };
        // SAFETY: all zeroes is valid for both structs, and all that the header points at outlives the call.
        unsafe {
            let mut rights = Rights { header: zeroed(), fd: fd.as_raw_fd() };
            rights.header.cmsg_len = RIGHTS_BYTES as _;
            (rights.header.cmsg_level, rights.header.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
            let header = message_header(&mut part, &mut rights);
            checked(libc::sendmsg(self.0.as_raw_fd(), &header, libc::MSG_NOSIGNAL)).map(drop)
        }
    }

    /// Reads the waiting message and leaves it there, without opening its descriptor. Empty if the peer has gone.
    pub fn peek<'a>(&self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        // SAFETY: the buffer is valid for its length.
        let length = checked(unsafe {
            libc::recv(self.0.as_raw_fd(), buffer.as_mut_ptr().cast(), buffer.len(), libc::MSG_PEEK)
        })?;
        Ok(&buffer[..length as usize])
    }

    /// Takes the waiting message and returns its descriptor.
    pub fn receive_fd(&self) -> io::Result<PrivateFd> {
        let mut byte = 0_u8;
        let mut part = libc::iovec { iov_base: ptr::from_mut(&mut byte).cast(), iov_len: 1 };
        // SAFETY: as in `send`.
        PrivateFd::open(|| unsafe {
            let mut rights = Rights { header: zeroed(), fd: -1 };
            let mut header = message_header(&mut part, &mut rights);
            checked(libc::recvmsg(self.0.as_raw_fd(), &mut header, libc::MSG_CMSG_CLOEXEC))?;
            if rights.header.cmsg_type != libc::SCM_RIGHTS || rights.fd < 0 {
                return Err(io::Error::other("no descriptor came; this process may be at its limit (ulimit -n)"));
            }
            owned(rights.fd)
        })
    }
}

fn message_header(part: &mut libc::iovec, rights: &mut Rights) -> libc::msghdr {
    // SAFETY: all zeroes is a valid header.
    let mut header: libc::msghdr = unsafe { zeroed() };
    (header.msg_iov, header.msg_iovlen) = (part, 1);
    (header.msg_control, header.msg_controllen) = (ptr::from_mut(rights).cast(), RIGHTS_BYTES as _);
    header
}

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Waits until one of the descriptors can be read or has ended. False if the deadline came first.
pub fn poll<const N: usize>(fds: [&dyn AsRawFd; N], deadline: Deadline) -> bool {
    poll_for(fds.map(|fd| (fd.as_raw_fd(), libc::POLLIN)), deadline)
}

/// As [`poll`], with the events that each descriptor is watched for.
pub(super) fn poll_for<const N: usize>(fds: [(RawFd, i16); N], deadline: Deadline) -> bool {
    let mut fds = fds.map(|(fd, events)| libc::pollfd { fd, events, revents: 0 });
    loop {
        let milliseconds = deadline.remaining().map_or(-1, |left| left.as_micros().div_ceil(1000).min(1 << 30) as i32);
        // SAFETY: the array is valid for its length.
        if unsafe { libc::poll(fds.as_mut_ptr(), N as _, milliseconds) } > 0 {
            return true;
        }
        if deadline.passed() {
            return false;
        }
    }
}
