//! Finding compilers, and keeping what they make.

use super::*;

/// Prints what came of opening the device and running a kernel.
fn try_a_kernel() {
    match adapter().device().map(|device| device.description()) {
        Ok(description) => {
            assert_eq!(
                run(&kernel("", "data[0] = args[0].w;"), vec![0; 4]).unwrap()[0],
                3
            );
            println!("ran on {description}");
        }
        Err(error) => println!("{error}"),
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn kernels_are_compiled_once_for_each_architecture() {
    if is_child() {
        return try_a_kernel();
    }
    let cache = tempfile::tempdir().unwrap();
    let compiles = |profile| {
        let folder = cache.path().to_str().unwrap();
        let trace = child(&[
            ("GUANACO_CACHE", folder),
            ("STAND_IN_TRACE", "1"),
            ("STAND_IN_PROFILE", profile),
        ]);
        assert!(
            trace.contains("ran on") && trace.contains(profile),
            "{trace}"
        );
        trace.matches("compile under test").count()
    };
    // The stand-in's NVRTC is too old for sm_120, which therefore gets PTX.
    let [one, other] = if adapter().name() == "CUDA0" {
        ["sm_75", "sm_120"]
    } else {
        ["mp_22", "mp_31"]
    };
    assert_eq!([one, one, other, one, other].map(compiles), [1, 0, 1, 0, 0]);
    for file in std::fs::read_dir(cache.path().join("cuda")).unwrap() {
        std::fs::write(file.unwrap().path(), "damaged").unwrap();
    }
    assert_eq!(compiles(one), 1);
}

#[test]
#[ignore = "needs the stand-in"]
fn a_driver_that_does_not_start_is_reported_unless_it_only_lacks_a_device() {
    if is_child() {
        return println!(
            "found {:?} and {:?}",
            adapters(),
            Vec::from_iter(guanaco_cuda::broken_drivers())
        );
    }
    assert!(child(&[("STAND_IN_INIT_STATUS", "100")]).contains("found [] and []"));
    let report = child(&[("STAND_IN_INIT_STATUS", "803")]);
    assert!(
        report.contains("found [] and")
            && report.contains("does not start")
            && report.contains("error 803")
    );
}

#[test]
#[ignore = "needs the stand-in"]
fn mcc_serves_without_mtrtc_and_no_compiler_gets_advice() {
    if is_child() {
        return try_a_kernel();
    }
    let (home, cache) = (
        std::env::var("STAND_IN_HOME").unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let with = |variable, folder: &str| {
        child(&[
            (variable, &format!("{home}/{folder}")),
            ("GUANACO_CACHE", cache.path().to_str().unwrap()),
        ])
    };
    if adapter().name() == "CUDA0" {
        assert!(
            with("CUDA_HOME", "none")
                .contains("NVRTC was not found: the driver does not include it")
        );
    } else {
        assert!(with("MUSA_HOME", "musa-mcc").contains("mcc (stand-in version 1)"));
        assert!(with("MUSA_HOME", "none").contains("install the MUSA SDK"));
    }
    assert!(child(&[("GUANACO_GRAPHS", "yes")]).contains("GUANACO_GRAPHS=yes: use 0 or 1"));
}

#[test]
#[ignore = "needs the stand-in"]
fn nvrtc_is_found_where_pip_puts_it_and_mcc_takes_what_mtrtc_rejects() {
    if is_child() {
        return try_a_kernel();
    }
    let (home, folder) = (
        std::env::var("STAND_IN_HOME").unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let cache = ("GUANACO_CACHE", folder.path().to_str().unwrap());
    if adapter().name() == "CUDA0" {
        let wheel = folder
            .path()
            .join("lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib");
        std::fs::create_dir_all(&wheel).unwrap();
        std::fs::copy(format!("{home}/stand-in.so"), wheel.join("libnvrtc.so.12")).unwrap();
        assert!(
            child(&[cache, ("CUDA_HOME", cache.1), ("VIRTUAL_ENV", cache.1)]).contains("ran on")
        );
        assert!(child(&[cache, ("STAND_IN_REJECT", "__global__")]).contains("compiles nothing"));
    } else {
        let both = ("MUSA_HOME", &*format!("{home}/musa-both"));
        assert!(child(&[cache, both, ("STAND_IN_REJECT", "__global__")]).contains("ran on"));
    }
}
