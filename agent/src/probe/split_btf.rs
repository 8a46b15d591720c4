//! A module's BTF goes on from the kernel's own: its type ids and string offsets start where
//! those end. The two laid end to end are an ordinary BTF file (the kernel's `btf.rst`).

use bytemuck::{Pod, Zeroable};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    magic_and_version: u32,
    len: u32,
    /// Each is an offset past the header, and a length.
    types: [u32; 2],
    strings: [u32; 2],
}

fn sections(file: &[u8]) -> Option<(Header, &[u8], &[u8])> {
    let header: Header = bytemuck::pod_read_unaligned(file.get(..size_of::<Header>())?);
    let body = file.get(header.len as usize..)?;
    let section = |[offset, len]: [u32; 2]| body.get(offset as usize..)?.get(..len as usize);
    Some((header, section(header.types)?, section(header.strings)?))
}

pub fn join(kernel: &[u8], module: &[u8]) -> Option<Vec<u8>> {
    let (own, types, strings) = sections(kernel)?;
    let (_, more_types, more_strings) = sections(module)?;
    let types_len = (types.len() + more_types.len()).try_into().ok()?;
    let header = Header {
        len: size_of::<Header>() as u32,
        types: [0, types_len],
        strings: [
            types_len,
            (strings.len() + more_strings.len()).try_into().ok()?,
        ],
        ..own
    };
    Some(
        [
            bytemuck::bytes_of(&header),
            types,
            more_types,
            strings,
            more_strings,
        ]
        .concat(),
    )
}
