//! Hears of CPUs that come online. The kernel stops a CPU's counters for good when it leaves.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with};

/// The multicast group of the kernel's own messages, as opposed to udev's.
const KERNEL_GROUP: u32 = 1;

pub(crate) struct Hotplug(OwnedFd);

impl Hotplug {
    /// `None` where a sandbox hides the kernel's device events.
    pub fn listen() -> Option<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = socket_with(
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            flags,
            Some(KOBJECT_UEVENT),
        )
        .ok()?;
        bind(&socket, &SocketAddrNetlink::new(0, KERNEL_GROUP)).ok()?;
        Some(Self(socket))
    }

    /// The CPUs that have come online since the last call.
    pub fn arrivals(&self) -> Vec<u32> {
        let mut cpus = Vec::new();
        let mut start = [0; 64];
        while let Ok(length) = rustix::io::read(&self.0, &mut start) {
            let message = String::from_utf8_lossy(&start[..length]);
            let rest = message.strip_prefix("online@/devices/system/cpu/cpu");
            cpus.extend(rest.and_then(|rest| rest.split('\0').next()?.parse::<u32>().ok()));
        }
        cpus
    }
}

impl AsFd for Hotplug {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
