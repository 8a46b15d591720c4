//! One of the probe's arrays, in this process's memory. The probe may write to it at any time.

use std::{num::NonZeroUsize, os::fd::AsFd, ptr::NonNull};

use anyhow::{Context, Result};
use aya::maps::MapData;
use bytemuck::Pod;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

pub struct Mapped<T> {
    first: NonNull<T>,
    len: usize,
}

impl<T: Pod> Mapped<T> {
    pub fn new(array: &MapData, len: usize) -> Result<Self> {
        let bytes = NonZeroUsize::new(len * size_of::<T>()).context("an empty array")?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses the address, and refuses a length that the array does not have.
        let address = unsafe {
            mmap(
                None,
                bytes,
                access,
                MapFlags::MAP_SHARED,
                array.fd().as_fd(),
                0,
            )
        };
        Ok(Self {
            first: address.context("cannot map the probe's memory")?.cast(),
            len,
        })
    }

    fn place<F>(&self, index: usize, offset: usize) -> NonNull<F> {
        assert!(
            index < self.len
                && offset + size_of::<F>() <= size_of::<T>()
                && offset.is_multiple_of(align_of::<F>())
        );
        // SAFETY: it is within the mapping.
        unsafe { self.first.add(index).byte_add(offset).cast() }
    }

    pub fn field<F: Pod>(&self, index: usize, offset: usize) -> F {
        // SAFETY: the place is mapped and aligned, and any bits are a valid `F`.
        unsafe { self.place(index, offset).read_volatile() }
    }

    /// A whole entry, unless it is being written.
    pub fn steady(&self, index: usize) -> Option<T> {
        let [once, again]: [T; 2] = [0, 0].map(|offset| self.field(index, offset));
        (bytemuck::bytes_of(&once) == bytemuck::bytes_of(&again)).then_some(once)
    }

    /// Writes only on a change, which would take the cache line from the probe.
    pub fn set_byte(&self, index: usize, offset: usize, value: u8) {
        if self.field::<u8>(index, offset) != value {
            // SAFETY: the place is mapped, and no reference to it is ever made.
            unsafe { self.place(index, offset).write_volatile(value) }
        }
    }
}

impl<T> Drop for Mapped<T> {
    fn drop(&mut self) {
        // SAFETY: it was mapped with this length.
        unsafe { munmap(self.first.cast(), self.len * size_of::<T>()) }.ok();
    }
}
