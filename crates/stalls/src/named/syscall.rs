//! Spans that are system calls.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ebpf::{Array, Block, Builder, Helper, Host, Place, Record, Span, UserRegisters, Value, Var};
use syscalls::{Errno, Sysno};
use tracefs::Tracefs;

use super::descriptor;
use super::details::{EventFields, FieldValue, SyscallDetails, bytes_of, text_of};
use super::fetch::register::SYSCALL_ARGUMENTS;
use super::maps::Details;
use super::timing::{Hit, NamedPlan, Open};

/// Above every call's number.
const NUMBERS: usize = 1024;
const NEVER_RETURN: [&str; 3] = ["exit", "exit_group", "rt_sigreturn"];
/// The word of [`Details::start`] that holds the result, after the arguments.
const RESULT: usize = SYSCALL_ARGUMENTS.len();

ebpf::record! {
    /// Each is an index plus one, or 0 for none.
    pub struct Selected {
        row: u64,
        descriptor_argument: u64,
        path_argument: u64,
    }
}

pub type Selection = Array<[Selected; NUMBERS]>;

/// The calls that were asked for, in the order of their rows.
#[derive(Debug)]
pub struct Syscalls(pub Vec<Syscall>);

#[derive(Debug)]
pub struct Syscall {
    pub number: Sysno,
    /// The name and the C type of each argument.
    arguments: Vec<(Arc<str>, String)>,
}

impl Syscalls {
    pub fn matching(globs: &str) -> Result<Self, String> {
        let timed = || Sysno::iter().filter(|it| !NEVER_RETURN.contains(&it.name()));
        let mut numbers = Vec::new();
        for glob in globs.split(',') {
            let glob = glob.trim().to_lowercase();
            let glob = glob
                .trim_start_matches("syscall:")
                .trim_start_matches("sys_enter_");
            let pattern = glob::Pattern::new(glob).map_err(|error| error.msg)?;
            let before = numbers.len();
            numbers.extend(timed().filter(|it| pattern.matches(it.name())));
            if NEVER_RETURN.contains(&glob) {
                return Err(format!("`{glob}` never returns"));
            } else if numbers.len() == before {
                let nearest = spelling::nearest(glob, timed().map(|it| it.name()));
                let hint =
                    nearest.map_or(String::new(), |name| format!("; did you mean `{name}`?"));
                return Err(format!(
                    "no system call of this processor matches `{glob}`{hint}"
                ));
            }
        }
        numbers.sort();
        numbers.dedup();
        let tracefs = Tracefs::find().ok();
        let describe = |number| Syscall::new(number, tracefs.as_ref());
        Ok(Self(numbers.into_iter().map(describe).collect()))
    }

    /// The table by which the programs tell the selected calls.
    pub fn selection(&self) -> Result<Selection, ebpf::Error> {
        let selection = Selection::new(Host::Kernel, "why_syscalls", 1)?;
        let table = selection.shared(0);
        for (row, syscall) in self.0.iter().enumerate() {
            let indexes = [
                Some(row),
                syscall.descriptor_argument(),
                syscall.path_argument(),
            ];
            for (word, index) in table[syscall.number.id() as usize]
                .words()
                .into_iter()
                .zip(indexes)
            {
                word.store(index.map_or(0, |index| index as u64 + 1), Relaxed);
            }
        }
        Ok(selection)
    }
}

impl Syscall {
    fn new(number: Sysno, tracefs: Option<&Tracefs>) -> Self {
        // The kernel has its own names for a few.
        let name = number.name();
        let names = [
            name.into(),
            format!("new{name}"),
            format!("{name}64"),
            name.replace("umount2", "umount"),
        ];
        let format = |name: &String| {
            tracefs?
                .format("syscalls", &format!("sys_enter_{name}"))
                .ok()
        };
        let arguments = match names.iter().find_map(format) {
            Some(format) => {
                let fields = format
                    .own_fields()
                    .iter()
                    .filter(|it| !it.name.starts_with("__"));
                fields
                    .map(|it| (it.name.as_str().into(), it.element_type.clone()))
                    .collect()
            }
            None => (1..=RESULT)
                .map(|it| (format!("arg{it}").into(), "*".into()))
                .collect(),
        };
        Self { number, arguments }
    }

    fn descriptor_argument(&self) -> Option<usize> {
        let names = [
            "fd", "epfd", "fildes", "sockfd", "fd_in", "fdin", "out_fd", "ufd",
        ];
        // After `close` the number may stand for another file already.
        let is_descriptor = |(name, _): &(Arc<str>, String)| names.contains(&&**name);
        let index = self.arguments.iter().position(is_descriptor);
        index.filter(|_| self.number != Sysno::close)
    }

    fn path_argument(&self) -> Option<usize> {
        self.arguments.iter().position(|(name, c_type)| {
            let is_name = ["name", "path", "specialfile"]
                .iter()
                .any(|it| name.contains(it));
            is_name && c_type == "const char *"
        })
    }

    /// A call that has returned, from what its program left.
    pub fn ended(&self, details: Option<Details>) -> SyscallDetails {
        let Some(details) = details else {
            return self.describe(&[], None, None, None);
        };
        // A successful `execve` has replaced its arguments.
        let has_arguments = details.end_event == 0;
        let arguments = if has_arguments {
            &details.start[..RESULT]
        } else {
            &[]
        };
        let text = Some(text_of(&bytes_of(&details.end))).filter(|it| !it.is_empty());
        self.describe(
            arguments,
            Some(details.start[RESULT]),
            text,
            details.path.text(),
        )
    }

