//! The value of `perf report -g`, such as `graph,0.5,caller`.

use std::str::FromStr;

use printer::report::Format;

use super::rows::percent;

/// How perf was asked to print call chains.
#[derive(Clone, Copy, Debug)]
pub struct ChainLayout {
    pub format: Format,
    pub threshold: Option<f64>,
    /// perf's `callee` order, in which a chain starts at the innermost function.
    pub starts_innermost: Option<bool>,
}

impl FromStr for ChainLayout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut layout = Self {
            format: Format::Tree,
            threshold: None,
            starts_innermost: None,
        };
        for word in text.to_lowercase().split(',').map(str::trim) {
            match word {
                "" | "graph" | "fractal" | "flat" | "function" | "percent" => {}
                "folded" => layout.format = Format::Folded,
                "none" => layout.format = Format::Table,
                "caller" => layout.starts_innermost = Some(false),
                "callee" => layout.starts_innermost = Some(true),
                "count" | "period" if layout.format == Format::Folded => {}
                "count" | "period" => {
                    return Err("a tree shows percentages; --json has the counts too".into());
                }
                "address" | "srcline" => {
                    return Err("a tree has functions; --sort line has lines".into());
                }
                _ if layout.threshold.is_none() && percent(word).is_ok() => {
                    layout.threshold = percent(word).ok()
                }
                _ => {
                    return Err(format!(
                        "`{word}` is none of graph, fractal, flat, folded, none, caller, callee and one percentage"
                    ));
                }
            }
        }
        Ok(layout)
    }
}
