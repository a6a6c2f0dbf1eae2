//! The one function of a stack that best says where in a program something happened.

use crate::frame::file_name;
use crate::own_code::{is_own_code, only_waits};

/// What the choice needs to know of a frame.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// The function's name, if it has one.
    pub symbol: Option<&'a str>,
    /// The path of its binary.
    pub module: &'a str,
    /// Whether it runs in the kernel.
    pub is_kernel: bool,
    /// Whether it was inlined into its caller.
    pub is_inline: bool,
    /// Whether an interpreter runs it.
    pub is_interpreted: bool,
}

/// The frame that stands for an interpreter's collector. It says more than the function that it interrupted.
pub const COLLECTING: &str = "[garbage collection]";

/// Tells which frames of `stack` are the program's own. Where it has an interpreter's frames, the
/// interpreter itself is not.
pub fn own_code<'a, S: Iterator<Item = Call<'a>>>(
    mut stack: S,
) -> impl Fn(&Call<'_>) -> bool + Copy + use<S> {
    let has_interpreter = stack.any(|call| call.is_interpreted);
    move |call| {
        let name = call.symbol.unwrap_or_default();
        let is_interpreter = || {
            let file = file_name(call.module);
            let starts = ["python", "libpython", "[python]"];
            name.trim_start_matches('_').starts_with("Py")
                || starts.iter().any(|start| file.starts_with(start))
        };
        let is_beneath_the_program = || call.is_kernel || has_interpreter && is_interpreter();
        call.is_interpreted
            || name == COLLECTING
            || !is_beneath_the_program() && is_own_code(name, call.module)
    }
}

/// The position of the place in `stack`, which is innermost first.
///
/// That is the program's innermost function that does more than wait. An interpreted one comes first,
/// since the native ones below it are a library's. Failing that, it is the innermost of the
/// program's own, of user space, or of the kernel outside the scheduler, in that order.
pub fn find<'a>(stack: impl Iterator<Item = Call<'a>> + Clone) -> Option<usize> {
    let is_own = own_code(stack.clone());
    let first = |is_chosen: &dyn Fn(&Call<'_>, &str) -> bool| {
        stack.clone().position(|call| {
            !call.is_inline && call.symbol.is_some_and(|symbol| is_chosen(&call, symbol))
        })
    };
    first(&|call, symbol| call.is_interpreted && !only_waits(symbol) || symbol == COLLECTING)
        .or_else(|| first(&|call, symbol| is_own(call) && !only_waits(symbol)))
        .or_else(|| first(&|call, _| is_own(call)))
        .or_else(|| first(&|call, _| !call.is_kernel))
        .or_else(|| first(&|_, symbol| !symbol.contains("schedule")))
}
