use tracefile::Source;

use crate::perf_support::read;

#[test]
#[ignore = "needs PERFWHEN_CORPUS"]
fn corpus_files_give_their_samples_in_order() {
    let manifest = std::fs::read_to_string(testkit::corpus("manifest.tsv")).unwrap();
    let rows = manifest
        .lines()
        .filter(|line| line.starts_with("perf-data/"));
    assert!(rows.clone().count() > 20);
    for row in rows {
        let [file, samples, ..] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let contents = Source::open(testkit::corpus(file)).and_then(read);
        let contents = contents.unwrap_or_else(|error| panic!("{file}: {error}"));
        let ending = contents.ending.unwrap();
        assert!(
            ending.is_complete && ending.unknown_records == 0,
            "{file}: {ending:?}"
        );
        assert!(contents.samples.is_sorted_by_key(|it| it.1), "{file}");
        let expected = match (samples, file.contains("simpleperf")) {
            // No other reader opens these two; a plain walk over their records gave the counts.
            ("-", true) => 21,
            ("-", false) => 547,
            _ => samples.parse().unwrap(),
        };
        assert_eq!(contents.samples.len(), expected, "{file}");
    }
}
