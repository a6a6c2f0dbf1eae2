//! How stacks are taken and named.

use std::path::PathBuf;

use argh::{ArgsInfo, FromArgs};
use resolve::CallGraph;

use crate::args::values;
use crate::exit::{Failure, Result};

/// Which stacks a live capture takes.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct Stacks {
    /// take kernel and user stacks; a watch unwinds those of its hits, and other commands follow frame pointers
    #[argh(switch, short = 'g')]
    pub stacks: bool,
    /// take stacks by frame pointer, or by unwinding a copy of the user stack's top BYTES
    #[argh(option, arg_name = "[fp|dwarf[,BYTES]]")]
    pub call_graph: Option<String>,
    /// have JVMs write their perf maps whenever Java frames need names
    #[argh(switch)]
    pub jvm_perf_map: bool,
    /// take stacks with their user frames
    #[argh(switch, hidden_help)]
    pub user_callchain: bool,
    /// take stacks with their kernel frames
    #[argh(switch, hidden_help)]
    pub kernel_callchain: bool,
    /// leave user frames out of stacks
    #[argh(switch)]
    pub no_user_callchain: bool,
    /// leave kernel frames out of stacks
    #[argh(switch)]
    pub no_kernel_callchain: bool,
    /// leave Python's own frames out of stacks
    #[argh(switch)]
    pub no_interpreter: bool,
}

impl Stacks {
    /// `implied` is what another flag asks for, unless these say otherwise.
    pub fn call_graph(&self, implied: Option<CallGraph>) -> Result<CallGraph> {
        let is_wanted = self.stacks || self.user_callchain || self.kernel_callchain;
        let method = match self.call_graph.as_deref() {
            Some("") => CallGraph::FRAME_POINTER,
            Some(method) => method.parse().map_err(Failure::usage)?,
            None if is_wanted => implied.unwrap_or(CallGraph::FRAME_POINTER),
            None => implied.unwrap_or_default(),
        };
        Ok(CallGraph {
            user: !self.no_user_callchain,
            kernel: !self.no_kernel_callchain,
            interpreter: !self.no_interpreter,
            ..method
        })
    }
}

/// Where names come from, for another machine's addresses.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct Symbols {
    /// look for binaries and debug files under DIR
    #[argh(option, arg_name = "DIR", from_str_fn(values::path))]
    pub symfs: Option<PathBuf>,
    /// name kernel frames from this copy of /proc/kallsyms
    #[argh(option, arg_name = "FILE", from_str_fn(values::path))]
    pub kallsyms: Option<PathBuf>,
}

impl Symbols {
    /// For a live capture.
    pub fn live_options(&self, stacks: &Stacks) -> ksym::Options {
        ksym::Options {
            ask_jvms: stacks.jvm_perf_map,
            ..self.options()
        }
    }

    pub fn options(&self) -> ksym::Options {
        ksym::Options {
            symfs: self.symfs.clone(),
            kallsyms: self.kallsyms.clone(),
            ..ksym::Options::default()
        }
    }
}
