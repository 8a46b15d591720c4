//! A value for each socket, which the kernel frees with it.

use core::ptr;

use aya_ebpf::{bindings::bpf_map_type::BPF_MAP_TYPE_SK_STORAGE, helpers::bpf_sk_storage_get};

use crate::kernel::Object;

/// aya's `SkStorage`, with a choice of the map's flags. All zero must be a valid `T`.
#[repr(C)]
pub struct Storage<T, const FLAGS: usize> {
    r#type: *const [i32; BPF_MAP_TYPE_SK_STORAGE as usize],
    key: *const i32,
    value: *const T,
    max_entries: *const [i32; 0],
    map_flags: *const [i32; FLAGS],
}

// SAFETY: the pointers only carry types into BTF, and are never read.
unsafe impl<T, const FLAGS: usize> Sync for Storage<T, FLAGS> {}

impl<T, const FLAGS: usize> Storage<T, FLAGS> {
    pub const fn new() -> Self {
        Self {
            r#type: ptr::null(),
            key: ptr::null(),
            value: ptr::null(),
            max_entries: ptr::null(),
            map_flags: ptr::null(),
        }
    }

    #[inline(always)]
    pub fn get<'a>(&self, sock: Object) -> Option<&'a mut T> {
        self.look_up(sock, 0)
    }

    #[inline(always)]
    pub fn get_or_create<'a>(&self, sock: Object) -> Option<&'a mut T> {
        const CREATE: u64 = 1;
        // If two CPUs create it at once, one fails. The second try finds the other's.
        self.look_up(sock, CREATE)
            .or_else(|| self.look_up(sock, CREATE))
    }

    #[inline(always)]
    fn look_up<'a>(&self, sock: Object, flags: u64) -> Option<&'a mut T> {
        let map = ptr::from_ref(self).cast_mut().cast();
        // SAFETY: the storage is zeroed when made, and outlives the program's run.
        unsafe {
            bpf_sk_storage_get(map, sock.as_ptr(), ptr::null_mut(), flags)
                .cast::<T>()
                .as_mut()
        }
    }
}
