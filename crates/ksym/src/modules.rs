//! The modules that stacks have touched, of which only the most recent are kept open and loaded.

use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::code::Code;
use crate::files::{Files, display};
use crate::footprint::{Footprint, MemoryLimit};
use crate::image::Image;
use crate::module_id::{Binding, ModuleId};
use crate::open::Stamp;
use crate::wanted::Wanted;
use crate::{BuildId, Identity, OpenFiles, Reason, Warning};

/// Each holds a descriptor or two, and its symbols.
const MAX_OPEN: usize = 192;
/// For a live symbolizer. Each takes about 300 bytes.
const MAX_KNOWN: usize = 4096;
/// How many uses of modules may pass before their memory is measured.
const USES_PER_MEASUREMENT: u64 = 32;

pub(crate) enum Module {
    File(Box<FileModule>),
    Function(Arc<Code>),
}

pub(crate) struct FileModule {
    pub name: Arc<str>,
    /// Its identity becomes a build id once the file has shown one.
    pub wanted: Wanted,
    stamp: Option<Stamp>,
    /// `None` while closed.
    image: Option<Result<Box<Image>, Reason>>,
}

impl FileModule {
    /// The open file. A failure to open it earns a warning.
    pub fn image(&mut self, files: &Files) -> Result<&mut Image, Reason> {
        if let Err(reason) = self.image_quietly(files)
            && self.wanted.path.is_absolute()
        {
            files.warnings.add(Warning::Module {
                path: self.wanted.path.clone(),
                reason,
            });
        }
        self.image_quietly(files)
    }

    pub fn image_quietly(&mut self, files: &Files) -> Result<&mut Image, Reason> {
        let image = self.image.take().unwrap_or_else(|| self.open(files));
        self.image
            .insert(image)
            .as_deref_mut()
            .map_err(|reason| *reason)
    }

    pub fn build_id(&self) -> Option<BuildId> {
        match self.wanted.identity {
            Identity::BuildId(id) => Some(id),
            _ => None,
        }
    }

    fn open(&mut self, files: &Files) -> Result<Box<Image>, Reason> {
        let elf = files.open_mapped(&self.wanted)?;
        let stamp = elf.source.stamp();
        match elf.id() {
            Some(id) => self.wanted.identity = Identity::BuildId(id),
            None if self.stamp.is_some() && self.stamp != stamp => return Err(Reason::FileChanged),
            None => {}
        }
        self.stamp = stamp;
        Ok(Box::new(Image::new(elf, self.wanted.clone())))
    }

    pub fn close(&mut self) {
        self.image.take_if(|image| image.is_ok());
    }

    pub fn is_open(&self) -> bool {
        matches!(self.image, Some(Ok(_)))
    }

    /// Whether another process's view of the file might fare better.
    fn has_failed(&self) -> bool {
        self.image
            .as_ref()
            .is_some_and(|it| it.as_ref().map_or(true, |it| it.elf.source.has_changed()))
    }
}

struct Slot {
    module: Module,
    last_used: u64,
    /// When it was last measured.
    footprint: Footprint,
}

impl Slot {
    fn image(&mut self) -> Option<&mut Image> {
        match &mut self.module {
            Module::File(file) => file.image.as_mut()?.as_deref_mut().ok(),
            Module::Function(_) => None,
        }
    }

    fn measure(&mut self, limit: &mut MemoryLimit) {
        let footprint = self.image().map(|it| it.footprint());
        limit.update(&mut self.footprint, footprint.unwrap_or_default());
    }
}

/// A file overwritten in place keeps its inode, but not its stamp.
type Key = (PathBuf, Identity, Option<Stamp>);

#[derive(Default)]
pub(crate) struct Modules {
    slots: FxHashMap<ModuleId, Slot>,
    by_file: FxHashMap<Key, ModuleId>,
    /// The module that each inode last turned out to be, which saves opening it for each process.
    by_inode: FxHashMap<Identity, ModuleId>,
    /// Paths, each with its identity as a mapping gave it and as its module has it.
    pub aliases: FxHashSet<(PathBuf, Identity, Identity)>,
    /// From earlier recordings.
    pub inherited: OpenFiles,
    issued: u32,
    /// Advances with each use.
    clock: u64,
    /// Uses that may have opened a file since the open ones were last counted.
    maybe_opened: usize,
    idle_before: u64,
    /// Advances whenever files may have been closed.
    pub closings: u64,
    limit: Option<MemoryLimit>,
    /// The clock at the last measurement, and the modules that have been used since.
    measured_at: u64,
    unmeasured: Vec<ModuleId>,
}

