//! Tests of the readers and the writer, on recordings made here and on the public corpus.

mod dat;
mod dat_support;
mod perf_bad_input;
mod perf_corpus;
mod perf_foreign;
mod perf_round_trip;
mod perf_support;
