//! `incidents`: what a night's logs and snapshots add up to.

use std::io::{self, IsTerminal};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use argh::{ArgsInfo, FromArgs};
use incidents::Digest;
use outfile::Identity;
use printer::report::Format;
use recording::clock::{ClockTime, now_unix_ns};

use crate::advice::Advise;
use crate::args::{Command, command, values};
use crate::exit::{Failure, Outcome, Result};
use crate::flags::Results;
use crate::output::{Access, is_standard};
use crate::ui;

pub const COMMAND: Command = command!(run(Args, Results));

const HALF_A_DAY_NS: u64 = 12 * 3600 * 1_000_000_000;

/// Group the incidents and stalls in logs and folders of snapshots, the costliest first.
///
/// A log is the JSON of hrtimer, irq-off or why, and may be gzipped. With -o NAME.html the result
/// is a page.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    subcommand,
    name = "incidents",
    example = "perfwhen incidents /var/log/perfwhen /var/lib/perfwhen/snapshots",
    example = "perfwhen incidents --since 22:00 -o night.html hosts/",
    example = "journalctl -u perfwhen -o cat | perfwhen incidents --since 2h -"
)]
struct Args {
    /// a log, a snapshot, a folder of them, or - for standard input
    #[argh(positional, arg_name = "PATH", from_str_fn(values::path))]
    paths: Vec<PathBuf>,
    /// only from this time on, such as 22:00, '2026-03-01 09:14' or 2h
    #[argh(option, arg_name = "TIME")]
    since: Option<ClockTime>,
    /// only up to this time
    #[argh(option, arg_name = "TIME")]
    until: Option<ClockTime>,
}

fn run(mut args: Args, results: Results) -> Result<Outcome> {
    let is_page = is_page(&results)?;
    let span_unix_ns = args.span_unix_ns()?;
    if args.paths.is_empty() && is_piped() {
        args.paths.push("-".into());
    }
    let reads_terminal = args.paths.iter().any(|it| is_standard(it)) && io::stdin().is_terminal();
    if args.paths.is_empty() || reads_terminal {
        return Err(Failure::usage(
            "name a watch's JSON log or a folder of snapshots, or pipe a log in",
        ));
    }
    let mut output = results.replace(Access::Private)?;
    let mut notes = Vec::new();
    let digest = incidents::read(&args.paths, span_unix_ns, &mut |warning| {
        ui::advise(&warning);
        notes.push(warning.advised());
    })?;
    refuse_overwriting(&digest, &results)?;
    if is_page {
        incidents::html::write(&digest, &notes, &mut |it| ui::advise(&it), &mut output)?;
    } else if results.json {
        printer::watch::incidents::json(&mut output, &digest)?;
    } else {
        printer::watch::incidents::text(&mut output, &digest, ui::is_verbose())?;
    }
    output.finish()?;
    Ok(Outcome::Done)
}

/// A terminal, and the `/dev/null` of a cron job, are devices.
fn is_piped() -> bool {
    let kind = |status: rustix::fs::Stat| rustix::fs::FileType::from_raw_mode(status.st_mode);
    rustix::fs::fstat(io::stdin()).is_ok_and(|status| !kind(status).is_char_device())
}

fn is_page(results: &Results) -> Result<bool> {
    match results.output.as_deref().and_then(Format::of_path) {
        Some(Format::Html) if results.json => Err(Failure::usage(
            "--json gives text, which does not suit the extension of -o",
        )),
        Some(Format::Html) => Ok(true),
        Some(format) if !format.is_listing() => Err(Failure::usage(
            "incidents writes text, JSON or, with -o NAME.html, a page",
        )),
        _ => Ok(false),
    }
}

/// The command line names only a folder, so it does not show that the output is one of its logs.
fn refuse_overwriting(digest: &Digest, results: &Results) -> Result<()> {
    let output = results.output.as_deref().filter(|path| !is_standard(path));
    let output = output.and_then(Identity::of);
    let is_output = |path: &Path| output.is_some() && Identity::of(path) == output;
    match digest.sources.iter().any(|path| is_output(path)) {
        true => Err(Failure::usage("-o names a file that is being read")),
        false => Ok(()),
    }
}

impl Args {
    /// A time of day is the last one so far, except for an end that would then lie before the start.
    fn span_unix_ns(&self) -> Result<RangeInclusive<u64>> {
        let now_ns = now_unix_ns();
        let since_ns = self.since.as_ref().map_or(0, |it| it.latest_until(now_ns));
        let until_ns = self.until.as_ref().map_or(u64::MAX, |until| {
            let after_start = || until.closest_to(since_ns.saturating_add(HALF_A_DAY_NS));
            let latest_ns = Some(until.latest_until(now_ns)).filter(|ns| *ns >= since_ns);
            latest_ns.unwrap_or_else(after_start)
        });
        match since_ns <= until_ns {
            true => Ok(since_ns..=until_ns),
            false => Err(Failure::usage("--until lies before --since")),
        }
    }
}
