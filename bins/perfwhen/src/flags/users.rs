//! Users, as `--uid` names them.
#![allow(unsafe_code)]

use std::ffi::CString;

/// A user's id, from that or a name.
pub fn uid(text: &str) -> Result<u32, String> {
    let look_up = || {
        let name = CString::new(text.trim()).ok()?;
        // SAFETY: the entry is read at once, and arguments are parsed before any thread starts.
        unsafe {
            libc::getpwnam(name.as_ptr())
                .as_ref()
                .map(|entry| entry.pw_uid)
        }
    };
    let id = text.trim().parse().ok().or_else(look_up);
    id.ok_or_else(|| "there is no such user".into())
}
