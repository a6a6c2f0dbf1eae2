//! Drives a generated page in a real browser.

use std::path::Path;
use std::process::Command;

/// The folder that holds the browser's driver and its Node packages.
const CHECKS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.ci");

/// Skips the test unless [`drive`] can run.
#[macro_export]
macro_rules! require_browser {
    () => {
        $crate::require_programs!("node", "chromium");
        $crate::require!($crate::browser::has_driver(), "`npm ci` in .ci");
    };
}

/// Whether playwright-core is installed.
pub fn has_driver() -> bool {
    Path::new(CHECKS)
        .join("node_modules/playwright-core")
        .is_dir()
}

/// Opens `page` in Chromium, runs `script` on it, and returns what the script printed.
///
/// The script is an `.mjs` file with `export default async (page, ...arguments) => { ... }`.
/// An exception, a console error or a request to the network fails the test.
#[track_caller]
pub fn drive(page: &Path, script: impl AsRef<Path>, arguments: &[&str]) -> String {
    let mut node = Command::new("node");
    node.arg(Path::new(CHECKS).join("browser.js"))
        .arg(page)
        .arg(script.as_ref());
    let output = node.args(arguments).output().expect("node runs");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into()
}
