//! Any bytes as an `.rpcs` file: no panic, and every column is as long as its table.
//!
//! Checksums would stop nearly every mutation at the door. So the input is also
//! laid over each frame of a sound file, which is then packed and summed anew.

#![no_main]

use narrows_telemetry::file::{Block, Reader};

const SOUND: &[u8] = include_bytes!("../../../telemetry/tests/data/version-1.rpcs");

/// From `docs/format.md`.
const FILE_HEAD: usize = 12;
const FRAME_HEAD: usize = 13;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read(bytes);
    if let Some((&frame, mask)) = bytes.split_first() {
        read(&overlaid(usize::from(frame % 4), mask));
    }
});

fn read(bytes: &[u8]) {
    for block in Reader::new(bytes).into_iter().flatten() {
        if let Block::Rows(table) = block {
            assert!(
                table
                    .columns()
                    .all(|(_, column)| column.len() == table.rows())
            );
        }
    }
}

fn overlaid(chosen: usize, mask: &[u8]) -> Vec<u8> {
    let (head, mut rest) = SOUND.split_at(FILE_HEAD);
    let mut file = head.to_vec();
    for index in 0.. {
        let Some((head, body)) = rest.split_first_chunk::<FRAME_HEAD>() else {
            break;
        };
        let len = u32::from_le_bytes([head[5], head[6], head[7], head[8]]);
        let mut payload = body[..len as usize].to_vec();
        rest = &body[len as usize..];
        if index == chosen {
            let mut value = zstd::decode_all(&*payload).expect("the sound file unpacks");
            value
                .iter_mut()
                .zip(mask)
                .for_each(|(byte, mask)| *byte ^= mask);
            payload = zstd::bulk::compress(&value, 1).expect("memory can be written");
        }
        let kind_and_len = [&head[4..5], &(payload.len() as u32).to_le_bytes()].concat();
        let sum = crc32fast::hash(&[&*kind_and_len, &payload].concat());
        file.extend([&head[..4], &kind_and_len, &sum.to_le_bytes(), &payload].concat());
    }
    file
}
