//! Lays one profile over another, with functions matched by name across builds.

use std::borrow::Cow;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::names::stable_name;
use crate::{Frame, FrameKind, Profile, ProfileEvent, Unit, Weight};

/// Two profiles measure different things.
#[derive(Debug, thiserror::Error)]
#[error("the profiles have no event in common: the base has {base}, and the new one has {new}")]
pub struct NoCommonEvent {
    base: String,
    new: String,
}

impl Profile {
    /// A profile whose weights hold this one's as `value`, and `base`'s as `base`.
    ///
    /// It has the events that both have. One of an unstated unit pairs with the other side's first.
    pub fn compare(&self, base: &Self) -> Result<Self, NoCommonEvent> {
        let mut new = Cow::Borrowed(self);
        let mut base = Cow::Borrowed(base);
        if base.decimals() > self.decimals() {
            new.to_mut().align_decimals(base.to_mut());
        }
        new.lay_over(&base)
    }

    fn lay_over(&self, base: &Self) -> Result<Self, NoCommonEvent> {
        let ours = self.events();
        let theirs = base.events();
        let pairs: Vec<_> = match (&ours[..], &theirs[..]) {
            ([new, ..], [old, ..])
                if [new, old]
                    .iter()
                    .any(|side| matches!(side.1.unit, Unit::Unstated { .. })) =>
            {
                vec![(new.0, old.0)]
            }
            _ => {
                let partner = |event: &ProfileEvent| {
                    let alike = || theirs.iter().find(|old| essence(old.1) == essence(event));
                    theirs
                        .iter()
                        .find(|old| old.1 == event)
                        .or_else(alike)
                        .map(|old| old.0)
                };
                ours.iter()
                    .filter_map(|&(id, event)| Some((id, partner(event)?)))
                    .collect()
            }
        };
        if pairs.is_empty() {
            let names = |profile: &Self| {
                let names: Vec<&str> = profile
                    .events()
                    .iter()
                    .map(|(_, event)| &*event.name)
                    .collect();
                if names.is_empty() {
                    "no samples".into()
                } else {
                    names.join(", ")
                }
            };
            return Err(NoCommonEvent {
                base: names(base),
                new: names(self),
            });
        }

        let mut both = Self {
            title: self.title.clone(),
            base_title: Some(base.title.clone()),
            ..Self::default()
        };
        both.note_losses(self.lost, self.warnings.clone());
        both.note_losses(base.lost, base.warnings.clone());
        let mut first_seen = FxHashMap::default();
        let mut rename = |frame: &Frame| Some(across_builds(frame, &mut first_seen));
        both.absorb(self, &mut rename, |context, weight| {
            pairs
                .iter()
                .any(|pair| pair.0 == context.event)
                .then_some((context, weight))
        });
        // The base's samples go under the new profile's events.
        both.absorb_under(&self.events, base, &mut rename, |mut context, weight| {
            let pair = pairs.iter().find(|pair| pair.1 == context.event)?;
            context.event = pair.0;
            // Both sides are shown with the new one's decimals.
            let decimals = self.event(pair.0).unit.decimals();
            let base_decimals = base.event(pair.1).unit.decimals();
            let scale = 10_u64.pow(decimals.saturating_sub(base_decimals).into());
            let weight = Weight {
                base: weight.value.saturating_mul(scale),
                ..Weight::default()
            };
            Some((context, weight))
        });
        Ok(both)
    }
}

/// A function keeps the module of its first frame, and is not inlined, since builds differ in both.
fn across_builds(
    frame: &Frame,
    first_seen: &mut FxHashMap<Arc<str>, (Arc<str>, FrameKind)>,
) -> Frame {
    let Ok(symbol) = &frame.symbol else {
        return frame.clone();
    };
    let symbol: Arc<str> = stable_name(symbol).into();
    let own = || (frame.module.clone(), frame.kind);
    let (module, kind) = first_seen.entry(symbol.clone()).or_insert_with(own).clone();
    // The kernel and libc both have a `memcpy`.
    let differs = kind != frame.kind && !module.is_empty() && !frame.module.is_empty();
    let (module, kind) = if differs { own() } else { (module, kind) };
    Frame {
        symbol: Ok(symbol),
        module,
        kind,
        inline: false,
        ..frame.clone()
    }
}

/// What is measured, without the modifiers for precision and host that perf adds by itself.
fn essence(event: &ProfileEvent) -> (&str, Unit) {
    let name = match event.name.rsplit_once(':') {
        Some((name, modifiers)) if modifiers.chars().all(|letter| "pPH".contains(letter)) => name,
        _ => &event.name,
    };
    (name, event.unit)
}
