//! Steps through a unit's entries, and reads only the ranges of code.
//!
//! Most entries have a size that follows from their abbreviation, so passing one is one addition.

use std::ops::Range;

use gimli::{Abbreviation, AttributeValue, EntriesRaw, Error, Reader as _, UnitOffset, UnitRef};

use crate::elf::Reader;

/// Compilers number abbreviations from 1. The shapes of higher numbers are not remembered.
const MAX_CODE: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Function,
    InlinedCall,
    /// A unit, a namespace or a module, whose children are mostly functions.
    Scope,
    Other,
}

/// What an abbreviation says about its entries.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    code: u64,
    /// Of all attributes together, if that is fixed.
    size: Option<u16>,
    pub kind: Kind,
    pub has_children: bool,
    pub has_code: bool,
    pub has_sibling: bool,
}

/// One unit's shapes, by the abbreviation's number.
#[derive(Default)]
pub(super) struct Shapes(Vec<Option<Shape>>);

pub(super) struct Entries<'u, 'a> {
    unit: UnitRef<'u, Reader<'a>>,
    shapes: &'u mut Shapes,
    /// The rest of the unit.
    input: Reader<'a>,
}

impl<'u, 'a> Entries<'u, 'a> {
    pub fn at(
        unit: UnitRef<'u, Reader<'a>>,
        shapes: &'u mut Shapes,
        offset: UnitOffset,
    ) -> gimli::Result<Self> {
        Ok(Self {
            input: unit.header.range_from(offset..)?,
            unit,
            shapes,
        })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.input.is_empty()
    }

    #[inline]
    pub fn offset(&self) -> UnitOffset {
        UnitOffset(self.unit.header.length_including_self() - self.input.len())
    }

    /// Begins the next entry, whose attributes must then be passed. `None` ends a list of children.
    #[inline(always)]
    pub fn begin(&mut self) -> gimli::Result<Option<Shape>> {
        match self.input.read_uleb128()? {
            0 => Ok(None),
            code => match self.shapes.0.get(code as usize) {
                Some(&Some(shape)) => Ok(Some(shape)),
                _ => self.learn_shape(code).map(Some),
            },
        }
    }

    #[inline(always)]
    pub fn skip_attributes(&mut self, shape: Shape) -> gimli::Result<()> {
        match shape.size {
            Some(size) => self.input.skip(size.into()),
            None => self.skip_varying(shape),
        }
    }

    /// Passes the attributes, and the children too if the entry says where those end.
    /// Returns whether it did the latter.
    pub fn skip_to_sibling(&mut self, shape: Shape) -> gimli::Result<bool> {
        let attributes = self.abbreviation(shape.code)?.attributes();
        let position = attributes
            .iter()
            .position(|it| it.name() == gimli::DW_AT_sibling);
        if let Some(position) = position {
            let mut raw = self.raw();
            raw.skip_attributes(&attributes[..position])?;
            if let AttributeValue::UnitRef(sibling) =
                raw.read_attribute(attributes[position])?.value()
                && sibling >= raw.next_offset()
                && self.advance_to(sibling).is_ok()
            {
                return Ok(true);
            }
        }
        self.skip_attributes(shape).map(|()| false)
    }

    /// Calls `each` with the ranges of code of the entry that has begun. Its attributes stay unread.
    pub fn ranges(&self, shape: Shape, mut each: impl FnMut(Range<u64>)) -> gimli::Result<()> {
        let mut raw = self.raw();
        let mut start = None;
        let mut end = None;
        let mut len = None;
        let mut list = None;
        let attributes = self.abbreviation(shape.code)?.attributes();
        for run in attributes.split_inclusive(|it| tells_code(it.name())) {
            let Some((last, others)) = run.split_last().filter(|it| tells_code(it.0.name())) else {
                break;
            };
            raw.skip_attributes(others)?;
            match (last.name(), raw.read_attribute(*last)?.value()) {
                (gimli::DW_AT_low_pc, value) => start = self.unit.attr_address(value)?,
                (gimli::DW_AT_high_pc, AttributeValue::Udata(value)) => len = Some(value),
                (gimli::DW_AT_high_pc, value) => end = self.unit.attr_address(value)?,
                (_, value) => list = self.unit.attr_ranges(value)?,
            }
        }
        if let Some(mut list) = list {
            while let Some(range) = list.next()? {
                each(range.begin..range.end);
            }
        } else if let Some(start) = start
            && let Some(end) = end.or_else(|| start.checked_add(len?))
        {
            each(start..end);
        }
        Ok(())
    }

    #[inline(never)]
    fn skip_varying(&mut self, shape: Shape) -> gimli::Result<()> {
        let mut raw = self.raw();
        raw.skip_attributes(self.abbreviation(shape.code)?.attributes())?;
        self.advance_to(raw.next_offset())
    }

    #[inline]
    fn advance_to(&mut self, offset: UnitOffset) -> gimli::Result<()> {
        self.input.skip(offset.0 - self.offset().0)
    }

    #[inline]
    fn raw(&self) -> EntriesRaw<'u, Reader<'a>> {
        let unit = self.unit.unit;
        EntriesRaw::new(
            self.input,
            unit.encoding(),
            &unit.abbreviations,
            self.offset(),
        )
    }

    #[inline]
    fn abbreviation(&self, code: u64) -> gimli::Result<&'u Abbreviation> {
        let abbreviation = self.unit.unit.abbreviations.get(code);
        abbreviation.ok_or(Error::InvalidAbbreviationCode(code))
    }

    #[cold]
    fn learn_shape(&mut self, code: u64) -> gimli::Result<Shape> {
        let abbreviation = self.abbreviation(code)?;
        let attributes = abbreviation.attributes();
        let sizes = attributes.iter().map(|it| it.size(&self.unit.header));
        let shape = Shape {
            code,
            size: sizes
                .sum::<Option<usize>>()
                .and_then(|it| it.try_into().ok()),
            kind: match abbreviation.tag() {
                gimli::DW_TAG_subprogram => Kind::Function,
                gimli::DW_TAG_inlined_subroutine => Kind::InlinedCall,
                gimli::DW_TAG_compile_unit | gimli::DW_TAG_namespace | gimli::DW_TAG_module => {
                    Kind::Scope
                }
                _ => Kind::Other,
            },
            has_children: abbreviation.has_children(),
            has_code: attributes.iter().any(|it| tells_code(it.name())),
            has_sibling: abbreviation.has_children()
                && (attributes.iter()).any(|it| it.name() == gimli::DW_AT_sibling),
        };
        if let Ok(index @ ..MAX_CODE) = usize::try_from(code) {
            let shapes = &mut self.shapes.0;
            shapes.resize(shapes.len().max(index + 1), None);
            shapes[index] = Some(shape);
        }
        Ok(shape)
    }
}

fn tells_code(attribute: gimli::DwAt) -> bool {
    matches!(
        attribute,
        gimli::DW_AT_low_pc | gimli::DW_AT_high_pc | gimli::DW_AT_ranges
    )
}
