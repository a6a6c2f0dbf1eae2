//! The one way to open an event.

use std::io;

use perfring::{Attr, AttrFlags, Scope};
use tracefs::FilterError;

use super::{EventSpec, Kind};
use crate::explain::{explain_open, needs_kernel, refused};
use crate::{Error, Refusal};

impl EventSpec {
    /// Opens `attr`, which is this event's [`attr`](Self::attr) plus the caller's own settings,
    /// as a member of `leader`'s group if one is given, and applies the filter.
    ///
    /// An event that could only count zero under `attr` is refused. This `EventSpec` must outlive the
    /// result, or a probe stays defined for a moment longer.
    pub fn open(
        &self,
        attr: &Attr,
        scope: Scope<'_>,
        leader: Option<&mut perfring::Event>,
    ) -> Result<perfring::Event, Error> {
        if attr.flags.contains(AttrFlags::EXCLUDE_KERNEL) && !self.counts_without_kernel() {
            return Err(needs_kernel(&self.name));
        }
        if self.shared && matches!(scope, Scope::Thread { .. } | Scope::Cgroup { .. }) {
            return Err(Error::NotPerTask(self.name.clone()));
        }
        let is_member = leader.is_some();
        let attr = self.complete(*attr, is_member)?;
        if let (Some(probe), Scope::Thread { tid, .. }) = (&self.probe, scope)
            && probe.definition().kind == tracefs::ProbeKind::User
            && attr.flags.contains(AttrFlags::INHERIT)
        {
            probe.keep_breakpoints(attr.config, tid);
        }
        let opened = perfring::Event::open(&attr, scope, leader);
        let opened = opened.map_err(|cause| self.explain(&attr, scope, is_member, cause))?;
        if let Some(filter) = &self.filter {
            let filtered = opened.set_filter(filter);
            filtered.map_err(|cause| self.bad_filter(filter, cause))?;
        }
        Ok(opened)
    }

    /// What to tell the user if BPF programs run at the tracepoint that `opened` counts.
    ///
    /// When any of them returns zero, the kernel hides that hit from every perf event.
    pub fn screening_warning(&self, opened: &perfring::Event) -> Option<String> {
        self.format()?;
        (opened.tracepoint_programs().ok()? > 0).then(|| {
            format!(
                "{} may count too little, or nothing: another tool has a BPF program on it, and the \
                 kernel hides each hit for which that returns 0 (`bpftool perf` names the tool)",
                self.name
            )
        })
    }

    /// Whether closing it can block, so that closing it in the background pays.
    ///
    /// Probes are left out, since theirs must be gone when we exit.
    pub fn is_slow_to_close(&self) -> bool {
        self.kind == Kind::Tracepoint
    }

    fn complete(&self, mut attr: Attr, is_member: bool) -> Result<Attr, Error> {
        if is_member {
            // The kernel takes these from leaders only.
            attr.flags -= AttrFlags::PINNED | AttrFlags::EXCLUSIVE;
        }
        let Some(probe) = self
            .probe
            .as_ref()
            .filter(|_| attr.kind != Attr::TRACEPOINT)
        else {
            return Ok(attr);
        };
        if attr.flags.contains(AttrFlags::INHERIT) {
            attr.kind = Attr::TRACEPOINT;
            attr.config = probe.define()?.id;
            attr.config2 = 0;
        } else if let Some(anchor) = &probe.anchor {
            attr.config1 = anchor.as_ptr().expose_provenance() as u64;
        }
        Ok(attr)
    }

    fn explain(&self, attr: &Attr, scope: Scope<'_>, is_member: bool, cause: io::Error) -> Error {
        let errno = cause.raw_os_error().unwrap_or(0);
        let opens_alone = || perfring::Event::open(attr, scope, None).is_ok();
        if is_member && matches!(errno, libc::EINVAL | libc::ENOSPC | libc::E2BIG) && opens_alone()
        {
            let explanation = "its group is too large for the PMU's counters, or mixes PMUs; \
                               split the group";
            return refused(&self.name, Refusal::GroupTooLarge, explanation);
        }
        match (self.kind, errno) {
            (Kind::Probe, libc::ENOENT | libc::EINVAL | libc::EILSEQ | libc::EADDRNOTAVAIL) => {
                let reason = "there is no such function, or the kernel allows no probe there";
                Error::bad_event(&self.name, reason)
            }
            (Kind::Probe, libc::EACCES | libc::EPERM) => {
                let explanation =
                    "no permission to probe; run as root, on a kernel that is not locked down";
                refused(&self.name, Refusal::Permission, explanation)
            }
            _ => explain_open(&self.name, attr, scope, cause),
        }
    }

    fn bad_filter(&self, filter: &str, cause: io::Error) -> Error {
        let Some(format) = self.format() else {
            let reason = format!(
                "bad filter `{filter}` ({cause}); a probe without arguments has only common_pid and comm"
            );
            return Error::bad_event(&self.name, reason);
        };
        let reason = format!("the kernel refuses it ({cause})");
        tracefs::Error::from(FilterError::new(format, filter, reason)).into()
    }
}
