//! Rust, C++ and OCaml names as their authors wrote them.

use std::fmt::{self, Write};
use std::sync::Arc;

use cpp_demangle::{DemangleOptions, Symbol};

/// A short mangled name can expand exponentially.
const MAX_NAME_BYTES: usize = 16 << 10;

/// Demangles `name` if it is mangled, and drops a symbol version such as `@@GLIBC_2.2.5`.
pub fn demangle(name: &[u8]) -> Arc<str> {
    let name = String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_BYTES)]);
    let name = match name.split_once('@') {
        Some((bare, version)) if is_version(version) && !bare.contains(' ') => bare,
        _ => &name,
    };
    if let Some(ocaml) = ocaml(name) {
        return ocaml.into();
    }
    let mut readable = Bounded(String::new());
    let written = if !name.starts_with("_Z") && !name.starts_with("_R") {
        Err(fmt::Error)
    } else if let Ok(rust) = rustc_demangle::try_demangle(name) {
        write!(readable, "{rust:#}")
    } else {
        write_cpp(name, &mut readable)
    };
    written.map_or_else(|_| name.into(), |()| readable.0.into())
}

fn write_cpp(name: &str, readable: &mut Bounded) -> fmt::Result {
    let (symbol, unread) = Symbol::with_tail(name.as_bytes()).map_err(|_| fmt::Error)?;
    let options = match unread {
        [] => DemangleOptions::new(),
        // GCC mangles `enable_if<X<T>::value>` in a signature with a form of `sr` that the library
        // cannot read. The function's name comes before the signature, and is whole.
        _ if unread.windows(2).any(|code| code == b"sr") => {
            DemangleOptions::new().no_params().no_return_type()
        }
        _ => return Err(fmt::Error),
    };
    symbol.structured_demangle(readable, &options)
}

/// OCaml writes `caml` before a module's name, `__` for a dot, and `$` with hex for other bytes.
fn ocaml(name: &str) -> Option<String> {
    let path = name.strip_prefix("caml")?;
    path.starts_with(|first: char| first.is_ascii_uppercase())
        .then_some(())?;
    let path = path.replace("__", ".");
    let mut parts = path.split('$');
    let mut bytes = Vec::from(parts.next()?);
    for part in parts {
        let escape = part.split_at_checked(2);
        match escape.and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest))) {
            Some((byte, rest)) => bytes.extend([byte].into_iter().chain(rest.bytes())),
            None => bytes.extend("$".bytes().chain(part.bytes())),
        }
    }
    String::from_utf8(bytes).ok()
}

fn is_version(text: &str) -> bool {
    text.starts_with(|first: char| first == '@' || first.is_ascii_uppercase())
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        (self.0.len() <= MAX_NAME_BYTES)
            .then_some(())
            .ok_or(fmt::Error)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_scheme_is_demangled_and_other_names_stay() {
        for (mangled, readable) in [
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_ZN3app3run17h0123456789abcdefE.llvm.1234", "app::run"),
            ("_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"),
            ("_ZN2ns5Shape4areaEi", "ns::Shape::area(int)"),
            (
                "_ZSt9__fill_a1IPbbEN9__gnu_cxx11__enable_ifIXsrSt11__is_scalarIT0_E7__valueEvE6__typeET_S8_RKS4_",
                "std::__fill_a1<bool*, bool>",
            ),
            (
                "_ZThn8_N5Shape4areaEv",
                "non-virtual thunk to Shape::area()",
            ),
            ("_ZGVbN2v_sin", "_ZGVbN2v_sin"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("camlShop__Cart__total_271", "Shop.Cart.total_271"),
            ("camlShop__$3e$3e$3d_88", "Shop.>>=_88"),
            ("caml_alloc__small", "caml_alloc__small"),
            ("puts@plt", "puts@plt"),
            ("_Zebra", "_Zebra"),
            ("i", "i"),
        ] {
            assert_eq!(&*super::demangle(mangled.as_bytes()), readable);
        }
    }
}
