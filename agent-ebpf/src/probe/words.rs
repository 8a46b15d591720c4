//! The compiler's `memset` and `memcpy` go byte by byte here. These go by words.

use core::ptr;

#[inline(always)]
pub fn clear<T: Default, const N: usize>(words: &mut [T; N]) {
    for word in words {
        // SAFETY: a reference is valid to write.
        unsafe { ptr::write_volatile(word, T::default()) };
    }
}

#[inline(always)]
pub fn copy<T: Copy, const N: usize>(from: &[T; N], into: &mut [T; N]) {
    for (from, into) in from.iter().zip(into) {
        // SAFETY: a reference is valid to read.
        *into = unsafe { ptr::read_volatile(from) };
    }
}
