//! Hears of CPUs that go offline and come online, without polling.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType};

/// The multicast group of the kernel's own messages, as opposed to udev's.
const KERNEL_GROUP: u32 = 1;

/// What has happened to a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Announcement {
    /// It has left, and the kernel has stopped its events for good.
    Offline(u32),
    /// It has arrived.
    Online(u32),
    /// The socket overflowed, so that any CPU may have come and gone.
    Missed,
}

/// The kernel's device announcements. It is readable when one has arrived.
#[derive(Debug)]
pub(crate) struct Hotplug(OwnedFd);

impl Hotplug {
    /// `None` where a sandbox forbids the socket.
    pub fn listen() -> Option<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = rustix::net::socket_with(
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            flags,
            Some(KOBJECT_UEVENT),
        );
        let socket = socket.ok()?;
        rustix::net::bind(&socket, &SocketAddrNetlink::new(0, KERNEL_GROUP)).ok()?;
        Some(Self(socket))
    }

    /// The next change that has been announced.
    pub fn next(&self) -> Option<Announcement> {
        // The first line says it all; the rest of a message is cut off.
        let mut message = [0; 64];
        loop {
            match rustix::net::recv(&self.0, &mut message, RecvFlags::empty()) {
                Ok((len, _)) => match parse(&message[..len]) {
                    Some(change) => return Some(change),
                    None => continue,
                },
                Err(Errno::NOBUFS) => return Some(Announcement::Missed),
                Err(_) => return None,
            }
        }
    }
}

impl AsFd for Hotplug {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn parse(message: &[u8]) -> Option<Announcement> {
    let first_line = std::ffi::CStr::from_bytes_until_nul(message)
        .ok()?
        .to_str()
        .ok()?;
    let (action, cpu) = first_line.split_once("@/devices/system/cpu/cpu")?;
    match action {
        "offline" => cpu.parse().ok().map(Announcement::Offline),
        "online" => cpu.parse().ok().map(Announcement::Online),
        _ => None,
    }
}
