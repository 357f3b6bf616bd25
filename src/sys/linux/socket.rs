//! Unix `SOCK_SEQPACKET` sockets, which carry whole messages and descriptors. Only [`poll`] blocks.
//!
//! Their addresses are in the abstract namespace: no file is made, and a name is freed when its socket closes.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::ptr;

use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType,
};

use super::errno::checked;
use super::poll::{PollFlags, poll_until};
use super::private_fd::{PrivateFd, TryAsFd};
use crate::sys::{Deadline, fault};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// The size of a control message that carries one descriptor.
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(1));

/// The credentials of the process at the other end, from the kernel.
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

impl Socket {
    /// A new socket, and the address that `name` stands for.
    fn open(name: &str) -> io::Result<(Self, SocketAddrUnix)> {
        fault::check("sys.socket")?;
        let fd = PrivateFd::open(|| Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?))?;
        let address = SocketAddrUnix::new_abstract_name(name.as_bytes()).or(Err(io::ErrorKind::InvalidInput))?;
        Ok((Self(fd), address))
    }

    /// Listens on a name. Fails with `AddrInUse` if another socket has it.
    pub fn listen(name: &str) -> io::Result<Self> {
        let (socket, address) = Self::open(name)?;
        net::bind(&socket.0, &address)?;
        net::listen(&socket.0, libc::SOMAXCONN)?;
        Ok(socket)
    }

    /// Fails with `ConnectionRefused` if nobody listens, and with `WouldBlock` if the listener's backlog is full.
    pub fn connect(name: &str) -> io::Result<Self> {
        let (socket, address) = Self::open(name)?;
        net::connect(&socket.0, &address)?;
        Ok(socket)
    }

    /// Two sockets that are connected to each other.
    pub fn pair() -> io::Result<[Self; 2]> {
        fault::check("sys.socket")?;
        let open = || Ok(net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?.into());
        Ok(PrivateFd::open_several(open)?.map(Self))
    }

    /// The next pending connection, or `WouldBlock`.
    pub fn accept(&self) -> io::Result<Self> {
        PrivateFd::open(|| Ok(net::accept_with(self.0.try_as_fd()?, FLAGS)?)).map(Self)
    }

    /// Refuses new connections from now on, if the kernel supports that. It may not wake a [`poll`].
    pub fn shut_down(&self) {
        let _ = self.0.try_as_fd().and_then(|fd| net::shutdown(fd, Shutdown::Both));
    }

    /// The process that connected, or that listens.
    pub fn peer(&self) -> io::Result<Peer> {
        let mut credentials = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let (value, mut length) = (ptr::from_mut(&mut credentials).cast(), size_of::<libc::ucred>() as u32);
        // SAFETY: `value` points to a writable `ucred` of `length` bytes, which is the option's type.
        checked(unsafe {
            libc::getsockopt(self.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut length)
        })?;
        Ok(Peer { pid: credentials.pid as u32, user: credentials.uid })
    }

    /// Sends one message, which must not be empty, with a descriptor.
    pub fn send(&self, message: &[u8], fd: BorrowedFd<'_>) -> io::Result<()> {
        let (fds, mut space) = ([fd], [MaybeUninit::uninit(); CONTROL_BYTES]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&fds));
        net::sendmsg(self.0.try_as_fd()?, &[IoSlice::new(message)], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// Reads the next message without removing it or opening its descriptor. It is empty if the peer has closed.
    pub fn peek<'a>(&self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let (length, _) = net::recv(self.0.try_as_fd()?, &mut *buffer, RecvFlags::PEEK)?;
        Ok(&buffer[..length])
    }

    /// Removes the next message and returns its descriptor. Any further descriptors in it are closed.
    pub fn receive_fd(&self) -> io::Result<PrivateFd> {
        PrivateFd::open(|| {
            let (mut byte, mut space) = ([0], [MaybeUninit::uninit(); CONTROL_BYTES]);
            let mut control = RecvAncillaryBuffer::new(&mut space);
            net::recvmsg(
                self.0.try_as_fd()?,
                &mut [IoSliceMut::new(&mut byte)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )?;
            let fd = control.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
                _ => None,
            });
            fd.ok_or_else(|| io::Error::other("no descriptor came; this process may be at its limit (ulimit -n)"))
        })
    }
}

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Waits until one of the descriptors is readable or closed. Returns false if the deadline came first.
pub fn poll<const N: usize>(fds: [&dyn AsRawFd; N], deadline: Deadline) -> bool {
    poll_until(fds.map(|fd| (fd.as_raw_fd(), PollFlags::IN)), deadline)
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn a_descriptor_arrives_with_its_message() {
        let ([sender, receiver], (mut reader, writer)) = (Socket::pair().unwrap(), io::pipe().unwrap());
        sender.send(b"hello", writer.as_fd()).unwrap();
        drop(writer);
        assert_eq!(receiver.peek(&mut [0; 16]).unwrap(), b"hello");
        rustix::io::write(receiver.receive_fd().unwrap(), b"through").unwrap();
        let mut text = [0; 7];
        reader.read_exact(&mut text).unwrap();
        assert_eq!(&text, b"through");
        assert_eq!(receiver.receive_fd().unwrap_err().kind(), io::ErrorKind::WouldBlock);
    }

    #[test]
    fn a_message_without_a_descriptor_is_an_error() {
        let [sender, receiver] = Socket::pair().unwrap();
        net::send(&sender.0, b"bare", SendFlags::empty()).unwrap();
        assert!(receiver.receive_fd().unwrap_err().to_string().starts_with("no descriptor came"));
    }
}
