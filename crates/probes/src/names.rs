//! Compares the name that a user types with a symbol's.

/// What compilers put after a dot in the name of a changed copy, or a part, of a function.
const CLONE_WORDS: [&str; 6] = [
    "cold",
    "constprop",
    "isra",
    "localalias",
    "part",
    "specialized",
];
/// The same for a static function that link-time optimization has made global.
const UNIQUE_WORDS: [&str; 3] = ["__uniq", "llvm", "lto_priv"];

/// How well a name fits. The better fit sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    Whole,
    /// The name lacks the function's outer namespaces, class or package.
    WithoutScope,
}

/// A name as the user typed it.
pub(crate) struct TypedName<'a> {
    pub text: &'a str,
    compact: String,
    /// Its last identifier, which any mangling of it holds as it is.
    pub identifier: &'a str,
}

impl<'a> TypedName<'a> {
    pub fn new(text: &'a str) -> Self {
        let bare = without_brackets(text).replace(" const", "");
        let is_separator = |it: char| !it.is_ascii_alphanumeric() && it != '_';
        let last = bare.rsplit(is_separator).find(|it| !it.is_empty());
        let last = last.filter(|_| !text.contains("operator") && !text.contains('{'));
        let found = last.and_then(|last| text.matches(last).next());
        Self {
            text,
            compact: compact(text),
            identifier: found.unwrap_or_default(),
        }
    }

    pub fn fit(&self, symbol: &str) -> Option<Fit> {
        if !symbol.contains(self.identifier) {
            return None;
        } else if symbol == self.text {
            return Some(Fit::Whole);
        }
        let full = source_name(symbol);
        let bare = without_brackets(&full);
        // A template's name starts with the type of its result.
        let bare = match bare.contains("operator") {
            true => bare.trim_end_matches(" const"),
            false => bare.split(' ').rfind(|it| *it != "const").unwrap_or(&bare),
        };
        let before_parameters = full.rsplit_once('(').map_or(&*full, |(name, _)| name);
        let fit = |form: &str| match compact(form).strip_suffix(&self.compact)? {
            "" => Some(Fit::Whole),
            scope => scope
                .ends_with([':', '.', '/'])
                .then_some(Fit::WithoutScope),
        };
        let forms = [&*full, before_parameters, bare];
        forms.into_iter().filter_map(fit).min()
    }
}

/// The demangled name of the function that `symbol` was compiled from.
pub(crate) fn source_name(symbol: &str) -> String {
    ksym::demangle(split_suffix(symbol).0.as_bytes()).to_string()
}

/// `name` without parameters and template arguments.
pub(crate) fn without_brackets(name: &str) -> String {
    let mut depth = 0_usize;
    let is_outside = |character: &char| {
        let was_outside = depth == 0;
        match character {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        was_outside && depth == 0
    };
    name.chars().filter(is_outside).collect()
}

/// Cuts `parse.isra.0.cold` into `parse` and the words after it.
pub(crate) fn split_suffix(symbol: &str) -> (&str, Vec<&str>) {
    let is_word = |it: &str| CLONE_WORDS.contains(&it) || UNIQUE_WORDS.contains(&it);
    let is_number = |it: &str| it.bytes().all(|byte| byte.is_ascii_digit());
    let mut cuts = symbol.match_indices('.').map(|(at, _)| {
        let words: Vec<_> = symbol[at + 1..].split('.').collect();
        (&symbol[..at], words)
    });
    let is_suffix = |words: &[&str]| {
        // Go's `main.part` is a name of its own. Of the compilers' words, few stand without a number.
        let is_complete = words.len() > 1 || matches!(words[0], "cold" | "localalias");
        is_word(words[0]) && is_complete && words.iter().all(|it| is_word(it) || is_number(it))
    };
    cuts.find(|(_, words)| is_suffix(words))
        .unwrap_or((symbol, Vec::new()))
}

/// What tells apart static functions of one name after link-time optimization.
pub(crate) fn unique_suffix(symbol: &str) -> Option<&str> {
    let (_, words) = split_suffix(symbol);
    let pair = words.windows(2).find(|it| UNIQUE_WORDS.contains(&it[0]));
    pair.map(|pair| pair[1])
}

fn compact(text: &str) -> String {
    text.split_whitespace().collect()
}

#[cfg(test)]
mod tests {
    use super::Fit::{Whole, WithoutScope};
    use super::*;

    #[test]
    fn a_name_fits_with_or_without_its_scope_and_parameters() {
        let area = "_ZNK2ns5Shape4areaEi";
        for (typed, symbol, fit) in [
            (area, area, Some(Whole)),
            ("ns::Shape::area", area, Some(Whole)),
            ("ns::Shape::area( int ) const", area, Some(Whole)),
            ("Shape::area", area, Some(WithoutScope)),
            ("area", area, Some(WithoutScope)),
            ("rea", area, None),
            ("twice", "_Z5twiceIiET_S0_", Some(Whole)),
            ("operator new", "_Znwm", Some(Whole)),
            ("app::run", "_ZN3app3run17h0123456789abcdefE", Some(Whole)),
            ("parse", "parse.constprop.0.isra.0", Some(Whole)),
            ("parse", "parse_all", None),
            ("handle", "main.(*server).handle", Some(WithoutScope)),
            (
                "main.(*server).handle",
                "main.(*server).handle",
                Some(Whole),
            ),
            ("main", "main.part", None),
        ] {
            assert_eq!(TypedName::new(typed).fit(symbol), fit, "{typed}");
        }
    }
}
