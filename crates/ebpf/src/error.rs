//! Why a program was not built or loaded.

use std::io;

/// A failure to build a program, or the kernel's refusal. It displays as one line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("cannot {action}: {cause}{}", complaint(.verifier_log))]
    Refused {
        action: &'static str,
        cause: io::Error,
        /// Empty unless a program got as far as the verifier.
        verifier_log: String,
    },
    #[error(transparent)]
    Btf(#[from] crate::btf::Error),
    #[error("the eBPF program is too large")]
    TooLarge,
    #[error("the eBPF program needs {0} bytes of stack, and may have 512")]
    StackTooDeep(usize),
    #[error("the eBPF program uses a value or a block outside the body that made it")]
    OutOfScope,
}

impl Error {
    pub(crate) fn during(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Refused {
            action,
            cause,
            verifier_log: String::new(),
        }
    }

    /// The system call's `errno`. The verifier, like a lack of privilege, can cause `EACCES`.
    pub fn errno(&self) -> Option<i32> {
        match self {
            Self::Refused { cause, .. } => cause.raw_os_error(),
            _ => None,
        }
    }
}

/// The verifier's complaint, which is the last line before its statistics.
fn complaint(log: &str) -> String {
    let mut lines = log.lines();
    let last = lines.rfind(|line| !line.is_empty() && !line.starts_with("processed "));
    last.map_or(String::new(), |line| format!("; the verifier says: {line}"))
}
