//! Structs of 64-bit words that a program and user space share.

use std::fmt::Debug;
use std::sync::atomic::AtomicU64;

use crate::Place;

/// A word, an array of records, or a struct from [`record!`](crate::record!).
///
/// The same struct holds `u64`s as a copy in user space, `&AtomicU64`s as a view of shared memory,
/// and [`Place`]s inside a program.
pub trait Record: Copy + Debug {
    /// What stands for each word.
    type Word: Word;
    /// The same fields, with another kind of word.
    type With<W: Word>: Record<Word = W>;
    /// Its size.
    const WORDS: usize;

    /// Makes one from its words, in order.
    fn build(next: &mut impl FnMut() -> Self::Word) -> Self;

    /// Shows its words, in order.
    fn visit(&self, each: &mut impl FnMut(Self::Word));

    /// Its words, in order.
    fn words(&self) -> Vec<Self::Word> {
        let mut words = Vec::with_capacity(Self::WORDS);
        self.visit(&mut |word| words.push(word));
        words
    }

    /// Reads one from the start of `bytes`, unless there are too few.
    fn from_bytes(bytes: &[u8]) -> Option<Self>
    where
        Self: Record<Word = u64>,
    {
        let mut words = bytes.as_chunks().0.get(..Self::WORDS)?.iter();
        let mut next = || words.next().map_or(0, |word| u64::from_ne_bytes(*word));
        Some(Self::build(&mut next))
    }

    /// One whose words are all zero.
    fn zeroed() -> Self
    where
        Self: Record<Word = u64>,
    {
        Self::build(&mut || 0)
    }
}

/// What can stand for one word of a [`Record`].
pub trait Word: Record<Word = Self> {}

macro_rules! words {
    ($($word:ty),*) => {$(
        impl Word for $word {}

        impl Record for $word {
            type Word = Self;
            type With<W: Word> = W;
            const WORDS: usize = 1;

            fn build(next: &mut impl FnMut() -> Self) -> Self {
                next()
            }

            fn visit(&self, each: &mut impl FnMut(Self)) {
                each(*self);
            }
        }
    )*};
}

words!(u64, &AtomicU64, Place);

impl<R: Record, const N: usize> Record for [R; N] {
    type Word = R::Word;
    type With<W: Word> = [R::With<W>; N];
    const WORDS: usize = N * R::WORDS;

    fn build(next: &mut impl FnMut() -> R::Word) -> Self {
        std::array::from_fn(|_| R::build(next))
    }

    fn visit(&self, each: &mut impl FnMut(R::Word)) {
        self.iter().for_each(|element| element.visit(each));
    }
}

/// Declares structs that are [`Record`]s. A field is a `u64`, another record, or an array of either.
#[macro_export]
macro_rules! record {
    ($($(#[$about:meta])* $visibility:vis struct $name:ident {
        $($(#[$about_field:meta])* $field:ident: $type:ty),* $(,)?
    })*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, Debug)]
        $visibility struct $name<W: $crate::Word = u64> {
            $($(#[$about_field])* pub $field: <$type as $crate::Record>::With<W>,)*
        }

        impl<W: $crate::Word> $crate::Record for $name<W> {
            type Word = W;
            type With<V: $crate::Word> = $name<V>;
            const WORDS: usize = 0 $(+ <$type as $crate::Record>::WORDS)*;

            fn build(next: &mut impl FnMut() -> W) -> Self {
                Self { $($field: $crate::Record::build(next),)* }
            }

            fn visit(&self, each: &mut impl FnMut(W)) {
                $($crate::Record::visit(&self.$field, each);)*
            }
        }
    )*};
}
