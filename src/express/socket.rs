//! Passing file descriptors between processes of one user. The sockets' names are abstract, so a
//! crash leaves nothing behind.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Instant;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// The numbers that travel with a descriptor.
pub type Note = [u64; 4];

fn open(name: &str) -> io::Result<(OwnedFd, SocketAddrUnix)> {
    let name = format!("mpistage/{}/{name}", rustix::process::geteuid().as_raw());
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
    Ok((socket, SocketAddrUnix::new_abstract_name(name.as_bytes())?))
}

/// rustix's own query cannot hold the process id 0 of a peer in another namespace.
pub fn peer(socket: BorrowedFd) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: u32::MAX,
        gid: 0,
    };
    let (mut size, out) = (size_of::<libc::ucred>() as u32, (&raw mut peer).cast());
    // SAFETY: the output has the size that is passed with it.
    match unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            out,
            &mut size,
        )
    } {
        0 => Ok(peer),
        _ => Err(io::Error::last_os_error()),
    }
}

pub struct Listener(OwnedFd);

impl Listener {
    pub fn bind(name: &str) -> io::Result<Self> {
        let (socket, address) = open(name)?;
        net::bind(&socket, &address)?;
        net::listen(&socket, i32::MAX)?;
        Ok(Self(socket))
    }

    /// The connections that wait, from this user.
    pub fn waiting(&self) -> impl Iterator<Item = Connection> {
        std::iter::from_fn(|| net::accept_with(&self.0, FLAGS).ok())
            .filter_map(|socket| Connection::checked(socket).ok())
    }
}

pub struct Connection(OwnedFd);

impl Connection {
    /// Works, as `send` does, before the other side accepts.
    pub fn to(name: &str) -> io::Result<Self> {
        let (socket, address) = open(name)?;
        net::connect(&socket, &address)?;
        Self::checked(socket)
    }

    fn checked(socket: OwnedFd) -> io::Result<Self> {
        if peer(socket.as_fd())?.uid != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other(
                "the socket's other end belongs to another user",
            ));
        }
        Ok(Self(socket))
    }

    pub fn send(&self, note: Note, file: BorrowedFd) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let files = [file];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        let bytes = note.map(u64::to_ne_bytes);
        let data = [IoSlice::new(bytes.as_flattened())];
        net::sendmsg(&self.0, &data, &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    pub fn receive(&self, deadline: Instant) -> io::Result<(Note, OwnedFd)> {
        self.await_other_side(deadline)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut bytes = Note::default().map(u64::to_ne_bytes);
        let mut data = [IoSliceMut::new(bytes.as_flattened_mut())];
        let received = net::recvmsg(&self.0, &mut data, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        match file.filter(|_| received.bytes == size_of::<Note>()) {
            Some(file) => Ok((bytes.map(u64::from_ne_bytes), file)),
            None => Err(io::Error::other("no descriptor came through the socket")),
        }
    }

    /// Waits until the other side sends or closes.
    pub fn await_other_side(&self, deadline: Instant) -> io::Result<()> {
        let ready = retry_on_intr(|| {
            let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now()));
            poll(
                &mut [PollFd::new(&self.0, PollFlags::IN)],
                Some(&left.map_err(|_| Errno::INVAL)?),
            )
        })?;
        if ready == 0 {
            Err(io::ErrorKind::TimedOut.into())
        } else {
            Ok(())
        }
    }
}
