//! Finds the name that a typing mistake stands for.
//!
//! ```
//! let names = ["sched_switch", "sched_wakeup"];
//! assert_eq!(spelling::nearest("Sched_swich", names), Some("sched_switch"));
//! assert_eq!(spelling::nearest("wake", names), Some("sched_wakeup"));
//! assert_eq!(spelling::nearest("cycles", names), None);
//! ```
#![forbid(unsafe_code)]

/// The candidate that `typed` most likely misspells, if any is close.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let scored = candidates.into_iter().filter_map(|candidate| {
        let lower = candidate.to_lowercase();
        let distance = strsim::osa_distance(&typed, &lower);
        let misspelt = distance <= typed.len().div_ceil(3);
        let shortened = typed.len() >= 3 && lower.contains(&typed);
        (misspelt || shortened).then_some((distance, candidate))
    });
    let best = scored.min_by_key(|&(distance, _)| distance);
    best.map(|(_, candidate)| candidate)
}
