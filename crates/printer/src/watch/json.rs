//! What every trigger's JSON lines are made of.

use ksym::{Stack, Symbolizer};
use serde::Serialize;
use serde_json::Value;

use super::Append;
use crate::stack::StackWriter;

/// Appends a field to an object that already has one.
pub(super) fn field(out: &mut Vec<u8>, name: &str, value: impl Serialize) {
    crate::json::write(out.text(",\"").text(name).text("\":"), &value)
        .expect("a buffer takes anything");
}

/// This machine's name, for logs that are gathered from many.
pub(super) fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// Starts an object of this `type`.
pub(super) fn open(out: &mut Vec<u8>, kind: &str) {
    out.text("{\"type\":\"").text(kind).text("\"");
}

/// Appends the fields `stack` and `truncated`.
pub(super) fn stack(
    out: &mut Vec<u8>,
    stack: &Stack,
    writer: &mut StackWriter,
    symbolizer: &mut Symbolizer,
) {
    writer.write(out.text(",\"stack\":"), stack, symbolizer);
    field(out, "truncated", stack.is_truncated());
}

/// A JSON line without its newline, within `max_bytes`: its deepest stacks lose their outermost
/// frames, and are marked as `truncated`.
pub fn fit_json(line: &[u8], max_bytes: usize) -> String {
    if line.len() <= max_bytes {
        return String::from_utf8_lossy(line).trim_end().into();
    }
    let mut object: Value = serde_json::from_slice(line).unwrap_or_default();
    let mut frames = usize::MAX;
    loop {
        frames = cut_stacks(&mut object, frames);
        let text = crate::json::string(&object);
        if text.len() <= max_bytes || frames == 0 {
            return text;
        }
        frames = frames * max_bytes / text.len();
    }
}

/// Cuts each `stack` in `value` to `frames`, and returns the length of the longest that remains.
fn cut_stacks(value: &mut Value, frames: usize) -> usize {
    let mut longest = 0;
    if let Some(Value::Array(stack)) = value.get_mut("stack") {
        longest = stack.len().min(frames);
        if stack.drain(longest..).count() > 0 {
            value["truncated"] = true.into();
        }
    }
    let parts: Vec<_> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    let lengths = parts.into_iter().map(|part| cut_stacks(part, frames));
    lengths.fold(longest, usize::max)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_stacks_that_are_too_deep_lose_their_outermost_frames() {
        let stack = |depth: usize| Value::from_iter((0..depth).map(|at| json!({"symbol": at})));
        let culprits = json!([{"stack": stack(900)}, {"stack": stack(3)}]);
        let whole =
            json!({"pid": 7, "stack": stack(1000), "truncated": false, "culprits": culprits});
        let line = format!("{whole}\n");
        assert_eq!(fit_json(line.as_bytes(), line.len()), whole.to_string());

        let text = fit_json(line.as_bytes(), 5000);
        assert!((4000..=5000).contains(&text.len()), "{}", text.len());
        let cut: Value = text.parse().unwrap();
        let kept = stack(cut["stack"].as_array().unwrap().len());
        let culprits = json!([{"stack": kept, "truncated": true}, {"stack": stack(3)}]);
        assert_eq!(
            cut,
            json!({"pid": 7, "stack": kept, "truncated": true, "culprits": culprits})
        );
    }
}
