//! A tracepoint's `format` file.

use crate::{Error, Field, Filter, FilterError, filter};

/// What a tracepoint's payload holds, and how the kernel prints it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Format {
    /// The subsystem, such as `sched`.
    pub system: String,
    /// The event, such as `sched_switch`.
    pub name: String,
    /// The `config` of a perf event, and the `common_type` of a payload.
    pub id: u64,
    /// All fields in order, the `common_` ones first.
    pub fields: Vec<Field>,
    /// What follows `print fmt:`.
    pub print_format: String,
    /// The whole file, as recordings embed it.
    pub text: String,
    common_fields: usize,
}

impl Format {
    /// Parses the text of a `format` file that belongs to `system`.
    pub fn parse(system: &str, text: &str) -> Result<Self, Error> {
        // A print format may hold line breaks, and words such as `field:`.
        let (layout, print_format) = text.split_once("\nprint fmt:").unwrap_or((text, ""));
        let entry = |key| {
            let value = layout.lines().find_map(|line| line.strip_prefix(key));
            let missing = || Error::Format(format!("no `{key}` line"));
            value.map(str::trim).ok_or_else(missing)
        };
        let name = entry("name:")?;
        let id = entry("ID:")?;
        let bad_id = |_| Error::Format(format!("{name} has the id `{id}`"));
        let fields = Field::parse_all(layout)?;
        let is_common = |field: &&Field| field.name.starts_with("common_");
        Ok(Self {
            system: system.into(),
            name: name.into(),
            id: id.parse().map_err(bad_id)?,
            common_fields: fields.iter().take_while(is_common).count(),
            fields,
            print_format: print_format.trim().into(),
            text: text.into(),
        })
    }

    /// The field called `name`.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// The fields after the `common_` header that all tracepoints share.
    pub fn own_fields(&self) -> &[Field] {
        &self.fields[self.common_fields..]
    }

    /// Checks a filter such as `prev_pid == 1 && next_comm ~ "kworker*"`.
    ///
    /// perf_event answers every bad filter with a bare `EINVAL`; this names the cause.
    pub fn check_filter(&self, filter: &str) -> Result<(), FilterError> {
        self.parse_filter(filter).map(drop)
    }

    /// The same, for a caller that applies the filter itself.
    pub fn parse_filter(&self, filter: &str) -> Result<Filter, FilterError> {
        filter::parse(self, filter)
    }
}
