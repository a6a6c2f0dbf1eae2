//! From locations to frames.

use std::num::NonZero;
use std::sync::{Arc, Mutex};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::dwarf::Call;
use crate::embedded::Embedded;
use crate::files::Files;
use crate::image::Calls;
use crate::kernel::IMAGE;
use crate::modules::{FileModule, Module, ModuleId};
use crate::{Frame, Location, Reason, Symbolizer};

/// How many named locations are remembered.
const MAX_LIVE_NAMES: usize = 7_000;
const MAX_RECORDED_NAMES: usize = 900_000;
/// Below this, a thread costs more than it saves.
const MIN_PARALLEL_LOCATIONS: usize = 64;

/// The locations named lately.
#[derive(Default)]
pub(crate) struct Names {
    positions: FxHashMap<Location, usize>,
    frames: Vec<Arc<[Frame]>>,
}

impl Names {
    fn add(&mut self, location: Location, frames: Arc<[Frame]>, live: bool) -> usize {
        if self.frames.len()
            >= if live {
                MAX_LIVE_NAMES
            } else {
                MAX_RECORDED_NAMES
            }
        {
            self.positions.clear();
            self.frames.clear();
        }
        self.positions.insert(location, self.frames.len());
        self.frames.push(frames);
        self.frames.len() - 1
    }
}

impl Symbolizer {
    /// The frames at `location`, never empty: the innermost inlined call first, the function last.
    ///
    /// A live symbolizer drops the modules of long-gone processes, so name a location when it is first seen.
    #[inline]
    pub fn frames(&mut self, location: Location) -> &Arc<[Frame]> {
        let position = self.names.positions.get(&location).copied();
        let position = position.unwrap_or_else(|| self.name_anew(location));
        &self.names.frames[position]
    }

    fn name_anew(&mut self, location: Location) -> usize {
        let frames = self.name(location);
        self.modules.trim(self.files.live);
        self.names.add(location, frames, self.files.live)
    }

    /// The frames of each location, in order. Different files are read on different cores.
    pub fn frames_of_all(&mut self, locations: &[Location]) -> Vec<Arc<[Frame]>> {
        let mut by_file = FxHashMap::<ModuleId, FxHashSet<Location>>::default();
        for location in locations
            .iter()
            .filter(|it| !self.names.positions.contains_key(it))
        {
            if self.file_of(*location).is_some() {
                by_file
                    .entry(location.module)
                    .or_default()
                    .insert(*location);
            }
        }
        let count: usize = by_file.values().map(FxHashSet::len).sum();
        let helpers = match count >= MIN_PARALLEL_LOCATIONS && by_file.len() > 1 {
            true => {
                std::thread::available_parallelism()
                    .map_or(1, NonZero::get)
                    .min(by_file.len())
                    - 1
            }
            false => 0,
        };
        let mut jobs: Vec<_> = (self.modules.iter_mut())
            .filter_map(|(id, module)| match module {
                Module::File(file) => Some((file, by_file.remove(&id)?)),
                Module::Function(_) => None,
            })
            .collect();
        jobs.sort_by_key(|(_, locations)| locations.len());
        let (embedded, files) = (&self.embedded, &self.files);
        let (jobs, named) = (Mutex::new(jobs), Mutex::new(FxHashMap::default()));
        let work = || {
            while let Some((file, locations)) = jobs.lock().ok().and_then(|mut jobs| jobs.pop()) {
                let was_open = file.is_open();
                let mut locations = Vec::from_iter(locations);
                locations.sort_unstable();
                let frames: Vec<_> = locations
                    .into_iter()
                    .map(|it| (it, name_in(file, it, embedded, files)))
                    .collect();
                if !was_open {
                    file.close();
                }
                if let Ok(mut named) = named.lock() {
                    named.extend(frames);
                }
            }
        };
        std::thread::scope(|scope| {
            // A helper that the system refuses leaves its share to the others.
            (0..helpers).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
            work();
        });
        let named = named.into_inner().unwrap_or_default();
        let frames = |location: &Location| {
            named
                .get(location)
                .cloned()
                .unwrap_or_else(|| self.frames(*location).clone())
        };
        let all = locations.iter().map(frames).collect();
        for (location, frames) in named {
            self.names.add(location, frames, self.files.live);
        }
        all
    }

    fn name(&mut self, location: Location) -> Arc<[Frame]> {
        let single = |module: &str, symbol| frames(location, module.into(), symbol);
        match (location.module, self.modules.touch(location.module)) {
            (_, Some(Module::File(file))) => name_in(file, location, &self.embedded, &self.files),
            (_, Some(Module::Function(code))) => frames(
                location,
                code.module.clone(),
                Ok(one_call(code.name.clone(), location.offset)),
            ),
            (ModuleId::HIDDEN_KERNEL, _) => single(
                Frame::HIDDEN_KERNEL,
                Ok(one_call(Frame::HIDDEN_KERNEL.into(), 0)),
            ),
            (ModuleId::KERNEL, _) => {
                let symbol = self.kernel.symbol(location.probe(), &self.files.warnings);
                let calls = match symbol {
                    Some(Some((start, name))) => {
                        Ok(one_call(name, location.offset.wrapping_sub(start)))
                    }
                    Some(None) => Err(Reason::NoSymbol),
                    None => self
                        .embedded
                        .kernel_calls(location)
                        .unwrap_or(Err(Reason::NoKernelSymbols)),
                };
                single(IMAGE, calls)
            }
            (id, _) => match id.reason().unwrap_or(Reason::Expired) {
                Reason::NoJitSymbol => single("[anon]", Err(Reason::NoJitSymbol)),
                reason => single("[unknown]", Err(reason)),
            },
        }
    }
}

/// What the recorder saw comes first, then the file, then a recording's plain table.
fn name_in(
    file: &mut FileModule,
    location: Location,
    embedded: &Embedded,
    files: &Files,
) -> Arc<[Frame]> {
    let (recorded, plain) = (
        embedded.calls(file, location),
        embedded.plain_calls(file, location),
    );
    let has_lines =
        matches!(&recorded, Some(Ok((calls, _))) if calls.iter().any(|call| call.line.is_some()));
    let fallback = recorded.or(plain.map(Ok));
    let calls = match fallback {
        Some(calls) if has_lines || location.kernel => calls,
        None if location.kernel => Err(Reason::NoKernelSymbols),
        // This machine may have debug info that the recording one lacked.
        Some(calls) => file
            .image_quietly(files)
            .and_then(|image| image.calls(location, files))
            .or(calls),
        None => file
            .image(files)
            .and_then(|image| image.calls(location, files)),
    };
    frames(location, file.name.clone(), calls)
}

pub(crate) fn one_call(name: Arc<str>, offset: u64) -> Calls {
    (
        vec![Call {
            name: Some(name),
            ..Call::default()
        }],
        offset,
    )
}

fn frames(location: Location, module: Arc<str>, calls: Result<Calls, Reason>) -> Arc<[Frame]> {
    let reason = calls.as_ref().err().copied().unwrap_or(Reason::NoSymbol);
    let (calls, offset) = calls.unwrap_or_else(|_| (vec![Call::default()], 0));
    let count = calls.len();
    let frame = |(index, call): (usize, Call)| Frame {
        offset: if call.name.is_some() {
            offset
        } else {
            location.offset
        },
        symbol: call.name.ok_or(reason),
        module: module.clone(),
        kernel: location.kernel,
        file: call.file,
        line: call.line,
        inline: index + 1 < count,
    };
    calls.into_iter().enumerate().map(frame).collect()
}
