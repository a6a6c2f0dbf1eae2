//! Turns attrs and records from a machine of the other byte order into ours, in place.

use perfring::{Attr, AttrFlags, BranchSampleType, ReadFormat, SampleType, kind};

pub(super) fn is_foreign(big_endian: bool) -> bool {
    big_endian != cfg!(target_endian = "big")
}

/// The fields that are not swapped yet. Running out leaves the error to the decoder.
struct Fields<'a>(&'a mut [u8]);

impl Fields<'_> {
    fn skip(&mut self, size: u64) -> Option<&mut [u8]> {
        self.0.split_off_mut(..usize::try_from(size).ok()?)
    }

    /// Swaps one field of each size, and returns the value of the last.
    fn swap(&mut self, sizes: &[u64]) -> Option<u64> {
        let mut value = 0;
        for &size in sizes {
            let field = self.skip(size)?;
            field.reverse();
            value = tracefs::Abi::NATIVE.unsigned(field)?;
        }
        Some(value)
    }

    fn words(&mut self, count: u64) -> Option<()> {
        (0..count).try_for_each(|_| self.swap(&[8]).map(drop))
    }

    /// The other machine's compiler fills a word's bit fields from its other end.
    fn bit_fields(&mut self, widths: impl Iterator<Item = u32>) -> Option<()> {
        let word: &mut [u8; 8] = self.skip(8)?.try_into().ok()?;
        let foreign = u64::from_ne_bytes(*word).swap_bytes();
        let mut ours = 0;
        let mut used = 0;
        for width in widths {
            let low = used;
            let high = 64 - used - width;
            let (from, to) = if is_foreign(true) {
                (high, low)
            } else {
                (low, high)
            };
            ours |= (foreign >> from & ((1 << width) - 1)) << to;
            used += width;
        }
        *word = ours.to_ne_bytes();
        Some(())
    }

    fn present(&mut self, attr: &Attr, order: &[SampleType]) -> Option<()> {
        for &field in order.iter().filter(|it| attr.sample_type.intersects(**it)) {
            match field {
                SampleType::TID | SampleType::CPU => self.swap(&[4, 4])?,
                _ => self.swap(&[8])?,
            };
        }
        Some(())
    }

    fn counts(&mut self, format: ReadFormat) -> Option<()> {
        let count = |fields: ReadFormat| u64::from((format & fields).bits().count_ones());
        let counters = match format.contains(ReadFormat::GROUP) {
            true => self.swap(&[8])?,
            false => 1,
        };
        self.words(count(
            ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING,
        ))?;
        self.words(counters.checked_mul(1 + count(ReadFormat::ID | ReadFormat::LOST))?)
    }

    fn branches(&mut self, form: BranchSampleType) -> Option<()> {
        let count = self.swap(&[8])?;
        self.words(form.contains(BranchSampleType::HW_INDEX).into())?;
        for _ in 0..count {
            self.words(2)?;
            self.bit_fields([1, 1, 1, 1, 16, 4, 2, 4, 3].into_iter())?;
        }
        self.words(count * u64::from(form.contains(BranchSampleType::COUNTERS)))
    }

    fn sample(&mut self, attr: &Attr) -> Option<()> {
        use SampleType as S;
        let has = |field| attr.sample_type.contains(field);
        self.present(attr, &[S::IDENTIFIER, S::IP, S::TID, S::TIME, S::ADDR])?;
        self.present(attr, &[S::ID, S::STREAM_ID, S::CPU, S::PERIOD])?;
        if has(S::READ) {
            self.counts(attr.read_format)?;
        }
        if has(S::CALLCHAIN) {
            let depth = self.swap(&[8])?;
            self.words(depth)?;
        }
        if has(S::RAW) {
            let size = self.swap(&[4])?;
            self.skip(size)?;
        }
        if has(S::BRANCH_STACK) {
            self.branches(attr.branch_sample_type)?;
        }
        if has(S::REGS_USER) && self.swap(&[8])? != 0 {
            self.words(attr.sample_regs_user.count_ones().into())?;
        }
        if has(S::STACK_USER) {
            let size = self.swap(&[8])?;
            self.skip(size)?;
        }
        // All that follows is words, but for an AUX payload that we never read.
        self.words(u64::MAX)
    }
}

pub(super) fn attr(bytes: &mut [u8]) {
    let mut fields = Fields(bytes);
    fields.swap(&[4, 4, 8, 8, 8, 8]);
    let precise_ip_at = 15;
    fields.bit_fields((0..63).map(|field| 1 + u32::from(field == precise_ip_at)));
    fields.swap(&[4, 4, 8, 8, 8, 8, 4, 4, 8, 4, 2, 2, 4, 4, 8, 8]);
}

pub(super) fn header(bytes: &mut [u8]) {
    Fields(bytes).swap(&[4, 2, 2]);
}

/// Swaps the body of one of the kernel's records.
pub(super) fn body(kind: u32, misc: u16, attr: &Attr, body: &mut [u8]) {
    use SampleType as S;
    if kind == kind::SAMPLE {
        Fields(body).sample(attr);
        return;
    }
    let mut fields = Fields(body);
    let has_build_id = misc & 1 << 14 != 0;
    fields.swap(match kind {
        kind::MMAP2 if !has_build_id => &[4, 4, 8, 8, 8, 4, 4, 8, 8, 4, 4],
        kind::MMAP | kind::MMAP2 => &[4, 4, 8, 8, 8],
        kind::COMM | kind::READ | kind::SWITCH_CPU_WIDE => &[4, 4],
        kind::FORK | kind::EXIT => &[4, 4, 4, 4, 8],
        kind::LOST => &[8, 8],
        kind::LOST_SAMPLES | kind::CGROUP => &[8],
        kind::THROTTLE | kind::UNTHROTTLE => &[8, 8, 8],
        kind::KSYMBOL => &[8, 4, 2, 2],
        _ => &[],
    });
    if kind == kind::MMAP2 && has_build_id && fields.skip(24).is_some() {
        fields.swap(&[4, 4]);
    } else if kind == kind::READ {
        fields.counts(attr.read_format);
    }
    if attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) {
        let trailer = [S::TID, S::TIME, S::ID, S::STREAM_ID, S::CPU, S::IDENTIFIER];
        let present = trailer.iter().filter(|it| attr.sample_type.contains(**it));
        let before = fields.0.len().saturating_sub(8 * present.count());
        fields.skip(before as u64);
        fields.present(attr, &trailer);
    }
}
