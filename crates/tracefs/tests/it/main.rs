//! Tests of the public API, on made-up trees, on the public corpus and on the running kernel.

mod filter;
mod live;
mod render;
mod tree;

use tracefs::Format;

/// A format with the common header and `fields`, given as (declaration, size, signed).
fn format_text(name: &str, fields: &[(&str, usize, bool)], print: &str) -> String {
    let mut text = format!("name: {name}\nID: 7\nformat:\n");
    let mut offset = 0;
    for (declaration, size, signed) in [("int common_pid", 4, true)].iter().chain(fields) {
        let signed = u8::from(*signed);
        text +=
            &format!("\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{signed};\n");
        offset += size;
    }
    text + &format!("\nprint fmt: {print}\n")
}

fn format_with(fields: &[(&str, usize, bool)], print: &str) -> Format {
    Format::parse("test", &format_text("event", fields, print)).unwrap()
}
