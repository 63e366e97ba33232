//! Arguments as machine words.

use super::Mpi;

/// Any MPI handle. An `int` handle is kept sign-extended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(pub usize);

/// A word that MPI writes a handle to. An `int` handle fills its low half.
#[repr(transparent)]
pub struct HandleOut(pub(super) usize);

const _: () = assert!(cfg!(target_endian = "little") && usize::BITS == 64);

/// Handles side by side, at the width that the ABI gives them.
pub struct HandleArray {
    words: Vec<usize>,
    width: usize,
}

impl HandleArray {
    pub(super) fn new(mpi: &Mpi, count: usize) -> Self {
        let width = mpi.numbers.handle_size as usize;
        let words = vec![0; (count * width).div_ceil(size_of::<usize>())];
        Self { words, width }
    }

    pub fn get(&self, index: usize) -> Handle {
        match self.width {
            4 => Handle((self.words[index / 2] >> (index % 2 * 32)) as i32 as usize),
            _ => Handle(self.words[index]),
        }
    }

    pub fn set(&mut self, index: usize, handle: Handle) {
        match self.width {
            4 => {
                let (word, shift) = (&mut self.words[index / 2], index % 2 * 32);
                *word = *word & !(0xffff_ffff << shift) | (handle.0 as u32 as usize) << shift;
            }
            _ => self.words[index] = handle.0,
        }
    }

    pub fn address(&mut self) -> usize {
        self.words.as_mut_ptr() as usize
    }
}

/// A value that can be an argument of an MPI function.
pub trait Word {
    fn word(self) -> usize;
}

macro_rules! words {
    ($($type:ty),*) => {$(
        impl Word for $type {
            #[inline]
            fn word(self) -> usize {
                self as usize
            }
        }
    )*};
}
words!(usize, isize, i64, i32, bool);

impl Word for Handle {
    #[inline]
    fn word(self) -> usize {
        self.0
    }
}

impl<T> Word for *const T {
    fn word(self) -> usize {
        self as usize
    }
}

impl<T> Word for *mut T {
    fn word(self) -> usize {
        self as usize
    }
}

impl<T> Word for &mut T {
    #[inline]
    fn word(self) -> usize {
        std::ptr::from_mut(self) as usize
    }
}

/// Calls the real `PMPI_` function of that name, and gives an [`abi::Result`](super::Result).
///
/// It must stand in an `unsafe` block: the arguments have to fit the function.
#[macro_export]
macro_rules! real {
    ($name:ident($($argument:expr),* $(,)?)) => {{
        static SYMBOL: $crate::abi::Symbol =
            $crate::abi::Symbol::new(concat!("PMPI_", stringify!($name), "\0"));
        SYMBOL.call(&[$($crate::abi::Word::word($argument)),*])
    }};
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn int_handles_sit_side_by_side_and_keep_their_sign() {
        let mut array = HandleArray {
            words: vec![0; 2],
            width: 4,
        };
        let negative = Handle(0xac00_0001_u32 as i32 as usize);
        array.set(0, negative);
        array.set(1, Handle(7));
        array.set(2, negative);
        assert_eq!(array.words, [0x7_ac00_0001, 0xac00_0001]);
        assert_eq!([array.get(0), array.get(1)], [negative, Handle(7)]);
    }
}
