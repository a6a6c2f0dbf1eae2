//! From locations to frames.

use std::num::NonZero;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use crate::dwarf::{Call, Calls, one_call};
use crate::embedded::Embedded;
use crate::files::Files;
use crate::kernel::IMAGE;
use crate::module_id::ModuleId;
use crate::modules::{FileModule, Module};
use crate::{Frame, Location, Reason, Symbolizer};

/// How many named locations are remembered.
const MAX_LIVE_NAMES: usize = 7_000;
const MAX_RECORDED_NAMES: usize = 900_000;
/// Below this, a thread costs more than it saves.
const MIN_PARALLEL_LOCATIONS: usize = 64;

type Named = (Location, Option<Arc<[Frame]>>);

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

    /// As [`frames`](Self::frames), for a caller that will not ask again.
    pub(crate) fn frames_once(&mut self, location: Location) -> Arc<[Frame]> {
        if let Some(&position) = self.names.positions.get(&location) {
            return self.names.frames[position].clone();
        }
        let frames = self.name(location);
        self.modules.trim(self.files.live);
        frames
    }

    fn name_anew(&mut self, location: Location) -> usize {
        let frames = self.frames_once(location);
        self.names.add(location, frames, self.files.live)
    }

    /// The frames of each location, in order. Different files are read on different cores.
    pub fn frames_of_all(&mut self, locations: &[Location]) -> Vec<Arc<[Frame]>> {
        // In order of address, each look-up finds the last one's tables in the cache.
        let mut sorted = Vec::from_iter(locations.iter().copied().zip(0..));
        sorted.sort_unstable();
        let distinct = sorted.chunk_by(|a, b| a.0 == b.0);
        let known =
            |location| Some(self.names.frames[*self.names.positions.get(&location)?].clone());
        let mut named: Vec<Named> = distinct
            .clone()
            .map(|run| (run[0].0, known(run[0].0)))
            .collect();
        self.name_in_files(&mut named);
        for run in named.chunk_by(|a, b| a.0.module == b.0.module) {
            self.modules.touch(run[0].0.module);
        }
        self.modules.limit_memory();
        let mut all = vec![None; locations.len()];
        for (run, (location, frames)) in distinct.zip(named) {
            let frames = frames.unwrap_or_else(|| self.name(location));
            for &(_, position) in run {
                all[position] = Some(frames.clone());
            }
        }
        all.into_iter().flatten().collect()
    }

    /// Names those of the `sorted` locations that lie in files.
    fn name_in_files(&mut self, sorted: &mut [Named]) {
        let is_much = sorted.len() >= MIN_PARALLEL_LOCATIONS;
        let runs = sorted.chunk_by_mut(|a, b| a.0.module == b.0.module);
        let mut runs: FxHashMap<_, _> = runs.map(|run| (run[0].0.module, run)).collect();
        let mut jobs: Vec<_> = (self.modules.iter_mut())
            .filter_map(|(id, module)| match module {
                Module::File(file) => Some((file, runs.remove(&id)?)),
                Module::Function(_) => None,
            })
            .collect();
        jobs.sort_by_key(|(_, run)| run.len());
        let threads = match is_much && jobs.len() > 1 {
            true => std::thread::available_parallelism().map_or(1, NonZero::get),
            false => 1,
        };
        let threads = threads.min(jobs.len());
        let jobs = Mutex::new(jobs);
        let embedded = &self.embedded;
        let files = &self.files;
        let work = || {
            while let Some((file, run)) = jobs.lock().ok().and_then(|mut jobs| jobs.pop()) {
                let was_open = file.is_open();
                for (location, frames) in run {
                    frames.get_or_insert_with(|| name_in(file, *location, embedded, files));
                }
                if !was_open {
                    file.close();
                }
            }
        };
        std::thread::scope(|scope| {
            // A helper that the system refuses leaves its share to the others.
            (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
            work();
        });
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
            (ModuleId::INTERPRETED, _) => match self.interpreted.name(location) {
                Some(frame) => Arc::new([frame]),
                None => single("[unknown]", Err(Reason::Expired)),
            },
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
    let recorded = embedded.calls(file, location);
    let plain = embedded.plain_calls(file, location);
    let is_enough = recorded.iter().flatten().any(|(calls, _)| {
        let has_name = calls.last().is_some_and(|call| call.name.is_some());
        calls.iter().any(|call| call.line.is_some()) || has_name && !files.lines
    });
    let fallback = recorded.or(plain.map(Ok));
    let calls = match fallback {
        Some(calls) if is_enough || location.kernel => calls,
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
        runtime: None,
    };
    calls.into_iter().enumerate().map(frame).collect()
}
