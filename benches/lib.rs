//! The benchmarks are the other files in this folder, and `benches/run` runs them.
