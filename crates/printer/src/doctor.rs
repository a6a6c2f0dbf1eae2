//! The output of `doctor`.

use std::io::{self, Write};

use serde_json::json;
use session::Check;

use calltree::escape;

/// One line a check, and below each that failed, its fix.
pub fn text(out: &mut impl Write, checks: &[Check]) -> io::Result<()> {
    let width = checks.iter().map(|it| it.name.len()).max().unwrap_or(0);
    for check in checks {
        let verdict = if check.works { "ok" } else { "NO" };
        let name = check.name;
        let detail = escape(&check.detail);
        writeln!(out, "{verdict}  {name:<width$}  {detail}")?;
        if let Some(fix) = &check.fix {
            writeln!(out, "    {:<width$}  fix: {}", "", escape(fix))?;
        }
    }
    Ok(())
}

/// One `check` object a line.
pub fn json(out: &mut impl Write, checks: &[Check]) -> io::Result<()> {
    checks.iter().try_for_each(|check| {
        let object = json!({
            "type": "check",
            "name": check.name,
            "works": check.works,
            "detail": check.detail,
            "fix": check.fix,
        });
        crate::json::line(out, &object)
    })
}
