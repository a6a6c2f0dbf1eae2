//! Cuts an event list into groups, events and their parts, without looking up any name.

use crate::Error;

/// `{a,b}:u`, or one event outside braces.
#[derive(Debug, PartialEq)]
pub(super) struct GroupText<'a> {
    pub events: Vec<EventText<'a>>,
    pub braced: bool,
    pub modifiers: &'a str,
}

/// `head/section/section/modifiers`. Modifiers after a colon are still part of `head`.
#[derive(Debug, PartialEq)]
pub(super) struct EventText<'a> {
    pub head: &'a str,
    pub sections: Vec<&'a str>,
    pub modifiers: &'a str,
}

/// `key` or `key=value` between slashes.
pub(super) type Term<'a> = (&'a str, Option<&'a str>);

pub(super) fn split(list: &str) -> Result<Vec<GroupText<'_>>, Error> {
    let groups = Scanner { rest: list }.list();
    groups.map_err(|reason| Error::bad_event(list, reason))
}

/// The terms of `section`, unless it is something else, such as a filter.
pub(super) fn terms(section: &str) -> Option<Vec<Term<'_>>> {
    let mut terms = Vec::new();
    let mut scanner = Scanner { rest: section };
    while !scanner.rest.trim().is_empty() {
        terms.push(term(scanner.until(&[',']).ok()?)?);
        scanner.eat(',');
    }
    Some(terms)
}

fn term(text: &str) -> Option<Term<'_>> {
    let (key, value) = match text.split_once('=') {
        Some((_, value)) if value.starts_with('=') => return None,
        Some((key, value)) => (key.trim(), Some(unquote(value.trim()))),
        None => (text.trim(), None),
    };
    let is_name = |it: char| it.is_ascii_alphanumeric() || "_-.".contains(it);
    (!key.is_empty() && key.chars().all(is_name)).then_some((key, value))
}

pub(super) fn unquote(text: &str) -> &str {
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    let unquoted = |quote| inside(quote).filter(|inner: &&str| !inner.contains(quote));
    unquoted('"').or_else(|| unquoted('\'')).unwrap_or(text)
}

/// Cuts a probe's `place(a,b)` into its place, and its arguments with spaces between them.
pub(super) fn split_arguments(text: &str) -> (&str, String) {
    let mut quote = None;
    let start = text.find(|character| {
        match quote {
            None if matches!(character, '"' | '\'') => quote = Some(character),
            Some(open) if open == character => quote = None,
            _ => {}
        }
        quote.is_none() && character == '('
    });
    match (start, text.strip_suffix(')')) {
        (Some(start), Some(open)) => (&open[..start], open[start + 1..].replace(',', " ")),
        _ => (text, String::new()),
    }
}

/// Decimal, or hexadecimal after `0x`.
pub(super) fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

#[derive(Clone, Copy)]
struct Scanner<'a> {
    rest: &'a str,
}

impl<'a> Scanner<'a> {
    fn list(mut self) -> Result<Vec<GroupText<'a>>, String> {
        let mut groups = Vec::new();
        loop {
            while self.eat(',') {}
            if self.rest.is_empty() {
                break;
            }
            groups.push(self.group()?);
            if !self.eat(',') && !self.rest.is_empty() {
                return Err(format!("expected a comma before `{}`", self.rest));
            }
        }
        if groups.is_empty() {
            return Err("it names no event".into());
        }
        Ok(groups)
    }

    fn group(&mut self) -> Result<GroupText<'a>, String> {
        let braced = self.eat('{');
        let mut events = vec![self.event()?];
        let mut modifiers = "";
        if braced {
            while self.eat(',') && !self.rest.trim_start().starts_with('}') {
                events.push(self.event()?);
            }
            if !self.eat('}') {
                return Err("a `{` is never closed".into());
            }
            self.eat(':');
            modifiers = self.until(&[',', '}', '{'])?;
        }
        Ok(GroupText {
            events,
            braced,
            modifiers,
        })
    }

    fn event(&mut self) -> Result<EventText<'a>, String> {
        let mut event = EventText {
            head: self.head()?,
            sections: Vec::new(),
            modifiers: "",
        };
        if event.head.is_empty() {
            return Err(match self.rest.starts_with('{') {
                true => "groups do not nest".into(),
                false => format!("expected an event's name before `{}`", self.rest),
            });
        }
        if !self.eat('/') {
            return Ok(event);
        }
        event.sections.push(self.until(&['/'])?);
        // As in perf-prof, the last slash may be left out.
        while self.eat('/') {
            let section = self.later_section()?;
            if !section.contains('=') && !self.rest.starts_with('/') {
                event.modifiers = section.trim_start_matches(':');
                break;
            }
            event.sections.push(section);
        }
        Ok(event)
    }

    /// A comma ends the event here, unless it sits between two `key=value` terms.
    fn later_section(&mut self) -> Result<&'a str, String> {
        let start = self.rest;
        let mut piece = self.until(&['/', ',', '}'])?;
        while piece.contains('=') {
            let mut ahead = *self;
            if !ahead.eat(',') {
                break;
            }
            piece = ahead.until(&['/', ',', '}'])?;
            let Some((_, Some(_))) = term(piece) else {
                break;
            };
            *self = ahead;
        }
        Ok(self.since(start))
    }

    fn head(&mut self) -> Result<&'a str, String> {
        self.rest = self.rest.trim_start();
        let start = self.rest;
        if start.starts_with("mem:") {
            return self.until(&[',', '}']);
        }
        let ends = ['/', ',', '{', '}'];
        let head = self.until(&ends)?;
        // The shell removes the quotes of `uprobe:f@"/path"`, so a bare path must work too.
        let has_bare_path = head.contains('@') && !head.contains(['"', '\'']);
        while has_bare_path && self.rest.starts_with('/') {
            let mut ahead = Scanner {
                rest: &self.rest[1..],
            };
            let component = ahead.until(&ends)?;
            let before_arguments = component.split('(').next().unwrap_or_default();
            if before_arguments.is_empty() || before_arguments.contains(['=', '<', '>', '&']) {
                break;
            }
            *self = ahead;
        }
        Ok(self.since(start))
    }

    /// Takes the text before the first of `stops` that is outside quotes and parentheses.
    fn until(&mut self, stops: &[char]) -> Result<&'a str, String> {
        let mut quote = None;
        let mut depth = 0usize;
        let end = self.rest.find(|character| {
            match (quote, character) {
                (Some(open), _) if open == character => quote = None,
                (Some(_), _) => {}
                (None, '"' | '\'') => quote = Some(character),
                (None, '(') => depth += 1,
                (None, ')') => depth = depth.saturating_sub(1),
                (None, _) => return depth == 0 && stops.contains(&character),
            }
            false
        });
        if let Some(open) = quote.or((depth > 0).then_some('(')) {
            return Err(format!("a `{open}` is never closed"));
        }
        let (taken, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest;
        Ok(taken.trim())
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.rest = self.rest.trim_start();
        let rest = self.rest.strip_prefix(wanted);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn since(&self, start: &'a str) -> &'a str {
        start[..start.len() - self.rest.len()].trim()
    }
}
