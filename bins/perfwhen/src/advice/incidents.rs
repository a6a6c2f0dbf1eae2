//! Advice about reading logs and snapshots.

use incidents::{Error, Skipped, Warning};

use super::Advise;

/// What the lines that were skipped seem to be.
fn guess(skipped: &Skipped) -> Option<String> {
    let sample = skipped.sample.trim_ascii();
    let has = |part: &str| String::from_utf8_lossy(sample).contains(part);
    let advice = if printer::log::check_text(sample).is_ok() {
        "it holds a watch's text, which lacks too much to be grouped: run the watch with --json"
    } else if has("\"__CURSOR\"") || has("\"_BOOT_ID\"") {
        "give journalctl `-o cat`"
    } else if sample.starts_with(b"[\n") || sample.starts_with(b"[{") {
        "it needs one object a line, which `jq -c '.[]'` makes of an array"
    } else if sample.starts_with(b"{\n") {
        "it needs one object a line, which `jq -c .` makes"
    } else {
        return None;
    };
    Some(advice.into())
}

impl Advise for Error {
    fn advice(&self) -> Option<String> {
        match self {
            Self::Read(error) => error.advice(),
            Self::NotASnapshot(_) => Some("`perfwhen info` says what it holds".into()),
            Self::NotALog { skipped, .. } => guess(skipped)
                .or_else(|| Some("hrtimer, irq-off and why write one under --json".into())),
            _ => None,
        }
    }
}

impl Advise for Warning {
    fn advice(&self) -> Option<String> {
        match self {
            Self::Unused(error) => error.advice(),
            Self::Lines { skipped, .. } => guess(skipped),
            _ => None,
        }
    }
}
