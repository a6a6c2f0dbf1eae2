//! Groups of incidents, as text or as JSON lines.

use std::io::{self, Write};

use calltree::escape;
use incidents::{Digest, Group, Party};
use serde_json::{Value, json};

use super::Append;
use super::json::{field, open};
use super::text::{Clock, counted, time};

/// How much the text shows, unless all is asked for.
const TOP_GROUPS: usize = 20;
const NAMED: usize = 5;
const CULPRITS: usize = 4;
const FUNCTIONS: usize = 8;
const KERNEL_FUNCTIONS: usize = 3;

/// Writes a `group` object for each group, and then a `total`.
pub fn json(out: &mut impl Write, digest: &Digest) -> io::Result<()> {
    let mut line = Vec::new();
    for group in &digest.groups {
        line.clear();
        json_group(&mut line, group);
        out.write_all(&line)?;
    }
    line.clear();
    open(&mut line, "total");
    field(&mut line, "groups", digest.groups.len());
    field(&mut line, "count", digest.count());
    field(&mut line, "total_ns", digest.total_ns());
    field(&mut line, "skipped", digest.skipped_lines);
    out.write_all(line.text("}\n"))
}

fn json_group(out: &mut Vec<u8>, group: &Group) {
    let worst = &group.worst;
    open(out, "group");
    for (name, value) in [
        ("count", group.count),
        ("total_ns", group.total_ns),
        ("max_ns", group.max_ns),
        ("first_unix_ns", group.first_unix_ns),
        ("last_unix_ns", group.last_unix_ns),
        ("unfinished", group.unfinished),
    ] {
        field(out, name, value);
    }
    let hosts = group.hosts.iter().map(|host| &**host);
    field(out, "hosts", Vec::from_iter(hosts));
    field(out, "cause", &worst.cause);
    field(out, "place", &group.place);
    field(out, "culprit_place", &group.culprit_place);
    let inner = group.inner_places.iter();
    let inner = inner.map(|(place, total_ns)| json!({"place": place, "total_ns": total_ns}));
    field(out, "inner_places", Value::from_iter(inner));
    if group.is_remainder {
        field(out, "remainder", true);
    }
    let snapshot = group.snapshot.as_ref();
    field(
        out,
        "snapshot",
        snapshot.map(|it| it.path.to_string_lossy()),
    );
    field(out, "command", snapshot.map(|it| it.command()));
    field(out, "worst_unix_ns", worst.start_unix_ns);
    field(out, "worst_host", &worst.host);
    field(out, "comm", &worst.victim.comm);
    field(out, "cgroup", &worst.victim.cgroup);
    field(out, "stack", &worst.victim.stack);
    field(out, "truncated", worst.victim.truncated);
    field(out, "culprits", &worst.culprits);
    out.text("}\n");
}

/// Writes a few lines about each of the costliest groups. `shows_all` asks for every group and frame.
pub fn text(out: &mut impl Write, digest: &Digest, shows_all: bool) -> io::Result<()> {
    let Some([first, last]) = digest.span_unix_ns() else {
        return writeln!(out, "no incidents");
    };
    write!(
        out,
        "{} in {}: {} lost",
        counted(digest.count(), "incident"),
        counted(digest.groups.len() as u64, "group"),
        time(digest.total_ns())
    )?;
    if let count @ 2.. = digest.hosts().len() {
        write!(out, " on {count} hosts")?;
    }
    writeln!(out, ", from {} to {}", moment(first), moment(last))?;
    let limit = |limit: usize| if shows_all { usize::MAX } else { limit };
    let shown = digest.groups.len().min(limit(TOP_GROUPS));
    let (top, rest) = digest.groups.split_at(shown);
    for group in top {
        text_group(out, group, limit)?;
    }
    if !rest.is_empty() {
        let totals = rest.iter().map(|group| group.total_ns);
        let total = time(totals.fold(0, u64::saturating_add));
        let groups = counted(rest.len() as u64, "more group");
        writeln!(out, "\n{total} in {groups}; -v shows all")?;
    }
    Ok(())
}

