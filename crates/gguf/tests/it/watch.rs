//! Files that change while they are mapped.

use std::fs;

use guanaco_gguf::{MappedFile, Watch};

#[test]
fn a_file_that_is_cut_short_reads_as_zeros_and_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["kept", "cut"].map(|name| folder.path().join(name));
    paths
        .iter()
        .for_each(|path| fs::write(path, vec![7; 1 << 20]).unwrap());
    let [(kept, kept_watch), (cut, cut_watch)] = paths
        .each_ref()
        .map(|path| Watch::over(|| MappedFile::open(path).unwrap()));
    assert_eq!(cut_watch.changed(), None);

    fs::write(&paths[1], "").unwrap();
    assert_eq!(std::hint::black_box(cut.bytes())[1 << 19], 0);
    assert_eq!(cut_watch.changed().as_ref(), Some(&paths[1]));

    fs::rename(&paths[1], &paths[0]).unwrap();
    assert_eq!((kept.bytes()[1 << 19], kept_watch.changed()), (7, None));
}
