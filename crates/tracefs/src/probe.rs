//! Probes with arguments, which the kernel only offers as named, lasting tracepoints.
//!
//! A group's owner holds a lock on the group's folder. The kernel drops that lock when the owner
//! dies, so it tells dead runs from live ones even across pid namespaces and reused pids.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::str::FromStr;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::field::is_identifier_character;
use crate::{Error, Format, Tracefs};

const GROUP_PREFIX: &str = "perfwhen_";
/// The kernel's `MAX_EVENT_NAME_LEN`, less the terminator.
const LONGEST_NAME: usize = 63;
/// How many calls a kretprobe follows at once: the kernel's limit. Its default, two for each CPU,
/// misses returns as soon as that many tasks sleep in the function.
const MOST_CALLS: &str = "4096";

/// Whose code a probe sits in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeKind {
    /// A kprobe.
    Kernel,
    /// A uprobe.
    User,
}

impl ProbeKind {
    fn control_file(self) -> &'static str {
        match self {
            Self::Kernel => "kprobe_events",
            Self::User => "uprobe_events",
        }
    }
}

/// A probe to add.
///
/// It parses from the kernel's own syntax, `p[:[GROUP/]NAME] PLACE [ARGUMENTS]` or `r…`. A place
/// with a `/` makes a uprobe, and the group is ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    /// Whose code it sits in.
    pub kind: ProbeKind,
    /// The event's name. Characters that the kernel refuses become `_`.
    pub name: String,
    /// Whether it fires when the function returns.
    pub on_return: bool,
    /// `function[+offset]` or an address for a kprobe; `/path:0xFILE_OFFSET` for a uprobe.
    pub place: String,
    /// Fetch arguments, such as `fd=$arg1:s32 path=+0($arg2):ustring`.
    pub arguments: String,
}

impl Probe {
    fn letter(&self) -> char {
        if self.on_return { 'r' } else { 'p' }
    }

    fn body(&self) -> String {
        format!("{} {}", self.place, self.arguments)
    }

    fn refused(&self, reason: String) -> Error {
        let (letter, body) = (self.letter(), self.body());
        let definition = format!("{letter}:{} {}", self.name, body.trim_end());
        Error::Probe { definition, reason }
    }
}

impl FromStr for Probe {
    type Err = Error;

    fn from_str(definition: &str) -> Result<Self, Error> {
        let mut words = definition.split_whitespace();
        let head = words.next().unwrap_or_default();
        let place = words.next();
        let (letter, name) = head.split_once(':').unwrap_or((head, ""));
        let letter = letter.trim_end_matches(|it: char| it.is_ascii_digit());
        let (Some(place), "p" | "r") = (place, letter) else {
            return Err(Error::Probe {
                definition: definition.into(),
                reason: "write it as `p:NAME PLACE [ARGUMENTS]`, or with `r:` for a return".into(),
            });
        };
        let name = name.rsplit('/').next().filter(|name| !name.is_empty());
        Ok(Self {
            kind: match place.contains('/') {
                true => ProbeKind::User,
                false => ProbeKind::Kernel,
            },
            name: name.unwrap_or(place).into(),
            on_return: letter == "r",
            place: place.into(),
            arguments: words.collect::<Vec<_>>().join(" "),
        })
    }
}

/// This process's probes, in a group named for its pid. Dropping it removes them.
///
/// The kernel keeps a probe while a perf event is open on it, so close those first. Whatever
/// stays behind, as after SIGKILL, is removed by the next group.
#[derive(Debug)]
pub struct ProbeGroup {
    tracefs: Tracefs,
    /// The group's name and its locked folder, once it has a probe.
    claim: Option<(String, File)>,
    added: Vec<(ProbeKind, String)>,
}

impl ProbeGroup {
    /// Starts an empty group, and removes the probes of runs that died.
    pub fn new(tracefs: &Tracefs) -> Result<Self, Error> {
        let group = Self {
            tracefs: tracefs.clone(),
            claim: None,
            added: Vec::new(),
        };
        let _turn = group.take_turn()?;
        group.sweep(ProbeKind::Kernel);
        group.sweep(ProbeKind::User);
        Ok(group)
    }

    /// Adds `probe`, and returns the format of the tracepoint that it became.
    pub fn add(&mut self, probe: &Probe) -> Result<Format, Error> {
        Ok(self.add_guarded(probe, |_, _| Ok(()))?.0)
    }

    /// As [`add`](Self::add). First `guard` gets a file and the line that removes the probe when
    /// it is written there, so that the probe never exists without someone to remove it.
    pub fn add_guarded<G>(
        &mut self,
        probe: &Probe,
        guard: impl FnOnce(&File, &[u8]) -> io::Result<G>,
    ) -> Result<(Format, G), Error> {
        let _turn = self.take_turn()?;
        let group = match &self.claim {
            Some((group, _)) => group.clone(),
            None => self.unused("", &new_group_name()),
        };
        // The kernel would merge two probes of one name into one event.
        let name = self.unused(&group, &event_name(&probe.name));
        let event = format!("{group}/{name}");
        let guard = self
            .control(probe.kind)
            .and_then(|file| guard(&file, format!("-:{event}\n").as_bytes()))
            .map_err(|cause| self.refusal(&event, probe, cause))?;
        self.define(&event, probe)?;
        self.added.push((probe.kind, event));
        if self.claim.is_none() {
            let folder = self.lock(&format!("events/{group}"))?;
            self.claim = Some((group.clone(), folder));
        }
        Ok((self.tracefs.format(&group, &name)?, guard))
    }

