//! `hrtimer -e EVENTS help`: the events' fields, and a command to fill in.

use std::io::{self, Write};

use sampler::{Context, Schema};

use calltree::escape;

/// Writes what a filter and a condition can use with these events.
pub fn template(out: &mut impl Write, schema: &Schema) -> io::Result<()> {
    let mut specs = Vec::new();
    for event in schema.events() {
        writeln!(
            out,
            "{} is the variable {}",
            escape(&event.name),
            escape(&event.variable)
        )?;
        let Some(format) = event.format() else {
            specs.push(event.name.clone());
            continue;
        };
        for field in format.own_fields() {
            writeln!(out, "    {}", escape(&field.declaration))?;
        }
        let alias = if event.variable == format.name {
            String::new()
        } else {
            format!("alias={}/", event.variable)
        };
        specs.push(format!(
            "{}:{}/{}/{alias}",
            format.system,
            format.name,
            event.filter().unwrap_or("FILTER")
        ));
    }
    writeln!(
        out,
        "Every tick also has: {}\n",
        Context::ALL.map(Context::name).join(", ")
    )?;
    let events = format!("-e '{}' ", escape(&specs.join(",")).replace('\'', r"'\''"));
    let condition = schema
        .events()
        .first()
        .map_or("period > 60ms".into(), |event| {
            format!("{} > 0", event.variable)
        });
    let events = if specs.is_empty() { "" } else { &events };
    writeln!(
        out,
        "perfwhen hrtimer {events}--period 50ms -g '{}'",
        escape(&condition)
    )
}
