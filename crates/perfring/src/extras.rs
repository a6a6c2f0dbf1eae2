//! The fields of a sample that follow its raw payload. Most readers never need them.

use std::ops::Range;

use crate::bytes::Cursor;
use crate::{BranchSampleType, RecordError, Sample, SampleType, Words};

/// The later fields of a sample. One that the event lacks is `None`.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Extras<'a> {
    pub branches: Option<BranchStack<'a>>,
    /// Also `None` for a task without a user side, such as a kernel thread.
    pub user_registers: Option<Registers<'a>>,
    pub user_stack: Option<UserStack<'a>>,
    /// The weight, or the three packed parts of `PERF_SAMPLE_WEIGHT_STRUCT`.
    pub weight: Option<u64>,
    pub data_source: Option<u64>,
    pub transaction: Option<u64>,
    pub interrupt_registers: Option<Registers<'a>>,
    pub physical_address: Option<u64>,
    pub cgroup_id: Option<u64>,
    pub data_page_size: Option<u64>,
    pub code_page_size: Option<u64>,
    pub aux: Option<&'a [u8]>,
    /// Where the user registers and stack lie among these fields' bytes.
    pub(crate) user_registers_at: Range<usize>,
    pub(crate) user_stack_at: Range<usize>,
}

/// Saved registers, by the architecture's `PERF_REG_*` numbers.
#[derive(Clone, Copy, Debug)]
pub struct Registers<'a> {
    /// Whether they belong to a 32-bit task.
    pub is_32_bit: bool,
    mask: u64,
    values: Words<'a>,
}

impl Registers<'_> {
    /// The value of register `number`, if the attr asked for it.
    pub fn get(&self, number: u32) -> Option<u64> {
        let bit = 1_u64
            .checked_shl(number)
            .filter(|bit| self.mask & bit != 0)?;
        self.values
            .get((self.mask & (bit - 1)).count_ones() as usize)
    }
}

/// A copy of the top of the user stack.
#[derive(Clone, Copy, Debug)]
pub struct UserStack<'a> {
    /// The bytes from the stack pointer up.
    pub bytes: &'a [u8],
    /// Whether the copy used all its room, so that the stack may go on beyond it.
    pub is_full: bool,
}

/// The last branches taken, newest first.
#[derive(Clone, Copy, Debug)]
pub struct BranchStack<'a> {
    /// The hardware's position in its own ring, under [`BranchSampleType::HW_INDEX`].
    pub hardware_index: Option<u64>,
    /// One word for each branch, under [`BranchSampleType::COUNTERS`].
    pub counters: Words<'a>,
    entries: Words<'a>,
}

/// One branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Branch {
    pub from: u64,
    pub to: u64,
    pub mispredicted: bool,
    pub predicted: bool,
    pub in_transaction: bool,
    pub aborted: bool,
    pub cycles: u16,
    /// `PERF_BR_*`.
    pub kind: u8,
}

impl<'a> BranchStack<'a> {
    /// Each branch in turn.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Branch> + use<'a> {
        self.entries.as_bytes().chunks_exact(24).map(|entry| {
            let [from, to, flags] =
                [0, 1, 2].map(|index| Words::new(entry).get(index).unwrap_or(0));
            Branch {
                from,
                to,
                mispredicted: flags & 1 != 0,
                predicted: flags & 2 != 0,
                in_transaction: flags & 4 != 0,
                aborted: flags & 8 != 0,
                cycles: (flags >> 4) as u16,
                kind: (flags >> 20 & 0xf) as u8,
            }
        })
    }
}

impl<'a> Sample<'a> {
    /// Decodes the fields that follow the raw payload.
    pub fn extras(&self) -> Result<Extras<'a>, RecordError> {
        self.split_extras().ok_or_else(|| self.record.too_short())
    }

    /// The order is that of the kernel's `perf_output_sample`.
    fn split_extras(&self) -> Option<Extras<'a>> {
        let attr = &self.layout.attr;
        let has = |field| self.layout.has(field);
        let position = |cursor: &Cursor<'_>| self.extras.len() - cursor.0.len();
        let cursor = &mut Cursor(self.extras);
        let mut extras = Extras::default();
        if has(SampleType::BRANCH_STACK) {
            extras.branches = Some(branches(cursor, attr.branch_sample_type)?);
        }
        let registers_start = position(cursor);
        if has(SampleType::REGS_USER) {
            extras.user_registers = registers(cursor, attr.sample_regs_user)?;
        }
        extras.user_registers_at = registers_start..position(cursor);
        if has(SampleType::STACK_USER) {
            extras.user_stack = user_stack(cursor)?;
        }
        extras.user_stack_at = extras.user_registers_at.end..position(cursor);
        extras.weight = cursor.u64_if(has(SampleType::WEIGHT | SampleType::WEIGHT_STRUCT))?;
        extras.data_source = cursor.u64_if(has(SampleType::DATA_SRC))?;
        extras.transaction = cursor.u64_if(has(SampleType::TRANSACTION))?;
        if has(SampleType::REGS_INTR) {
            extras.interrupt_registers = registers(cursor, attr.sample_regs_intr)?;
        }
        extras.physical_address = cursor.u64_if(has(SampleType::PHYS_ADDR))?;
        extras.cgroup_id = cursor.u64_if(has(SampleType::CGROUP))?;
        extras.data_page_size = cursor.u64_if(has(SampleType::DATA_PAGE_SIZE))?;
        extras.code_page_size = cursor.u64_if(has(SampleType::CODE_PAGE_SIZE))?;
        if let Some(len) = cursor.u64_if(has(SampleType::AUX))? {
            extras.aux = Some(cursor.bytes(len)?);
        }
        Some(extras)
    }
}

fn branches<'a>(cursor: &mut Cursor<'a>, form: BranchSampleType) -> Option<BranchStack<'a>> {
    let len = cursor.u64()?;
    // Without a branch stack the kernel writes the zero length alone, whatever the attr says.
    let has_index = form.contains(BranchSampleType::HW_INDEX) && (len > 0 || !cursor.0.is_empty());
    let hardware_index = cursor.u64_if(has_index)?;
    let entries = cursor.words(len.checked_mul(3)?)?;
    let counters = cursor.words(if form.contains(BranchSampleType::COUNTERS) {
        len
    } else {
        0
    })?;
    Some(BranchStack {
        hardware_index,
        counters,
        entries,
    })
}

fn registers<'a>(cursor: &mut Cursor<'a>, mask: u64) -> Option<Option<Registers<'a>>> {
    let abi = cursor.u64()?;
    if abi == 0 {
        return Some(None);
    }
    let values = cursor.words(mask.count_ones().into())?;
    Some(Some(Registers {
        is_32_bit: abi == 1,
        mask,
        values,
    }))
}

fn user_stack<'a>(cursor: &mut Cursor<'a>) -> Option<Option<UserStack<'a>>> {
    let room = cursor.u64()?;
    if room == 0 {
        return Some(None);
    }
    let copy = cursor.bytes(room)?;
    let used = cursor.u64()?;
    Some(Some(UserStack {
        bytes: Cursor(copy).bytes(used)?,
        is_full: used == room,
    }))
}