impl Modules {
    pub fn new(max_bytes: Option<usize>) -> Self {
        Self {
            limit: max_bytes.map(MemoryLimit::new),
            ..Self::default()
        }
    }

    pub fn get(&self, id: ModuleId) -> Option<&Module> {
        Some(&self.slots.get(&id)?.module)
    }

    /// Counts as a use, after which the module may be open.
    #[inline]
    pub fn touch(&mut self, id: ModuleId) -> Option<&mut Module> {
        let slot = self.slots.get_mut(&id)?;
        if slot.last_used <= self.measured_at {
            self.unmeasured.push(id);
        }
        self.clock += 1;
        slot.last_used = self.clock;
        self.maybe_opened +=
            usize::from(matches!(&slot.module, Module::File(file) if file.image.is_none()));
        Some(&mut slot.module)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (ModuleId, &mut Module)> {
        self.slots
            .iter_mut()
            .map(|(id, slot)| (*id, &mut slot.module))
    }

    pub fn files(&self) -> impl Iterator<Item = &FileModule> {
        self.slots.values().filter_map(|slot| match &slot.module {
            Module::File(file) => Some(&**file),
            Module::Function(_) => None,
        })
    }

    pub fn bind_function(&mut self, code: &Arc<Code>) -> ModuleId {
        match self.touch(code.binding.get()) {
            Some(_) => code.binding.get(),
            None => code.binding.set(self.add(Module::Function(code.clone()))),
        }
    }

    /// The module behind a mapping. A live one is opened now, while its process may still be there.
    #[inline]
    pub fn bind_file(
        &mut self,
        binding: &Binding,
        files: &Files,
        describe: impl FnOnce() -> Wanted,
    ) -> ModuleId {
        match self.touch(binding.get()) {
            Some(Module::File(file)) if files.live && file.image.is_none() => {}
            Some(_) => return binding.get(),
            None => {}
        }
        let wanted = describe();
        if let Some((id, opened)) = self.holder_of(&wanted) {
            self.note_alias(wanted.path, wanted.identity, opened);
            return binding.set(id);
        }
        let mapped = wanted.identity;
        let id = self.find_or_add(wanted, files);
        if files.live {
            if self.by_inode.len() >= MAX_KNOWN {
                self.by_inode.clear();
            }
            self.by_inode.insert(mapped, id);
        }
        binding.set(id)
    }

    /// The module that has the very file open, and its identity.
    fn holder_of(&mut self, wanted: &Wanted) -> Option<(ModuleId, Identity)> {
        let id = *self.by_inode.get(&wanted.identity)?;
        let Module::File(file) = self.touch(id)? else {
            return None;
        };
        let image = file.image.as_ref()?.as_ref().ok()?;
        (file.wanted.path == wanted.path && wanted.is(&image.elf.source))
            .then_some((id, file.wanted.identity))
    }

    fn note_alias(&mut self, path: PathBuf, mapped: Identity, opened: Identity) {
        // Only an export empties this.
        if self.aliases.len() >= MAX_KNOWN {
            self.aliases.clear();
        }
        self.aliases.insert((path, mapped, opened));
    }

    fn find_or_add(&mut self, wanted: Wanted, files: &Files) -> ModuleId {
        let mapped = wanted.identity;
        let mut key = (wanted.path.clone(), mapped, None);
        if let Some((id, known)) = self.find(&key)
            && (!files.live
                || (known.build_id().is_some() && known.is_open() && !known.has_failed()))
        {
            return id;
        }
        let mut fresh = FileModule {
            name: display(&wanted.path),
            wanted,
            stamp: None,
            image: None,
        };
        if files.live {
            let _ = fresh.image_quietly(files);
            self.maybe_opened += 1;
            key.1 = fresh.wanted.identity;
            key.2 = fresh.stamp.filter(|_| fresh.build_id().is_none());
            self.note_alias(key.0.clone(), mapped, key.1);
        } else if let Some(image) = self.inherited.take(&fresh.wanted) {
            fresh.image = Some(Ok(image));
            self.maybe_opened += 1;
        }
        match self.find(&key) {
            // What a failed module's locations were called must not change, so it is not revived.
            Some((_, known)) if known.has_failed() && fresh.is_open() => {}
            Some((id, known)) => {
                if known.image.is_none() && fresh.is_open() {
                    *known = fresh;
                }
                return id;
            }
            None => {}
        }
        let id = self.add(Module::File(Box::new(fresh)));
        self.by_file.insert(key, id);
        id
    }

    fn find(&mut self, key: &Key) -> Option<(ModuleId, &mut FileModule)> {
        let id = *self.by_file.get(key)?;
        match self.touch(id)? {
            Module::File(file) => Some((id, file)),
            Module::Function(_) => None,
        }
    }

    fn add(&mut self, module: Module) -> ModuleId {
        let Some(id) = self.issued.checked_add(ModuleId::FIRST_FREE).map(ModuleId) else {
            return ModuleId::unknown(Reason::Expired);
        };
        self.issued += 1;
        self.clock += 1;
        self.slots.insert(
            id,
            Slot {
                module,
                last_used: self.clock,
                footprint: Footprint::default(),
            },
        );
        if self.limit.is_some() {
            self.unmeasured.push(id);
        }
        id
    }

    /// Keeps descriptors and memory within their bounds. Call between stacks.
    #[inline]
    pub fn trim(&mut self, live: bool) {
        if self.maybe_opened > MAX_OPEN / 8 {
            self.maybe_opened = 0;
            let is_open =
                |slot: &&Slot| matches!(&slot.module, Module::File(file) if file.is_open());
            let uses = self
                .slots
                .values()
                .filter(is_open)
                .map(|slot| slot.last_used);
            self.close_before(cutoff(uses.collect(), MAX_OPEN));
        }
        if live && self.slots.len() > MAX_KNOWN {
            let oldest = cutoff(
                self.slots.values().map(|slot| slot.last_used).collect(),
                MAX_KNOWN / 2,
            );
            self.close_before(oldest);
            self.slots.retain(|_, slot| slot.last_used >= oldest);
            self.by_file.retain(|_, id| self.slots.contains_key(id));
        }
        if self.limit.is_some() && self.clock - self.measured_at >= USES_PER_MEASUREMENT {
            self.limit_memory();
        }
    }

    /// Measures the modules that were used lately, and frees what the least recently used ones
    /// hold beyond the limit.
    pub fn limit_memory(&mut self) {
        let Some(limit) = &mut self.limit else {
            return;
        };
        self.measured_at = self.clock;
        for id in self.unmeasured.drain(..) {
            if let Some(slot) = self.slots.get_mut(&id) {
                slot.measure(limit);
            }
        }
        let mut excess = limit.excess();
        if excess.total() == 0 {
            return;
        }
        let mut loaded = Vec::from_iter(
            self.slots
                .values_mut()
                .filter(|it| it.footprint.total() > 0),
        );
        loaded.sort_unstable_by_key(|slot| slot.last_used);
        for slot in loaded {
            let held = slot.footprint;
            if excess.tables > 0 && held.tables > 0 {
                slot.image().into_iter().for_each(Image::unload);
                limit.note_unloaded(held.tables);
                excess.tables = excess.tables.saturating_sub(held.tables);
            } else if excess.caches > 0 {
                slot.image().into_iter().for_each(Image::clear_caches);
            } else if excess.tables == 0 {
                break;
            }
            excess.caches = excess.caches.saturating_sub(held.caches);
            slot.measure(limit);
        }
    }

    pub fn take_files(&mut self) -> OpenFiles {
        let mut files = std::mem::take(&mut self.inherited);
        for slot in self.slots.values_mut() {
            if let Module::File(file) = &mut slot.module
                && let Some(Ok(image)) = file.image.take_if(|image| image.is_ok())
            {
                files.add(*image);
            }
            self.limit.iter_mut().for_each(|limit| slot.measure(limit));
        }
        files
    }

    /// Closes the files unused since the last call, which would block an unmount or hold disk space.
    pub fn close_idle(&mut self) {
        self.close_before(self.idle_before);
        self.idle_before = self.clock + 1;
    }

    fn close_before(&mut self, last_used: u64) {
        self.closings += 1;
        for slot in self
            .slots
            .values_mut()
            .filter(|slot| slot.last_used < last_used)
        {
            if let Module::File(file) = &mut slot.module {
                file.close();
            }
            self.limit.iter_mut().for_each(|limit| slot.measure(limit));
        }
    }
}

/// The oldest use among the `keep` latest.
fn cutoff(mut uses: Vec<u64>, keep: usize) -> u64 {
    uses.len()
        .checked_sub(keep)
        .map_or(0, |dropped| *uses.select_nth_unstable(dropped).1)
}
