//! Writes one HTML file that needs no network, around a page's own markup, style and scripts.
//!
//! Each page also gets the code in `viewer/`: the theme, the search box, tables, keys, tooltips,
//! and a view that is kept in the address.
//!
//! ```
//! let page = webpage::Page {
//!     title: "a < b",
//!     body: "<h1></h1><nav><!-- tools --></nav>",
//!     style: "",
//!     scripts: &[r#"setTitle(readJson("data").name);"#],
//! };
//! let mut html = Vec::new();
//! page.write(&[("data", r#"{"name": "</script>"}"#)], &mut html)?;
//! let html = String::from_utf8_lossy(&html);
//! assert!(html.contains("<title>a &lt; b") && html.contains(r#""\u003c/script>""#));
//! # Ok::<(), std::io::Error>(())
//! ```

#![forbid(unsafe_code)]

mod blocks;

use std::io::{self, Write};

pub use self::blocks::{BlockWriter, Blocks};

const SHELL: &str = include_str!("../viewer/shell.html");
const TOOLS: &str = include_str!("../viewer/tools.html");
const STYLE: &str = include_str!("../viewer/base.css");
const SCRIPTS: [&str; 8] = [
    include_str!("../viewer/text.js"),
    include_str!("../viewer/dom.js"),
    include_str!("../viewer/names.js"),
    include_str!("../viewer/theme.js"),
    include_str!("../viewer/address.js"),
    include_str!("../viewer/search.js"),
    include_str!("../viewer/table.js"),
    include_str!("../viewer/sorted-table.js"),
];

/// The parts that are one page's own.
#[derive(Clone, Copy, Debug)]
pub struct Page<'a> {
    /// The tab's name, as plain text.
    pub title: &'a str,
    /// Markup. `<!-- tools -->` stands for the search box and the buttons for the theme and for
    /// `<dl id="help" popover>`.
    pub body: &'a str,
    /// Rules that follow the shared ones.
    pub style: &'a str,
    /// They follow the shared scripts, in one scope with them.
    pub scripts: &'a [&'a str],
}

impl Page<'_> {
    /// Writes the page. Each of `blocks` is an element's id, and the JSON or Base64 that it holds.
    pub fn write(&self, blocks: &[(&str, &str)], out: impl Write) -> io::Result<()> {
        self.write_with(out, |elements| {
            let mut blocks = blocks.iter();
            blocks
                .try_for_each(|(id, text)| elements.write(id, |out| out.write_all(text.as_bytes())))
        })
    }

    /// As [`write`](Self::write), for blocks that are too large to hold as text.
    pub fn write_with(
        &self,
        mut out: impl Write,
        mut blocks: impl FnMut(&mut Blocks<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        for part in SHELL.split("@@") {
            match part {
                "title" => {
                    let title = self.title.replace('&', "&amp;").replace('<', "&lt;");
                    out.write_all(title.as_bytes())?;
                }
                "style" => write!(out, "{STYLE}{}", self.style)?,
                "body" => out.write_all(self.body.replace("<!-- tools -->", TOOLS).as_bytes())?,
                "data" => blocks(&mut Blocks(&mut out))?,
                "script" => write!(out, "{}{}", SCRIPTS.concat(), self.scripts.concat())?,
                text => out.write_all(text.as_bytes())?,
            }
        }
        Ok(())
    }
}
