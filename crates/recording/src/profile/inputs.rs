//! A profile from whole inputs, whether recordings or folded text.

use calltree::{Profile, folded};
use tracefile::Kind;

use super::{ProfileBuilder, ProfileRequest};
use crate::{Filter, Input, ReadError, ReadObserver, ReadProblem, drop_in_background};

/// Adds up the profiles of all `inputs`, under a title made of their names.
pub fn merge(
    inputs: impl IntoIterator<Item = Result<Input, ReadError>>,
    symbols: &ksym::Options,
    request: &ProfileRequest,
    observer: &mut dyn ReadObserver,
) -> Result<Profile, ReadError> {
    let mut merged = Profile::default();
    let mut titles = Vec::new();
    for input in inputs {
        let input = input?;
        let name = input.name.clone();
        let profile = input.profile(symbols.clone(), request, observer)?;
        if profile.is_comparison() != merged.is_comparison()
            && !profile.is_empty()
            && !merged.is_empty()
        {
            return Err(ReadError::new(&name, ReadProblem::MixedComparison));
        }
        titles.push(profile.title.clone());
        merged.merge(profile);
    }
    merged.title = match &titles[..] {
        [first, _, _, _, ..] => format!("{first} and {} more", titles.len() - 1),
        _ => titles.join(", "),
    };
    Ok(merged)
}

impl Input {
    /// Adds up the stacks of a perf.data, or reads folded text.
    pub fn profile(
        self,
        symbols: ksym::Options,
        request: &ProfileRequest,
        observer: &mut dyn ReadObserver,
    ) -> Result<Profile, ReadError> {
        let title = self.title().to_owned();
        let mut profile = if self.source.kind() == Kind::Other {
            self.folded(&title, request)?
        } else {
            let mut recording = self.perf_data(symbols)?;
            let builder = ProfileBuilder::new(&mut recording, &title, request);
            let mut builder = builder.map_err(|problem| recording.error(problem))?;
            let summary = recording.read(observer, |item, resolver| {
                builder.add(&item, resolver);
                Ok::<_, ReadError>(())
            })?;
            let profile = builder.finish(recording.resolver(), &summary);
            recording.warn_about_names(observer);
            drop_in_background(recording);
            profile
        };
        profile.title = title;
        Ok(profile)
    }

    fn folded(self, host: &str, request: &ProfileRequest) -> Result<Profile, ReadError> {
        let refusal = self.source.refusal();
        if self.source.is_packed() {
            return Err(ReadError::new(&self.name, refusal));
        }
        let problem = match folded::read(self.source.into_reader(), host) {
            Ok(_) if request.filter != Filter::default() || request.off_cpu => {
                ReadProblem::FilteredText
            }
            Ok(profile) => return Ok(profile),
            Err(folded::Error::NotText) => refusal.into(),
            Err(folded::Error::Io(error)) => tracefile::Error::Io(error).into(),
            Err(error) => ReadProblem::Folded(error),
        };
        Err(ReadError::new(&self.name, problem))
    }
}
