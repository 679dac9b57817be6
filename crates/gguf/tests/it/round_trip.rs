//! Good files, the writer and typed metadata.

use std::fs;

use guanaco_gguf::{Array, Contents, Metadata, TensorInfo, Value, Writer};
use guanaco_quant::{Tensor, WeightType};

use crate::{from_bytes, sample, to_bytes};

#[test]
fn the_bytes_are_those_of_the_specification() {
    let metadata = Metadata::from_iter([("k", 7u16)]);
    let contents = Contents {
        metadata,
        tensors: vec![Tensor::from_f32("t", vec![1], &[1.0]).unwrap()],
    };
    let one = &1u64.to_le_bytes()[..];
    let key = [one, b"k", b"\x02\0\0\0", b"\x07\0"].concat();
    let tensor = [one, b"t", b"\x01\0\0\0", one, &[0; 4], &[0; 8]].concat();
    let mut expected = [b"GGUF\x03\0\0\0", one, one, &key, &tensor].concat();
    expected.resize(96, 0);
    expected.extend(1f32.to_le_bytes());
    expected.resize(128, 0);
    assert_eq!(to_bytes(&contents), expected);

    expected[4] = 2;
    assert_eq!(
        from_bytes(&expected[..100]).unwrap().tensors[0].to_f32(),
        [1.0]
    );
}

#[test]
fn every_kind_of_value_survives_at_any_alignment() {
    let values: [Value; 17] = [
        1u8.into(),
        (-2i8).into(),
        3u16.into(),
        (-4i16).into(),
        5u32.into(),
        (-6i32).into(),
        u64::MAX.into(),
        i64::MIN.into(),
        0.5f32.into(),
        0.1f64.into(),
        true.into(),
        vec!["", "é"].into(),
        Vec::<f64>::new().into(),
        vec![true, false].into(),
        Value::RawString(vec![0xff]),
        Array::RawString(vec![b"a".into(), vec![0xff]]).into(),
        Array::Array(vec![Array::I8(vec![1]), Array::String(vec![])]).into(),
    ];
    for alignment in [1u32, 32, 4096] {
        let mut contents = sample();
        contents.metadata.set("general.alignment", alignment);
        contents.metadata.extend(
            values
                .iter()
                .enumerate()
                .map(|(i, value)| (i.to_string(), value.clone())),
        );
        let bytes = to_bytes(&contents);
        let read = from_bytes(&bytes).unwrap();
        assert!(read.metadata.iter().eq(contents.metadata.iter()));
        read.tensors[1].release(0..usize::MAX);
        assert_eq!(
            read.tensor("two").unwrap().to_f32(),
            contents.tensors[1].to_f32()
        );
        assert_eq!(to_bytes(&read), bytes);
    }
}

#[test]
fn a_file_may_have_no_tensors() {
    let contents = Contents {
        tensors: vec![],
        ..sample()
    };
    assert_eq!(
        from_bytes(&to_bytes(&contents)).unwrap().metadata,
        contents.metadata
    );
}

#[test]
fn getters_convert_between_widths_and_name_what_is_wrong() {
    let mut metadata = sample().metadata;
    metadata.set("negative", -1i64);
    assert_eq!(metadata.required::<i8>("negative"), Ok(-1));
    assert_eq!(metadata.required::<f32>("negative"), Ok(-1.0));
    assert_eq!(metadata.required::<Vec<usize>>("key.b"), Ok(vec![1, 2, 3]));
    assert_eq!(metadata.optional::<bool>("absent"), Ok(None));
    let message = |key| metadata.required::<u32>(key).unwrap_err().to_string();
    assert_eq!(
        message("negative"),
        "the metadata key negative should be u32, but is the i64 -1"
    );
    assert_eq!(
        message("key.b"),
        "the metadata key key.b should be u32, but is [u32]"
    );
    assert_eq!(message("absent"), "the metadata key absent is missing");
}

#[test]
fn what_could_not_be_read_is_not_written() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    let info = |name: &str, rank| TensorInfo {
        name: name.into(),
        ty: WeightType::F32,
        dims: vec![1; rank],
    };
    let (none, long) = (Metadata::new(), "x".repeat(1025));
    let many = (0..=1 << 14)
        .map(|number| info(&number.to_string(), 1))
        .collect();
    for (metadata, tensors, expected) in [
        (&none, vec![info(&long, 1)], "over 1024 bytes in a name"),
        (
            &Metadata::from_iter([(&*long, 1u8)]),
            vec![],
            "over 1024 bytes in a name",
        ),
        (&none, many, "over 16384 tensors"),
        (
            &none,
            vec![info("a", 1), info("a", 1)],
            "tensor a appears twice",
        ),
        (&none, vec![info("a", 5)], "tensor a has 5 dimensions"),
    ] {
        let message = Writer::create(&path, metadata, &tensors)
            .err()
            .unwrap()
            .to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn an_unfinished_write_leaves_only_the_earlier_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    fs::write(&path, "earlier").unwrap();
    let contents = sample();
    let infos: Vec<_> = contents.tensors.iter().map(TensorInfo::from).collect();
    let files = || {
        fs::read_dir(&folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };

    let mut writer = Writer::create(&path, &contents.metadata, &infos).unwrap();
    assert!(writer.write(&[0; 13]).is_err());
    writer.write(&[0; 12]).unwrap();
    assert!(
        writer
            .finish()
            .unwrap_err()
            .to_string()
            .contains("tensor two lacks 544 bytes")
    );
    assert_eq!(files().collect::<Vec<_>>(), [path.as_path()]);
    assert_eq!(fs::read(&path).unwrap(), b"earlier");

    assert!(
        contents
            .write(folder.path())
            .unwrap_err()
            .to_string()
            .contains("directory")
    );
    assert!(
        contents
            .write(folder.path().join("no/model.gguf"))
            .unwrap_err()
            .to_string()
            .contains("does not exist")
    );
}
