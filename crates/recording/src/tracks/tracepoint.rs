//! What a tracepoint's payload means for a timeline, and how it reads.

use rustc_hash::FxHashMap;
use timeline::{Action, Departure, FieldsId, TimelineBuilder, Wake};
use tracefs::{Abi, Field, Format, Kernel, Renderer};

use crate::Memo;
use crate::task_fields::TaskFields;

/// How many payloads are remembered with their text.
const REMEMBERED: usize = 1 << 15;

#[allow(clippy::large_enum_variant)]
enum Meaning {
    Switch {
        prev: TaskFields,
        state: Field,
        next: TaskFields,
    },
    Wake {
        task: TaskFields,
        stage: Wake,
        cpu: Option<Field>,
    },
    Migrate {
        task: TaskFields,
        cpu: Field,
    },
    Fork(TaskFields),
    Interrupt {
        number: Field,
        is_soft: bool,
    },
    Return {
        is_soft: bool,
    },
}

impl Meaning {
    fn of(format: &Format) -> Option<Self> {
        let task = |prefix| TaskFields::find(format, prefix);
        let field = |name| format.field(name).cloned();
        let wake = |stage| {
            Some(Self::Wake {
                task: task("")?,
                stage,
                cpu: field("target_cpu"),
            })
        };
        let interrupt = |number, is_soft| {
            Some(Self::Interrupt {
                number: field(number)?,
                is_soft,
            })
        };
        match (format.system.as_str(), format.name.as_str()) {
            ("sched", "sched_switch") => Some(Self::Switch {
                prev: task("prev_")?,
                state: field("prev_state")?,
                next: task("next_")?,
            }),
            ("sched", "sched_waking") => wake(Wake::Begun),
            ("sched", "sched_wakeup") => wake(Wake::Done),
            ("sched", "sched_wakeup_new") => wake(Wake::New),
            ("sched", "sched_migrate_task") => Some(Self::Migrate {
                task: task("")?,
                cpu: field("dest_cpu")?,
            }),
            ("sched", "sched_process_fork") => task("child_").map(Self::Fork),
            ("irq", "irq_handler_entry") => interrupt("irq", false),
            ("irq", "softirq_entry") => interrupt("vec", true),
            ("irq", "irq_handler_exit") => Some(Self::Return { is_soft: false }),
            ("irq", "softirq_exit") => Some(Self::Return { is_soft: true }),
            _ => None,
        }
    }
}

/// One tracepoint of the recorded kernel.
pub(super) struct Tracepoint {
    abi: Abi,
    renderer: Renderer,
    meaning: Option<Meaning>,
    /// `common_pid`, `common_flags` and `common_preempt_count`.
    common: [Option<Field>; 3],
    /// What each `prev_state` that was seen means. There are few.
    departures: Vec<(i64, Departure)>,
    interrupt_names: FxHashMap<i64, String>,
}

impl Tracepoint {
    pub fn new(format: &Format, abi: Abi) -> Self {
        let common = ["common_pid", "common_flags", "common_preempt_count"];
        Self {
            abi,
            renderer: Renderer::new(format, abi),
            meaning: Meaning::of(format),
            common: common.map(|name| format.field(name).cloned()),
            departures: Vec::new(),
            interrupt_names: FxHashMap::default(),
        }
    }

    pub fn is_switch(&self) -> bool {
        matches!(self.meaning, Some(Meaning::Switch { .. }))
    }

    pub fn is_wake(&self) -> bool {
        matches!(self.meaning, Some(Meaning::Wake { .. }))
    }

    /// The running thread, by the id that it has outside any namespace.
    #[inline(always)]
    pub fn tid(&self, payload: &[u8]) -> Option<u32> {
        Some(self.common[0].as_ref()?.integer(payload, self.abi)? as u32)
    }

    #[inline(always)]
    pub fn flags(&self, payload: &[u8]) -> Option<[u8; 2]> {
        let byte = |field: &Option<Field>| payload.get(field.as_ref()?.offset).copied();
        Some([byte(&self.common[1])?, byte(&self.common[2])?])
    }

