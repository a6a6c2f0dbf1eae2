//! How much an event's samples weigh, and how much of that is in doubt.

use std::cmp::Reverse;

use crate::frame::file_name;
use crate::weight::counted;
use crate::{EventId, Frame, Map, Profile, ProfileEvent, Unit, Weight};

/// What can be in doubt about a stack, as bits.
const IS_CUT: u8 = 1;
const HAS_UNNAMED: u8 = 2;

/// The totals of one event.
#[derive(Clone, Debug)]
pub struct EventTotals<'a> {
    profile: &'a Profile,
    /// The event.
    pub event: &'a ProfileEvent,
    /// All its samples.
    pub whole: Weight,
    /// Those whose innermost frame has no name.
    pub unnamed: Weight,
    /// Those with a frame anywhere that has no name.
    pub partly_unnamed: Weight,
    /// Those whose outer frames are missing.
    pub truncated: Weight,
    /// The module with most of the unnamed frames, and why they have no names.
    pub worst_module: Option<(&'a str, &'static str)>,
}

impl Profile {
    /// The totals of `event`.
    pub fn summary(&self, event: EventId) -> EventTotals<'_> {
        let truncated = self.frames.get_index_of(&Frame::truncated());
        let is_unnamed = Vec::from_iter(self.frames.iter().map(|frame| frame.symbol.is_err()));
        let is_unnamed = |&frame: &u32| is_unnamed[frame as usize];
        let doubts = self.stacks.inherit(0, |above: u8, frame| {
            let is_cut = truncated == Some(frame as usize);
            above | (IS_CUT * u8::from(is_cut)) | (HAS_UNNAMED * u8::from(is_unnamed(&frame)))
        });
        let mut summary = EventTotals {
            profile: self,
            event: self.event(event),
            whole: Weight::default(),
            unnamed: Weight::default(),
            partly_unnamed: Weight::default(),
            truncated: Weight::default(),
            worst_module: None,
        };
        let mut by_frame = Map::<u32, Weight>::default();
        for (context, weight) in self.weights_of(event) {
            let doubts = doubts[context.stack as usize];
            summary.whole += weight;
            if doubts & IS_CUT != 0 {
                summary.truncated += weight;
            }
            let mut frames = self.stacks.upwards(context.stack).enumerate();
            if doubts & HAS_UNNAMED != 0
                && let Some((depth, frame)) = frames.find(|(_, frame)| is_unnamed(frame))
            {
                if depth == 0 {
                    summary.unnamed += weight;
                }
                summary.partly_unnamed += weight;
                *by_frame.entry(frame).or_default() += weight;
            }
        }
        let mut by_module = Map::<_, Weight>::default();
        for (frame, weight) in by_frame {
            let frame = &self.frames[frame as usize];
            let reason = frame.symbol.as_ref().err().copied().unwrap_or_default();
            *by_module.entry((&*frame.module, reason)).or_default() += weight;
        }
        summary.worst_module = by_module
            .into_iter()
            .min_by_key(|(_, weight)| Reverse(weight.value))
            .map(|(cause, _)| cause);
        summary
    }
}

impl EventTotals<'_> {
    /// Such as `cpu-clock: 2.500 s in 10000 samples`.
    pub fn headline(&self) -> String {
        let ProfileEvent { name, unit } = self.event;
        let mut line = format!("{name}: {}", unit.describe(self.whole.value));
        if !matches!(unit, Unit::Samples | Unit::Unstated { .. }) {
            line += &format!(" in {}", counted(self.whole.samples, "samples"));
        }
        if let Some(title) = &self.profile.base_title {
            line += &format!(", against {} in {title}", unit.describe(self.whole.base));
        }
        line
    }

    /// A line for each way in which the profile falls short, lost records apart.
    pub fn doubts(&self) -> Vec<String> {
        let share = |part: Weight| {
            let new = format!("{:.2}%", part.percent(self.whole));
            match self.profile.is_comparison() {
                true => format!("{new} (base {:.2}%)", part.base_percent(self.whole)),
                false => new,
            }
        };
        let mut doubts = self.profile.warnings.clone();
        if let Some((module, reason)) = self.worst_module {
            let module = if module.is_empty() {
                String::new()
            } else {
                format!("{}: ", file_name(module))
            };
            let own = share(self.unnamed);
            let any = share(self.partly_unnamed);
            doubts.push(format!(
                "unnamed: {own} self, {any} total (mostly {module}{reason})"
            ));
        }
        if self.truncated != Weight::default() {
            doubts.push(format!("truncated: {}", share(self.truncated)));
        }
        doubts
    }

    /// What was lost and the doubts, or a line that says that there are none.
    pub fn notes(&self) -> Vec<String> {
        let mut doubts = self.doubts();
        if self.profile.lost > 0 {
            doubts.insert(0, format!("{} lost", counted(self.profile.lost, "records")));
        }
        match self.event.unit {
            _ if !doubts.is_empty() => doubts,
            Unit::Unstated { .. } => {
                vec!["folded text does not say what it counts or what was lost".into()]
            }
            _ => vec!["nothing lost, and every frame named".into()],
        }
    }
}
