//! Passes the binaries that one recording needed on to the next, with all that was read from them.

use crate::image::Image;
use crate::wanted::Wanted;
use crate::{Identity, Symbolizer};

/// Each holds a descriptor or two, and its symbols.
const MAX_FILES: usize = 64;

/// The most recently used binaries of earlier recordings, which spare reading them again.
#[derive(Default)]
pub struct OpenFiles(Vec<Image>);

impl OpenFiles {
    /// The file that `wanted` means, if its build id or its inode proves it.
    pub(crate) fn take(&mut self, wanted: &Wanted) -> Option<Box<Image>> {
        // A debug file that stands in for its binary fits only one kind of mapping.
        let shape = |it: &Wanted| (it.file_offset, it.range.end.wrapping_sub(it.range.start));
        let position = self.0.iter().position(|image| {
            image.wanted.identity == wanted.identity
                && image.wanted.path == wanted.path
                && shape(&image.wanted) == shape(wanted)
                && (matches!(wanted.identity, Identity::BuildId(_)) || wanted.is(&image.elf.source))
        })?;
        let image = self.0.remove(position);
        (!image.elf.source.has_changed()).then(|| Box::new(image))
    }

    /// Makes `image` the most recent.
    pub(crate) fn add(&mut self, image: Image) {
        self.0.insert(0, image);
        self.0.truncate(MAX_FILES);
    }
}

impl Symbolizer {
    /// Gives a symbolizer for a recording the files of an earlier one that had the same
    /// [`Options`](crate::Options). Call it before the first stack.
    pub fn reuse_files(&mut self, files: OpenFiles) {
        self.modules.inherited = files;
    }

    /// Hands over the files that are open, for [`reuse_files`](Self::reuse_files).
    pub fn take_files(&mut self) -> OpenFiles {
        self.modules.take_files()
    }
}
