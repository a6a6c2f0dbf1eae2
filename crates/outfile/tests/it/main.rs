//! What may and may not be written, on real files.

mod identity;
mod log;

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, lchown, symlink};
use std::path::Path;

use outfile::{Access, Pending};
use testkit::{NOBODY, require_root, scratch};

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o777
}

fn text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

#[test]
fn an_old_file_lends_neither_its_mode_nor_its_links() {
    let folder = scratch();
    let path = folder.path().join("out");
    let link = folder.path().join("link");
    fs::write(&path, "old").unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
    fs::hard_link(&path, &link).unwrap();
    write!(outfile::create(&path, Access::Private).unwrap(), "new").unwrap();
    assert_eq!(
        (text(&path), mode(&path), text(link)),
        ("new".into(), 0o600, "old".into())
    );
    outfile::create(&path, Access::Public).unwrap();
    assert_eq!(mode(&path), 0o644);
}

#[test]
fn our_own_symlinks_are_followed_and_kept() {
    let folder = scratch();
    let at = |name: &str| folder.path().join(name);
    outfile::create_folder(&at("a/b")).unwrap();
    assert_eq!(mode(&at("a/b")), 0o700);
    symlink(at("a/b"), at("folder")).unwrap();
    symlink("folder/../real", at("file")).unwrap();
    write!(outfile::create(&at("file"), Access::Private).unwrap(), "x").unwrap();
    assert_eq!(text(at("a/real")), "x");
    assert!(at("file").is_symlink());
}

#[test]
fn another_users_symlink_fifo_or_file_gets_nothing() {
    require_root!();
    let folder = scratch();
    let at = |name: &str| folder.path().join(name);
    fs::write(at("precious"), "kept").unwrap();
    symlink("precious", at("file")).unwrap();
    symlink(".", at("folder")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, at("fifo"), 0o666.into()).unwrap();
    for name in ["file", "folder", "fifo"] {
        lchown(at(name), Some(NOBODY), None).unwrap();
    }
    for path in ["file", "folder/precious", "fifo"].map(at) {
        let error = outfile::create(&path, Access::Private).unwrap_err();
        assert!(error.to_string().contains("another user's"), "{error}");
        assert!(outfile::Log::open(&path, Access::Private, |_| Ok(())).is_err());
        assert!(Pending::create(&path, Access::Private).is_err());
    }
    assert!(outfile::create_folder(&at("folder/new")).is_err());
    assert_eq!(text(at("precious")), "kept");

    chown(at("precious"), Some(NOBODY), None).unwrap();
    let file = outfile::create(&at("precious"), Access::Private).unwrap();
    assert_ne!(file.metadata().unwrap().uid(), NOBODY);
}

#[test]
fn a_pending_file_replaces_the_old_one_only_when_committed() {
    let folder = scratch();
    let path = folder.path().join("data");
    fs::write(&path, "old").unwrap();
    drop(Pending::create(&path, Access::Private).unwrap());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);

    let (mut file, pending) = Pending::create(&path, Access::Private).unwrap();
    write!(file, "new").unwrap();
    assert_eq!(text(&path), "old");
    pending.commit_keeping_old().unwrap();
    assert_eq!(
        [text(&path), text(path.with_extension("old"))],
        ["new", "old"]
    );
}

#[test]
fn a_pending_file_has_no_name_that_a_killed_writer_could_leave() {
    let folder = scratch();
    let path = folder.path().join("data");
    for contents in ["first", "second"] {
        let before = fs::read_dir(&folder).unwrap().count();
        let (mut file, pending) = Pending::create(&path, Access::Private).unwrap();
        assert_eq!(fs::read_dir(&folder).unwrap().count(), before);
        pending.commit().unwrap();
        write!(file, "{contents}").unwrap();
        assert_eq!((text(&path), mode(&path)), (contents.into(), 0o600));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}

#[test]
fn devices_and_open_descriptors_are_written_in_place() {
    let (_, pending) = Pending::create("/dev/null".as_ref(), Access::Private).unwrap();
    pending.commit_keeping_old().unwrap();
    assert_eq!(mode("/dev/null".as_ref()), 0o666);

    let (mut reader, writer) = std::io::pipe().unwrap();
    let path = format!("/dev/fd/{}", writer.as_raw_fd());
    write!(
        outfile::create(path.as_ref(), Access::Private).unwrap(),
        "x"
    )
    .unwrap();
    let mut byte = [0];
    reader.read_exact(&mut byte).unwrap();
    assert_eq!(&byte, b"x");
}

#[test]
fn errors_name_the_path_and_the_cause() {
    let folder = scratch();
    let at = |name: &str| folder.path().join(name);
    let error = |path: &Path| outfile::create(path, Access::Private).unwrap_err();
    symlink("loop", at("loop")).unwrap();
    assert!(
        error(&at("loop"))
            .to_string()
            .contains("loop: Too many levels")
    );
    assert_eq!(error(&at("no/file")).kind(), ErrorKind::NotFound);
    assert_eq!(error(&at("new/")).kind(), ErrorKind::IsADirectory);
    assert_eq!(error(folder.path()).kind(), ErrorKind::IsADirectory);
}
