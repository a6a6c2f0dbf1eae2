//! Which names lead to one file.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use outfile::Identity;

#[test]
fn all_names_of_a_file_agree_also_before_it_exists() {
    let folder = testkit::scratch();
    let at = |name: &str| folder.path().join(name);
    let of = |name: &str| Identity::of(&at(name)).expect(name);
    fs::create_dir(at("sub")).unwrap();
    symlink("a", at("link")).unwrap();
    for name in ["link", "sub/../a", "./a", "a/"] {
        assert_eq!(of(name), of("a"), "{name}");
    }
    assert_ne!(of("sub/a"), of("a"));
    assert_eq!(of("new/a"), of("new/./a"));
    assert_eq!(Identity::of_old(&at("a")), None);

    fs::write(at("a"), "contents").unwrap();
    fs::hard_link(at("a"), at("hard")).unwrap();
    assert_eq!([of("link"), of("hard")], [of("a"), of("a")]);
    assert_eq!(
        Identity::of_open(File::open(at("a")).unwrap()),
        Some(of("a"))
    );
    assert_eq!(Identity::of_old(&at("link")), Some(of("a.old")));
    assert_eq!(Identity::of("/dev/null".as_ref()), None);
}