/// To the second, which `--since` takes as it is.
fn moment(unix_ns: u64) -> String {
    let text = Clock::default().text(unix_ns);
    text.split('.').next().unwrap_or_default().into()
}

fn text_group(
    out: &mut impl Write,
    group: &Group,
    limit: impl Fn(usize) -> usize + Copy,
) -> io::Result<()> {
    let worst = &group.worst;
    let count = counted(group.count, "incident");
    let total = time(group.total_ns);
    writeln!(out, "\n{total} in {count}: {}", escape(&group.title()))?;
    let mut line = |label: &str, text: &str| writeln!(out, "    {label:<9} {}", escape(text));

    let mut text = format!("{} at {}", time(group.max_ns), moment(worst.start_unix_ns));
    text.extend(worst.host.as_deref().map(|host| format!(" on {host}")));
    line("worst", &text)?;
    if group.count > 1 {
        let [first, last] = [group.first_unix_ns, group.last_unix_ns].map(moment);
        line("seen", &format!("from {first} to {last}"))?;
    }
    if group.unfinished > 0 {
        let count = counted(group.unfinished, "incident");
        line("open", &format!("{count} had not ended"))?;
    }
    if group.hosts.len() > 1 {
        let hosts = group.hosts.iter().map(ToString::to_string);
        line("hosts", &list(hosts, limit(NAMED)))?;
    }
    if !worst.victim.stack.is_empty() {
        line("stack", &outline(&worst.victim, limit))?;
    }
    for culprit in worst.culprits.iter().take(limit(CULPRITS)) {
        let mut text = culprit.name().to_owned();
        text.extend(culprit.tid.map(|tid| format!("/{tid}")));
        if !culprit.stack.is_empty() {
            text = format!("{text}: {}", outline(culprit, limit));
        }
        line("culprit", &text)?;
    }
    if !group.inner_places.is_empty() {
        let places = group.inner_places.iter();
        let places = places.map(|(name, total_ns)| format!("{name} ({})", time(*total_ns)));
        line("innermost", &list(places, limit(NAMED)))?;
    }
    match &group.snapshot {
        Some(snapshot) if snapshot.is_here => line("snapshot", &snapshot.command()),
        Some(snapshot) => {
            let host = snapshot.host.as_deref().unwrap_or("its host");
            // Only these characters go into a line that is pasted into a shell.
            let is_plain = |letter: char| letter.is_alphanumeric() || " .-_".contains(letter);
            let host = host.replace(|letter| !is_plain(letter), "?");
            let command = snapshot.command();
            line(
                "snapshot",
                &format!("{command}  # on {host}, if still there"),
            )
        }
        None => Ok(()),
    }
}

fn list(items: impl ExactSizeIterator<Item = String>, most: usize) -> String {
    let more = items.len().saturating_sub(most);
    let text = Vec::from_iter(items.take(most)).join(", ");
    match more {
        0 => text,
        _ => format!("{text} and {more} more"),
    }
}

/// The innermost few of the kernel's functions, the call that led there, and the program's own.
fn outline(party: &Party<'_>, limit: impl Fn(usize) -> usize) -> String {
    let is_own = party.own_code();
    let in_kernel = party.stack.iter().take_while(|frame| frame.kernel).count();
    let (kernel, user) = party.stack.split_at(in_kernel);
    let first_own = user.iter().position(|frame| is_own(&frame.call()));
    let shows_all = limit(0) > 0;
    let kernel = kernel.iter().map(|frame| frame.name());
    let kernel = kernel.filter(|name| shows_all || !name.contains("schedule"));
    let user = user.iter().enumerate().filter(|&(index, frame)| {
        shows_all || first_own.is_none_or(|first| index + 1 == first) || is_own(&frame.call())
    });
    let mut user = Vec::from_iter(user.map(|(_, frame)| frame.name()));
    user.dedup();
    let ending = match user.len() > limit(FUNCTIONS) {
        true => Some("...".into()),
        false => party.truncated.then(|| "[truncated]".into()),
    };
    user.truncate(limit(FUNCTIONS));
    let kernel = kernel.take(limit(KERNEL_FUNCTIONS));
    Vec::from_iter(kernel.chain(user).chain(ending)).join(" < ")
}
