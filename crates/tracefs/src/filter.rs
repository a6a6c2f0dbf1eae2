//! Parses the kernel's filter language, and checks it against a tracepoint's fields.

use crate::error::did_you_mean;
use crate::field::{is_identifier_character, parse_c_integer};
use spelling::nearest;

use crate::{Field, Format, Storage};

/// The kernel's `MAX_FILTER_STR_VAL`, less the terminator.
const LONGEST_STRING: usize = 255;
/// perf_event copies at most a page of filter text, terminator included.
const LONGEST_FILTER: usize = 4095;
/// It bounds the recursion of all that walks a filter.
const DEEPEST_NESTING: usize = 128;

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

/// A parsed filter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    /// `a || b`
    Any(Vec<Filter>),
    /// `a && b`
    All(Vec<Filter>),
    /// `!a`
    Not(Box<Filter>),
    /// One field against a value.
    Compare {
        /// A field of the event, or `comm` or `cpu`.
        field: String,
        /// `.ustring` or `.function`, if one follows the field.
        suffix: Option<&'static str>,
        /// One of `== != < <= > >= & ~`.
        operator: &'static str,
        /// What the field is compared with.
        value: FilterValue,
    },
}

/// The right side of a comparison.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FilterValue {
    /// An integer, in two's complement.
    Number(u64),
    /// A string, or a glob.
    Text(String),
    /// A set of CPUs or a function's name, which only the kernel can interpret.
    Other,
}

pub(crate) fn parse(format: &Format, filter: &str) -> Result<Filter, FilterError> {
    let mut parser = Parser {
        format,
        rest: filter,
    };
    let parsed = parser.filter();
    parsed.map_err(|reason| FilterError::new(format, filter, reason))
}

struct Parser<'a> {
    format: &'a Format,
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn filter(&mut self) -> Result<Filter, String> {
        if self.rest.len() > LONGEST_FILTER {
            return Err(format!("it is longer than {LONGEST_FILTER} bytes"));
        }
        let filter = self.alternatives(0)?;
        match (self.take(&[")"]), self.rest) {
            (Some(_), _) => Err("a `)` closes nothing".into()),
            (None, "") => Ok(filter),
            (None, _) => Err(self.expected("`&&` or `||`")),
        }
    }

    fn alternatives(&mut self, depth: usize) -> Result<Filter, String> {
        let mut any = Vec::new();
        let mut all = vec![self.operand(depth)?];
        while let Some(operator) = self.take(&["&&", "||"]) {
            if operator == "||" {
                any.push(Filter::All(std::mem::take(&mut all)));
            }
            all.push(self.operand(depth)?);
        }
        any.push(Filter::All(all));
        Ok(Filter::Any(any))
    }

    fn operand(&mut self, depth: usize) -> Result<Filter, String> {
        let is_negated = std::iter::from_fn(|| self.take(&["!"])).count() % 2 == 1;
        let operand = if self.take(&["("]).is_none() {
            self.comparison()?
        } else if depth == DEEPEST_NESTING {
            return Err(format!("it nests deeper than {DEEPEST_NESTING}"));
        } else {
            let inner = self.alternatives(depth + 1)?;
            match (self.take(&[")"]), self.rest) {
                (Some(_), _) => inner,
                (None, "") => return Err("a `(` is never closed".into()),
                (None, _) => return Err(self.expected("`&&` or `||`")),
            }
        };
        Ok(match is_negated {
            true => Filter::Not(Box::new(operand)),
            false => operand,
        })
    }

    fn comparison(&mut self) -> Result<Filter, String> {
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
        let compare = |value| Filter::Compare {
            field: name.into(),
            suffix,
            operator,
            value,
        };
        if self.take(&["CPUS{"]).is_some() {
            self.take_while(|character| character != '}');
            self.take(&["}"]).ok_or(self.expected("`}`"))?;
            return Ok(compare(FilterValue::Other));
        }
        let quote = self.take_quote();
        let value = match quote {
            Some(quote) => self.quoted(quote)?,
            None => self.take_while(|it| !it.is_whitespace() && !"()&|".contains(it)),
        };
        let value = match (is_text, quote) {
            (_, None) if value.is_empty() => Err(self.expected("a value")),
            _ if suffix == Some(".function") || name == "ip" && quote.is_some() => {
                Ok(FilterValue::Other)
            }
            (true, None) => Err(format!("`{name}` is a string: write \"{value}\" in quotes")),
            (true, _) if !matches!(operator, "==" | "!=" | "~") => {
                Err(format!("`{name}` is a string: compare it with ==, != or ~"))
            }
            (true, _) => Ok(FilterValue::Text(value.into())),
            (false, _) if operator == "~" || quote.is_some() => {
                Err(format!("`{name}` is a number, not a string"))
            }
            (false, _) => number(value).ok_or(format!("`{value}` is not an integer")),
        };
        value.map(compare)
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

fn number(text: &str) -> Option<FilterValue> {
    let number = match text.strip_prefix('-') {
        Some(digits) => parse_c_integer(digits)?.wrapping_neg(),
        None => parse_c_integer(text)?,
    };
    Some(FilterValue::Number(number))
}
