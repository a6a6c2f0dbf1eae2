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

/// As [`nearest`], for names of which one letter more can mean another thing: it takes a slip in
/// every fourth letter, or a missing end, but never a missing start.
///
/// ```
/// assert_eq!(spelling::misspelt("durtion", ["duration"]), Some("duration"));
/// assert_eq!(spelling::misspelt("thresh", ["threshold"]), Some("threshold"));
/// assert_eq!(spelling::misspelt("inline", ["no-inline"]), None);
/// assert_eq!(spelling::misspelt("malloc", ["kmalloc"]), None);
/// ```
pub fn misspelt<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let is_close = |candidate: &&str| {
        let lower = candidate.to_lowercase();
        let is_qualified = lower != typed && (lower.ends_with(&typed) || typed.ends_with(&lower));
        let has_slips = strsim::osa_distance(&typed, &lower) <= typed.len().div_ceil(4);
        !is_qualified && (has_slips || lower.starts_with(&typed))
    };
    nearest(&typed, candidates.into_iter().filter(is_close))
}