    /// Sets `action` if the payload means anything. Filling it in place saves a slow copy.
    #[inline(always)]
    pub fn read_action<'a>(&'a mut self, payload: &'a [u8], action: &mut Action<'a>) -> Option<()> {
        let abi = self.abi;
        let renderer = &self.renderer;
        let text = || {
            let mut text = Vec::new();
            renderer.render(payload, &mut (), &mut text);
            String::from_utf8_lossy(&text).into_owned()
        };
        *action = match self.meaning.as_ref()? {
            Meaning::Switch { prev, state, next } => {
                let state = state.integer(payload, abi)?;
                let known = self.departures.iter().find(|known| known.0 == state);
                let departure = known.map(|known| known.1).unwrap_or_else(|| {
                    let departure = departure(&text(), state);
                    self.departures.truncate(63);
                    self.departures.push((state, departure));
                    departure
                });
                Action::Switch {
                    prev: prev.read(payload, abi)?,
                    departure,
                    next: next.read(payload, abi)?,
                }
            }
            Meaning::Wake { task, stage, cpu } => Action::Wake {
                task: task.read(payload, abi)?,
                stage: *stage,
                cpu: cpu
                    .as_ref()
                    .and_then(|cpu| Some(cpu.integer(payload, abi)? as u32)),
            },
            Meaning::Migrate { task, cpu } => Action::Migrate {
                task: task.read(payload, abi)?,
                cpu: cpu.integer(payload, abi)? as u32,
            },
            Meaning::Fork(child) => Action::Fork(child.read(payload, abi)?),
            Meaning::Interrupt { number, is_soft } => {
                let name = self.interrupt_names.entry(number.integer(payload, abi)?);
                Action::Interrupt {
                    name: name.or_insert_with(|| interrupt_name(&text())),
                    is_soft: *is_soft,
                }
            }
            Meaning::Return { is_soft } => Action::Return { is_soft: *is_soft },
        };
        Some(())
    }
}

/// The bits of `prev_state` change between kernels, but the letters that each prints do not.
fn departure(text: &str, state: i64) -> Departure {
    // A name can hold the same words, but not followed by the arrow within its 15 bytes.
    let words = text
        .split("prev_state=")
        .skip(1)
        .filter_map(|rest| rest.split_once(" ==> next_comm="));
    let letters = words.map(|it| it.0).find(|it| !it.contains(' '));
    match letters.unwrap_or(if state == 0 { "R" } else { "S" }) {
        letters if letters.starts_with('R') || letters.ends_with('+') => Departure::Preempted,
        letters if letters.contains(['X', 'Z', 'x']) => Departure::Dead,
        // Before Linux 4.14, an idle kernel thread is `D|N`.
        letters if letters.contains('D') && !letters.contains('N') => Departure::Blocked,
        _ => Departure::Sleeping,
    }
}

/// From `irq=24 name=eth0` or `vec=3 [action=NET_RX]`.
fn interrupt_name(text: &str) -> String {
    if let Some((number, name)) = text
        .strip_prefix("irq=")
        .and_then(|it| it.split_once(" name="))
    {
        return format!("irq {number} {name}");
    }
    let action = text.split_once("action=").map_or(text, |it| it.1);
    format!("softirq {}", action.trim_end_matches(']'))
}

/// Renders payloads, and saves the work for one that was seen lately.
#[derive(Default)]
pub(super) struct Texts {
    remembered: Memo<FieldsId, REMEMBERED>,
    text: Vec<u8>,
}

impl Texts {
    #[inline]
    pub fn fields(
        &mut self,
        tracepoint: &Tracepoint,
        payload: &[u8],
        kernel: &mut dyn Kernel,
        builder: &mut TimelineBuilder,
    ) -> FieldsId {
        *self.remembered.get(payload, |fields| {
            self.text.clear();
            tracepoint.renderer.render(payload, kernel, &mut self.text);
            *fields = match str::from_utf8(&self.text) {
                Ok(text) => builder.fields(text),
                Err(_) => builder.fields(&String::from_utf8_lossy(&self.text)),
            };
        })
    }
}
