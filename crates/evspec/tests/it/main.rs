//! The event grammar, sysfs PMUs and CPU lists, through the public API.

mod cpus;
mod grammar;
mod pmus;

use evspec::{Catalog, EventSpec};

#[track_caller]
fn one(catalog: &Catalog, name: &str) -> EventSpec {
    let mut events = catalog
        .events(&[name])
        .unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(events.len(), 1, "{name}");
    events.remove(0)
}

#[track_caller]
fn assert_usage_error(catalog: &Catalog, list: &str, message: &str) {
    let error = catalog.parse(list).expect_err(list);
    assert!(error.is_usage(), "{list}: {error}");
    assert!(error.to_string().contains(message), "{list}: {error}");
}
