//! Any segments as a connection's payload: no panic, and every row's causes sum to its latency.

#![no_main]

use narrows_telemetry::inspect::Level;

use self::wire::{Piece, Wire};

#[path = "../../../telemetry/tests/wire/mod.rs"]
mod wire;

/// Saves the fuzzer from having to find them.
const OPENINGS: [&[u8]; 4] = [
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    b"GET / HTTP/1.1\r\n\r\nHEAD / HTTP/1.1\r\n\r\n",
    b"\x16\x03\x01\x00\x80",
    b"",
];

// Each segment is a byte of flags, a length, a shift of its number, and that many bytes.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [mode, rest @ ..] = input else { return };
    let level = [Level::Frames, Level::Names][usize::from(mode & 1)];
    let mut wire = Wire::new(level, mode & 2 != 0, mode & 4 != 0);
    wire.send(true, OPENINGS[usize::from(mode >> 6)]);
    let mut rest = rest;
    while let [flags, len, shift, more @ ..] = rest {
        let bytes;
        (bytes, rest) = more.split_at(more.len().min((*len).into()));
        let is_from_client = flags & 1 != 0;
        let shift = i32::from(*shift as i8) * i32::from(flags & 2 != 0);
        wire.wait_us(1 << (flags >> 3).min(24));
        wire.deliver(Piece {
            is_from_client,
            offset: wire.sent(is_from_client).wrapping_add_signed(shift),
            bytes,
            skipped: u32::from(flags & 4) << 6,
        });
    }
    for row in wire.close() {
        assert_eq!(row.causes.total_us(), row.latency_us());
    }
});