    /// Makes the tracepoint `format`, which [`add`](Self::add) gave, fire at `probe` as well.
    ///
    /// The names and types of its arguments must be the same. It needs Linux 5.4.
    pub fn add_site(&mut self, format: &Format, probe: &Probe) -> Result<(), Error> {
        self.define(&format!("{}/{}", format.system, format.name), probe)
    }

    fn define(&self, event: &str, probe: &Probe) -> Result<(), Error> {
        let body = probe.body();
        // A line break would start a second command, and `#` a comment.
        if body.contains(|it: char| it.is_control() || it == '#') || probe.place.contains(' ') {
            let reason = "the kernel takes no `#` or control code in it, nor a space in a path";
            return Err(probe.refused(reason.into()));
        }
        let calls = match probe.kind {
            ProbeKind::Kernel if probe.on_return => MOST_CALLS,
            _ => "",
        };
        let line = format!("{}{calls}:{event} {body}", probe.letter());
        let written = self.command(probe.kind, &line);
        written.map_err(|cause| self.refusal(event, probe, cause))
    }

    fn refusal(&self, event: &str, probe: &Probe, cause: io::Error) -> Error {
        match self.unavailable(probe.kind, &cause) {
            Some(reason) => Error::NoProbes(reason),
            None => probe.refused(self.logged_reason(event).unwrap_or(cause.to_string())),
        }
    }

    /// Keeps other runs from sweeping between a group's birth and its lock.
    fn take_turn(&self) -> Result<File, Error> {
        self.lock("tracing_on")
    }

    fn lock(&self, file: &str) -> Result<File, Error> {
        let path = self.tracefs.root().join(file);
        let locked = File::open(&path).and_then(|file| file.lock().map(|()| file));
        locked.map_err(|cause| self.tracefs.io_error(path, cause))
    }

    /// `name`, with a number after it if `events/<parent>` has it already.
    fn unused(&self, parent: &str, name: &str) -> String {
        let folder = self.tracefs.root().join("events").join(parent);
        let mut candidate = name.to_owned();
        for number in 2.. {
            if !folder.join(&candidate).exists() {
                break;
            }
            candidate = format!("{name}_{number}");
        }
        candidate
    }

    fn sweep(&self, kind: ProbeKind) {
        let listing = self.tracefs.read(kind.control_file()).unwrap_or_default();
        for line in String::from_utf8_lossy(&listing).lines() {
            let event = line.split([':', ' ']).nth(1).unwrap_or_default();
            let group = event.split('/').next().unwrap_or_default();
            let is_ours = group
                .strip_prefix(GROUP_PREFIX)
                .is_some_and(|number| number.split('_').all(|part| part.parse::<u32>().is_ok()));
            let folder = self.tracefs.root().join("events").join(group);
            if is_ours && File::open(folder).is_ok_and(|folder| folder.try_lock().is_ok()) {
                self.remove(kind, event);
            }
        }
    }

    fn remove(&self, kind: ProbeKind, event: &str) {
        // A probe that is still in use stays for a later sweep.
        let _ = self.command(kind, &format!("-:{event}"));
    }

    fn command(&self, kind: ProbeKind, line: &str) -> io::Result<()> {
        self.control(kind)?
            .write_all(format!("{line}\n").as_bytes())
    }

    fn control(&self, kind: ProbeKind) -> io::Result<File> {
        // Truncating this file would remove everybody's probes.
        let path = self.tracefs.root().join(kind.control_file());
        File::options().append(true).open(path)
    }

    fn unavailable(&self, kind: ProbeKind, cause: &io::Error) -> Option<&'static str> {
        let exists = fs::exists(self.tracefs.root().join(kind.control_file()));
        match (exists, kind, cause.kind()) {
            (Ok(false), ProbeKind::Kernel, _) => Some("this kernel lacks CONFIG_KPROBE_EVENTS"),
            (Ok(false), ProbeKind::User, _) => Some("this kernel lacks CONFIG_UPROBE_EVENTS"),
            (.., ErrorKind::PermissionDenied) => Some("it needs root, and no kernel lockdown"),
            (.., ErrorKind::ReadOnlyFilesystem) => Some("tracefs is mounted read-only"),
            _ => None,
        }
    }

    /// The kernel's own words, if the newest entry of its log is about `event`.
    fn logged_reason(&self, event: &str) -> Option<String> {
        let log = String::from_utf8(self.tracefs.read("error_log").ok()?).ok()?;
        let (reason, command) = log.rsplit_once(": error: ")?.1.split_once('\n')?;
        command.contains(event).then(|| reason.to_lowercase())
    }
}

impl Drop for ProbeGroup {
    fn drop(&mut self) {
        for (kind, event) in &self.added {
            self.remove(*kind, event);
        }
    }
}

/// Never the same twice in a process, since the guard of an earlier probe may still be at work.
fn new_group_name() -> String {
    static ISSUED: AtomicU32 = AtomicU32::new(0);
    let pid = std::process::id();
    match ISSUED.fetch_add(1, Ordering::Relaxed) {
        0 => format!("{GROUP_PREFIX}{pid}"),
        earlier => format!("{GROUP_PREFIX}{pid}_{}", earlier + 1),
    }
}

/// The nearest C identifier, with room left for a number.
fn event_name(wanted: &str) -> String {
    let mut name = wanted.replace(|it| !is_identifier_character(it), "_");
    if !name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_') {
        name.insert(0, '_');
    }
    name.truncate(LONGEST_NAME - 5);
    name
}
