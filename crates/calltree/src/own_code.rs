//! Tells a program's own functions from those of the libraries and runtimes beneath every program.

/// The starts of their files' names.
const SYSTEM_MODULES: &[&str] = &[
    "libc.so",
    "libc-",
    "libpthread",
    "libm.so",
    "ld-linux",
    "ld-musl",
    "libstdc++",
    "libgcc_s",
    "libjemalloc",
    "[vdso]",
    "[kernel",
];

/// The starts of the names that are linked into programs, after any `<` or `_`.
const RUNTIME_NAMES: &[&str] = &[
    "std::",
    "core::",
    "alloc::",
    "hashbrown::",
    "parking_lot",
    "gnu_cxx::",
    "runtime.",
    "runtime/",
    "syscall.",
    "internal/",
    "sync.",
    "time.",
    "os::",
    "pthread_",
    "futex_",
    "lll_",
    "libc_",
    "GI_",
    "clock_nanosleep",
    "nanosleep",
];

/// Whether a function with this name, in the file at `module`, says where in a program something happened.
pub fn is_own_code(symbol: &str, module: &str) -> bool {
    let file = module.rsplit('/').next().unwrap_or(module);
    let name = without_return_type(symbol).trim_start_matches(['<', '_']);
    !SYSTEM_MODULES.iter().any(|start| file.starts_with(start))
        && !RUNTIME_NAMES.iter().any(|start| name.starts_with(start))
}

/// The name of an instance of a C++ template starts with its return type, as in `void std::sort<T>(T, T)`.
fn without_return_type(symbol: &str) -> &str {
    let mut start = 0;
    let mut depth = 0_usize;
    let bytes = symbol.as_bytes();
    for (at, byte) in bytes.iter().enumerate() {
        match byte {
            b'(' if depth == 0 && bytes[..at].ends_with(b">") => return &symbol[start..],
            b'<' | b'(' | b'{' => depth += 1,
            b'>' | b')' | b'}' => depth = depth.saturating_sub(1),
            b' ' if depth == 0 => start = at + 1,
            b'r' if depth == 0 && bytes[..=at].ends_with(b"operator") => return &symbol[start..],
            _ => {}
        }
    }
    symbol
}

/// Whether a function's name says that it is a program's general way to wait or to lock, so that
/// its caller says more.
pub fn only_waits(symbol: &str) -> bool {
    let parts = [
        "Wait",
        "::wait",
        "ProcSleep",
        "LockAcquire",
        "LockRelation",
        "ObjectMonitor::",
        "ObjectSynchronizer::",
    ];
    parts.iter().any(|part| symbol.contains(part))
}

/// A function's name without its template or generic arguments and its parameters.
pub fn short_name(symbol: &str) -> String {
    let mut name = String::new();
    let mut depth = 0_usize;
    let mut previous = ' ';
    for letter in without_return_type(symbol).chars() {
        // A bracket that follows a name opens arguments. Others are Rust's `<T as Trait>`, Go's
        // `(*T)`, C++'s `(anonymous namespace)` or an operator's own name.
        let follows_name = (previous.is_alphanumeric()
            || "_>".contains(previous)
            || letter == '<' && previous == ':')
            && !name.ends_with("operator");
        match letter {
            '<' | '(' if depth > 0 || follows_name => depth += 1,
            '>' if previous == '-' && depth > 0 => {}
            '>' | ')' if depth > 0 => depth -= 1,
            _ if depth == 0 => name.push(letter),
            _ => {}
        }
        previous = letter;
    }
    name.trim_end_matches(" const")
        .trim_end_matches("::")
        .replace("::::", "::")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_go_and_names_stay() {
        for (symbol, short) in [
            (
                "db::Table<std::pair<int, char>>::find(int (*)(char)) const",
                "db::Table::find",
            ),
            (
                "<shop::Cart<u8> as core::ops::Drop>::drop",
                "<shop::Cart as core::ops::Drop>::drop",
            ),
            (
                "shop::run::<fn() -> u8>::{closure#0}",
                "shop::run::{closure#0}",
            ),
            ("main.(*Server).handle", "main.(*Server).handle"),
            (
                "(anonymous namespace)::Less::operator()(int)",
                "(anonymous namespace)::Less::operator()(int)",
            ),
            ("<module>", "<module>"),
            ("std::pair<int, char> db::get<long>(long)", "db::get"),
            ("unsigned long db::count<long>(long) const", "db::count"),
            ("operator new", "operator new"),
        ] {
            assert_eq!(short_name(symbol), short);
        }
    }

    #[test]
    fn libc_and_the_runtimes_are_not_own_code() {
        assert!(is_own_code("look_up", "/usr/bin/shop"));
        assert!(is_own_code(
            "<shop::Cart as core::ops::Drop>::drop",
            "/usr/bin/shop"
        ));
        assert!(is_own_code("std::string db::name<int>(int)", "/bin/db"));
        assert!(!is_own_code("void std::sort<int*>(int*, int*)", "/bin/db"));
        assert!(!is_own_code("read", "/usr/lib/x86_64-linux-gnu/libc.so.6"));
        assert!(!is_own_code(
            "<std::sys::sync::mutex::futex::Mutex>::lock_contended",
            "/usr/bin/shop"
        ));
    }
}
