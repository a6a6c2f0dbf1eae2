//! Checks the kernel's filter language against a tracepoint's fields.

use crate::error::did_you_mean;
use crate::field::{is_identifier_character, parse_c_integer};
use spelling::nearest;

use crate::{Field, Format, Storage};

/// The kernel's `MAX_FILTER_STR_VAL`, less the terminator.
const LONGEST_STRING: usize = 255;
/// perf_event copies at most a page of filter text, terminator included.
const LONGEST_FILTER: usize = 4095;

/// Why a filter would be refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad filter `{filter}` for {event}: {reason}\nits fields are: {}", .fields.join(", "))]
#[non_exhaustive]
pub struct FilterError {
    /// The tracepoint, as `system:name`.
    pub event: String,
    /// The filter as given.
    pub filter: String,
    /// What is wrong, with the likely fix.
    pub reason: String,
    /// The fields that the filter can use.
    pub fields: Vec<String>,
}

impl FilterError {
    /// An error for `filter`, also for one that passed the check and that the kernel then refused.
    pub fn new(format: &Format, filter: &str, reason: impl Into<String>) -> Self {
        let fields = format.own_fields().iter().chain(format.field("common_pid"));
        Self {
            event: format!("{}:{}", format.system, format.name),
            filter: filter.into(),
            reason: reason.into(),
            fields: fields.map(|field| field.name.clone()).collect(),
        }
    }
}

pub(crate) fn check(format: &Format, filter: &str) -> Result<(), FilterError> {
    let mut checker = Checker {
        format,
        rest: filter,
    };
    let checked = checker.filter();
    checked.map_err(|reason| FilterError::new(format, filter, reason))
}

struct Checker<'a> {
    format: &'a Format,
    rest: &'a str,
}

impl<'a> Checker<'a> {
    fn filter(&mut self) -> Result<(), String> {
        if self.rest.len() > LONGEST_FILTER {
            return Err(format!("it is longer than {LONGEST_FILTER} bytes"));
        }
        let mut depth = 0usize;
        loop {
            while let Some(prefix) = self.take(&["(", "!"]) {
                depth += usize::from(prefix == "(");
            }
            self.comparison()?;
            while self.take(&[")"]).is_some() {
                depth = depth.checked_sub(1).ok_or("a `)` closes nothing")?;
            }
            match (self.take(&["&&", "||"]), self.rest, depth) {
                (Some(_), ..) => {}
                (None, "", 0) => return Ok(()),
                (None, "", _) => return Err("a `(` is never closed".into()),
                (None, ..) => return Err(self.expected("`&&` or `||`")),
            }
        }
    }

    fn comparison(&mut self) -> Result<(), String> {
        let name = self.take_while(is_identifier_character);
        if name.is_empty() {
            return Err(self.expected("a field"));
        }
        let is_text = self.is_text(name)?;
        let suffix = self.take(&[".ustring", ".function"]);
        let joins = self.rest.starts_with("&&");
        let operator = self.take(&["==", "!=", "<=", ">=", "<", ">", "&", "~"]);
        let Some(operator) = operator.filter(|_| !joins) else {
            return Err(format!(
                "`{name}` needs one of == != < <= > >= & ~ after it"
            ));
        };
        if self.take(&["CPUS{"]).is_some() {
            self.take_while(|character| character != '}');
            return self.take(&["}"]).map(drop).ok_or(self.expected("`}`"));
        }
        let quote = self.take_quote();
        let value = match quote {
            Some(quote) => self.quoted(quote)?,
            None => self.take_while(|it| !it.is_whitespace() && !"()&|".contains(it)),
        };
        match (is_text, quote) {
            (_, None) if value.is_empty() => Err(self.expected("a value")),
            _ if suffix == Some(".function") || name == "ip" && quote.is_some() => Ok(()),
            (true, None) => Err(format!("`{name}` is a string: write \"{value}\" in quotes")),
            (true, _) if !matches!(operator, "==" | "!=" | "~") => {
                Err(format!("`{name}` is a string: compare it with ==, != or ~"))
            }
            (false, _) if operator == "~" || quote.is_some() => {
                Err(format!("`{name}` is a number, not a string"))
            }
            (false, _) if !is_number(value) => Err(format!("`{value}` is not an integer")),
            _ => Ok(()),
        }
    }

    fn is_text(&self, name: &str) -> Result<bool, String> {
        match (self.format.field(name), name) {
            (Some(field), _) => Ok(compares_as_text(field)),
            // The kernel offers these on every event.
            (None, "comm" | "COMM") => Ok(true),
            (None, "cpu" | "CPU" | "common_cpu") => Ok(false),
            (None, _) => {
                let names = self.format.fields.iter().map(|field| field.name.as_str());
                let hint = did_you_mean(&nearest(name, names).map(String::from));
                Err(format!("there is no field `{name}`{hint}"))
            }
        }
    }

    fn take_quote(&mut self) -> Option<char> {
        self.take(&["\"", "'"])?.chars().next()
    }

    fn quoted(&mut self, quote: char) -> Result<&'a str, String> {
        let (value, rest) = self
            .rest
            .split_once(quote)
            .ok_or("a quote is never closed")?;
        self.rest = rest;
        if value.len() > LONGEST_STRING {
            return Err(format!("a string is longer than {LONGEST_STRING} bytes"));
        }
        Ok(value)
    }

    fn take(&mut self, tokens: &[&'static str]) -> Option<&'static str> {
        self.rest = self.rest.trim_ascii_start();
        let token = tokens.iter().find(|token| self.rest.starts_with(**token))?;
        self.rest = &self.rest[token.len()..];
        Some(token)
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let text = self.rest.trim_ascii_start();
        self.rest = text.trim_start_matches(wanted);
        &text[..text.len() - self.rest.len()]
    }

    fn expected(&self, what: &str) -> String {
        match self.rest {
            "" => format!("it ends where {what} should follow"),
            rest => format!("expected {what} at `{rest}`"),
        }
    }
}

/// The kernel compares arrays of any kind of `char`, and pointers to `char`, as strings.
fn compares_as_text(field: &Field) -> bool {
    match field.storage {
        Storage::Scalar => matches!(field.element_type.as_str(), "char *" | "const char *"),
        _ => field.element_type.contains("char"),
    }
}

fn is_number(text: &str) -> bool {
    parse_c_integer(text.strip_prefix('-').unwrap_or(text)).is_some()
}
