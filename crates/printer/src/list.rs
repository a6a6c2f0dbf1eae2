//! The output of `list`.

use std::io::{self, Write};

use evspec::Listed;
use serde_json::json;

use calltree::escape;

/// One line an event: its name, its kind, and what else is known. Fields follow, indented.
pub fn text(out: &mut impl Write, events: &[Listed]) -> io::Result<()> {
    for event in events {
        write!(out, "{:<50} {}", escape(&event.name), event.kind.name())?;
        if let Some(unit) = &event.unit {
            write!(out, ", in {}", escape(unit))?;
        }
        if !event.aliases.is_empty() {
            write!(out, ", also {}", event.aliases.join(", "))?;
        }
        writeln!(out)?;
        for field in event.format.iter().flat_map(|format| format.own_fields()) {
            writeln!(out, "    {}", escape(&field.declaration))?;
        }
        for (name, kernel_type) in &event.arguments {
            writeln!(out, "    {kernel_type} {name}")?;
        }
    }
    Ok(())
}

/// One `event` object a line.
pub fn json(out: &mut impl Write, events: &[Listed]) -> io::Result<()> {
    for event in events {
        let mut object = json!({"type": "event", "name": event.name, "kind": event.kind.name()});
        if !event.aliases.is_empty() {
            object["aliases"] = json!(event.aliases);
        }
        if let Some(unit) = &event.unit {
            object["unit"] = json!(unit);
        }
        if let Some(format) = &event.format {
            let fields = format.own_fields().iter().map(|field| {
                json!({
                    "name": field.name,
                    "declaration": field.declaration,
                    "offset": field.offset,
                    "size": field.size,
                    "signed": field.signed,
                })
            });
            object["fields"] = fields.collect();
        }
        if !event.arguments.is_empty() {
            let fields = event.arguments.iter().map(|(name, kernel_type)| {
                json!({"name": name, "declaration": format!("{kernel_type} {name}")})
            });
            object["fields"] = fields.collect();
        }
        crate::json::line(out, &object)?;
    }
    Ok(())
}
