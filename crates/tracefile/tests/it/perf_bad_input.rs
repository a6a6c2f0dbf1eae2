use tracefile::Error;
use tracefile::perf::Compression;

use crate::perf_support::*;

fn small_file() -> (Recording, Vec<u8>) {
    let recording = Recording::each_form(3, 4, 10).next().unwrap();
    let bytes = recording.bytes();
    (recording, bytes)
}

fn word(bytes: &[u8], offset: usize) -> usize {
    usize::from_ne_bytes(bytes[offset..][..8].try_into().unwrap())
}

/// The offset of the first sample, which has 48 bytes.
fn first_sample(bytes: &[u8]) -> usize {
    bytes
        .windows(8)
        .position(|it| it == [9, 0, 0, 0, 2, 0, 48, 0])
        .unwrap()
}

fn damage(bytes: &[u8]) -> u64 {
    match read_file(bytes).and_then(|contents| contents.ending) {
        Err(Error::Damaged { offset, .. }) => offset,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_cut_anywhere_gives_the_whole_records_before_it() {
    for recording in Recording::each_form(3, 4, 10) {
        let bytes = recording.bytes();
        let mut most = 0;
        let first_cut = if recording.is_pipe {
            16
        } else {
            word(&bytes, 40)
        };
        for size in (first_cut + 1..bytes.len()).step_by(6) {
            let contents = read_file(&bytes[..size]).unwrap();
            assert!(!contents.ending.unwrap().is_complete, "{size}");
            assert!(contents.samples.len() >= most);
            most = contents.samples.len();
            if most > 0 {
                assert_eq!(contents.header.events[1].name, "second");
            }
        }
        assert_eq!(most, 24);
    }
}

#[test]
fn a_length_that_points_outside_names_its_offset() {
    let (_, bytes) = small_file();
    let trailer = word(&bytes, 40) + word(&bytes, 48);
    let ids = word(&bytes, 24) + 128;
    for section in [24, 40, ids, trailer, trailer + 32] {
        for field in [section, section + 8] {
            let mut bytes = bytes.clone();
            bytes[field + 6] = 1;
            assert_eq!(damage(&bytes), section as u64);
        }
    }
}

#[test]
fn an_impossible_record_size_ends_the_records_with_its_offset() {
    let (_, bytes) = small_file();
    let third = first_sample(&bytes) + 2 * 48;
    for size in [0_u16, 7, 60_000] {
        let mut bytes = bytes.clone();
        bytes[third + 6..][..2].copy_from_slice(&size.to_ne_bytes());
        assert_eq!(damage(&bytes), third as u64);
        assert_eq!(read_file(&bytes).unwrap().samples.len(), 2);
    }
}

#[test]
fn unknown_types_and_events_are_skipped_and_counted() {
    let (recording, mut bytes) = small_file();
    let first = first_sample(&bytes);
    bytes[first] = 50;
    bytes[first + 48] = 200;
    bytes[first + 96 + 8] = 99;
    let contents = read_file(&bytes).unwrap();
    assert_eq!(contents.samples.len(), recording.samples().len() - 3);
    assert_eq!(contents.ending.unwrap().unknown_records, 3);
}

#[test]
fn other_files_are_refused() {
    for (bytes, hint) in [
        (&b""[..], "empty"),
        (b"\x1f\x8b", "gzip"),
        (b"#!/bin/sh", "offset 0"),
    ] {
        let error = read_file(bytes).err().unwrap().to_string();
        assert!(error.contains(hint), "{error}");
    }
}

#[test]
fn no_changed_byte_panics_or_invents_samples() {
    for recording in Recording::each_form(2, 3, 10) {
        let bytes = recording.bytes();
        for position in (0..bytes.len()).step_by(3) {
            let mut bytes = bytes.clone();
            bytes[position] ^= [0xff, 0x40, 0x01, 0x08][position % 4];
            let samples = read_file(&bytes).map_or(0, |contents| contents.samples.len());
            assert!(samples <= 12 || recording.compression != Compression::None);
        }
    }
}
