//! The elements that hold a page's data.

use std::io::{self, BufWriter, Write};

/// Where [`Page::write_with`](crate::Page::write_with) puts the data.
pub struct Blocks<'a>(pub(crate) &'a mut dyn Write);

/// Takes the JSON or Base64 of one block.
pub struct BlockWriter<'a>(&'a mut dyn Write);

impl Blocks<'_> {
    /// Writes the element `id`, around what `text` writes.
    pub fn write(
        &mut self,
        id: &str,
        text: impl FnOnce(&mut BufWriter<BlockWriter<'_>>) -> io::Result<()>,
    ) -> io::Result<()> {
        write!(self.0, r#"<script type="text/plain" id="{id}">"#)?;
        let mut buffer = BufWriter::new(BlockWriter(self.0));
        text(&mut buffer)?;
        let BlockWriter(out) = buffer.into_inner().map_err(|error| error.into_error())?;
        writeln!(out, "</script>")
    }
}

impl Write for BlockWriter<'_> {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        // JSON can hold a `<` only in a string, where its escape means the same.
        let mut start = 0;
        for end in memchr::memchr_iter(b'<', text) {
            self.0.write_all(&text[start..end])?;
            self.0.write_all(br"\u003c")?;
            start = end + 1;
        }
        self.0.write_all(&text[start..])?;
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
