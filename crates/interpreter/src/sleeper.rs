//! The frames of a thread that takes no sample, because it already sleeps.

use std::io::Read;
use std::sync::Mutex;

use ebpf::btf::{Btf, Detail};
use ebpf::{Builder, Helper, Host, KernelStruct, Program, ProgramType};

use crate::{CallStack, Interpreters, locked};

/// Whether an iterator can be given one thread, as from Linux 6.1.
pub(crate) fn is_supported(btf: &Btf) -> bool {
    btf.member("bpf_iter_aux_info", "task").is_ok()
}

impl Interpreters {
    /// The frames of thread `tid` as they are now. The caller must know that it sleeps throughout.
    pub fn frames_of_sleeper(&self, tid: u32) -> Option<CallStack> {
        (tid != 0 && self.has_any()).then_some(())?;
        let load = || self.load_iterator().map(Mutex::new);
        let program = locked(self.sleeper_program.get_or_init(load).as_ref()?);
        let mut copy = Vec::new();
        program
            .iterate_thread(tid)
            .ok()?
            .read_to_end(&mut copy)
            .ok()?;
        self.frames(&copy)
    }

    fn load_iterator(&self) -> Option<Program> {
        let btf = Btf::kernel(Detail::Everything).ok().filter(is_supported)?;
        let mut code = Builder::with_btf(Host::Kernel, &btf);
        let context = KernelStruct::typed(code.context(), "bpf_iter__task");
        let task = code.iterated_task();
        self.copy_frames(&mut code, Some(task), |code, frames, bytes| {
            let file = code.member(context, "meta.seq");
            code.call(Helper::SeqWrite, [file.into(), frames.address(), bytes]);
        });
        let kind = ProgramType::SleepableIterator(btf.function("bpf_iter_task").ok()?);
        Program::load("pw_py_sleeper", kind, &code.finish().ok()?).ok()
    }
}