    /// A call that the thread `tid` is still in.
    pub fn open(&self, tid: u64) -> SyscallDetails {
        let line = fs::read_to_string(format!("/proc/{tid}/syscall")).unwrap_or_default();
        let words = line
            .strip_prefix(&format!("{} ", self.number.id()))
            .unwrap_or_default();
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let arguments: Vec<_> = words.split(' ').map_while(hex).take(RESULT).collect();
        let argument = |index: Option<usize>| arguments.get(index?).copied();
        let file = argument(self.descriptor_argument()).and_then(|descriptor| {
            fs::read_link(format!("/proc/{tid}/fd/{}", descriptor as i32)).ok()
        });
        let text = argument(self.path_argument()).and_then(|address| {
            let mut bytes = [0; 256];
            let memory = File::open(format!("/proc/{tid}/mem")).ok()?;
            memory
                .read_at(&mut bytes, address)
                .ok()
                .map(|_| text_of(&bytes))
        });
        self.describe(
            &arguments,
            None,
            text,
            file.map(|it| it.to_string_lossy().into()),
        )
    }

    fn describe(
        &self,
        arguments: &[u64],
        result: Option<u64>,
        text: Option<String>,
        file: Option<String>,
    ) -> SyscallDetails {
        let value = |(index, ((name, c_type), &bits)): (usize, (&(Arc<str>, String), &u64))| {
            let c_type = c_type.trim_start_matches("const ");
            let value = match (&text, c_type) {
                (Some(text), _) if Some(index) == self.path_argument() => {
                    FieldValue::Text(text.clone())
                }
                _ if c_type.ends_with('*') => FieldValue::Bits(bits),
                (_, "int" | "pid_t" | "clockid_t" | "key_t") => {
                    FieldValue::Signed((bits as i32).into())
                }
                (_, "long" | "off_t" | "loff_t") => FieldValue::Signed(bits.cast_signed()),
                (_, "unsigned int" | "unsigned" | "u32" | "umode_t") => {
                    FieldValue::Unsigned(bits & 0xffff_ffff)
                }
                _ if bits >> 40 != 0 => FieldValue::Bits(bits),
                _ => FieldValue::Unsigned(bits),
            };
            (name.clone(), value)
        };
        SyscallDetails {
            call: EventFields {
                name: self.number.name().into(),
                fields: self
                    .arguments
                    .iter()
                    .zip(arguments)
                    .enumerate()
                    .map(value)
                    .collect(),
            },
            result: result.map(u64::cast_signed),
            error: result.and_then(|it| Errno::from_ret(it as usize).err()?.name()),
            path: file.or(text.clone()),
        }
    }
}

/// The entry of the call that the registers at the tracepoint's first argument make. It leaves
/// `other` unless that is selected. 32-bit programs number their calls differently.
fn selected(code: &mut Builder<'_>, selection: &Selection, other: Block) -> (Selected<Place>, Var) {
    let pointer = code.keep(code.argument(0));
    let registers = UserRegisters::at(pointer);
    let table = selection.first(code);
    let selected = code.element(&table, registers.syscall());
    code.leave_if(selected.row.is_zero() | registers.is_32_bit(), other);
    (selected, pointer)
}

/// At `sys_enter`.
pub fn emit_enter(code: &mut Builder<'_>, named: NamedPlan<'_>, selection: &Selection) {
    code.block(|code, other| {
        let (selected, _) = selected(code, selection, other);
        named.on_thread(code, |code, hit, _| _ = hit.begin(code, selected.row - 1));
    });
}

/// At `sys_exit`.
pub fn emit_exit(code: &mut Builder<'_>, named: NamedPlan<'_>, selection: &Selection) {
    code.block(|code, other| {
        let (selected, registers) = selected(code, selection, other);
        let describe = |code: &mut Builder<'_>, details: Details<Place>| {
            for (word, offset) in details.start.into_iter().zip(SYSCALL_ARGUMENTS) {
                code.set(word, registers.at(offset as i32));
            }
            code.set(details.start[RESULT], code.argument(1));
            code.clear([details.end_event, details.end[0], details.path.magic]);
            code.when(selected.path_argument.is_set(), |code| {
                let pointer = code.element(&details.start, selected.path_argument - 1);
                let text = Span::from(details.end);
                let arguments = [text.first.address(), text.bytes().into(), pointer.into()];
                code.call(Helper::ProbeReadUserStr, arguments);
            });
            code.when(selected.descriptor_argument.is_set(), |code| {
                let argument = code.element(&details.start, selected.descriptor_argument - 1);
                descriptor::emit_path(code, details.path, argument & u32::MAX);
            });
        };
        named.on_thread(code, |code, hit, done| {
            let open = hit.find(code, done);
            hit.end(code, open, open.span().named.row.into(), Some(&describe));
        });
    });
}

/// At `sched_process_exec`, which comes before the call's return and gives the thread a new state.
pub fn emit_exec(code: &mut Builder<'_>, hit: Hit<'_>, open: Open) {
    let describe = |code: &mut Builder<'_>, details: Details<Place>| {
        code.clear([details.start[RESULT], details.path.magic]);
        code.set(details.end_event, 1);
        let program = ebpf::KernelStruct::probed(code.keep(code.argument(2)), "linux_binprm");
        let name = code.member(program, "filename");
        let text = Span::from(details.end);
        let arguments = [text.first.address(), text.bytes().into(), name.into()];
        code.call(Helper::ProbeReadKernelStr, arguments);
    };
    hit.end(code, open, open.span().named.row.into(), Some(&describe));
}
