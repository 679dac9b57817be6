use serde_json::Value;

use super::{assert_fails, command};
use crate::support::{fixture, guanaco, succeed};

#[test]
fn every_combination_gets_a_record() {
    let mut bench = command(
        "bench",
        "-p 4-8*2 -n 2 -pg 3,2 -d 0,70 -ub 7,64 -r 2 -fa 1 -ngl 99 -o json",
    );
    let json = succeed(
        bench
            .arg("-m")
            .arg(fixture("gemma3"))
            .arg("-m")
            .arg(fixture("qwen35")),
    );
    let records: Vec<Value> = serde_json::from_str(&json).unwrap();
    assert_eq!(records.len(), 3 * 2 * 2 * 4);
    let numbers = |record: &Value| {
        ["n_prompt", "n_gen", "n_depth", "n_ubatch"].map(|key| record[key].as_u64().unwrap())
    };
    let first: Vec<_> = records[..5].iter().map(numbers).collect();
    assert_eq!(
        first,
        [
            [4, 0, 0, 7],
            [8, 0, 0, 7],
            [0, 2, 0, 7],
            [3, 2, 0, 7],
            [4, 0, 70, 7]
        ]
    );

    let record = &records[3];
    let speeds = record["samples_ns"]
        .as_array()
        .unwrap()
        .iter()
        .map(|ns| 5e9 / ns.as_f64().unwrap());
    assert!((speeds.sum::<f64>() / 2.0 / record["avg_ts"].as_f64().unwrap() - 1.0).abs() < 1e-9);
}

#[test]
fn tables_have_a_column_for_each_setting_given() {
    let table = succeed(&mut command("bench", "-p 4 -n 2 -d 3 -r 1 -ctk f32"));
    let rows: Vec<Vec<_>> = table
        .lines()
        .map(|line| line.split('|').map(str::trim).collect())
        .collect();
    assert_eq!(
        rows[0][1..9],
        [
            "model", "size", "params", "backend", "threads", "type_k", "test", "t/s"
        ]
    );
    assert_eq!(
        (&rows[2][5..8], rows[3][7]),
        (&["1", "f32", "pp4 @ d3"][..], "tg2 @ d3")
    );

    let csv = succeed(&mut command("bench", "-p 4 -n 0 -r 1 -o csv"));
    let (names, values) = csv.trim_end().split_once('\n').unwrap();
    assert_eq!(names.split(',').count(), values.split("\",\"").count());
    assert!(names.ends_with("avg_ts,stddev_ts"));
    assert_eq!(
        succeed(&mut command("bench", "-p 4 -n 1 -r 1 -o jsonl"))
            .lines()
            .count(),
        2
    );
}

#[test]
fn the_speed_of_several_sequences_is_their_total() {
    let json = succeed(&mut command("bench", "-p 0 -n 2 -d 70 -npl 3 -r 1 -o json"));
    let record = &serde_json::from_str::<Value>(&json).unwrap()[0];
    assert_eq!(record["n_parallel"], 3);
    let tokens = record["avg_ts"].as_f64().unwrap() * record["avg_ns"].as_f64().unwrap() / 1e9;
    assert!((tokens - 6.0).abs() < 1e-3, "{tokens}");
}

#[test]
fn the_instruction_set_is_named_and_a_profile_covers_the_whole_test() {
    let mut bench = command("bench", "-p 4 -n 0 -r 1 --profile");
    let output = bench.env("GUANACO_CPU_ISA", "portable").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("(portable)"));
    let profile = String::from_utf8_lossy(&output.stderr);
    let shares = profile
        .lines()
        .filter_map(|line| line.split_once('%')?.0[1..].trim().parse::<f64>().ok());
    assert!(
        (shares.sum::<f64>() - 100.0).abs() < 2.0 && profile.contains("| Attention |"),
        "{profile}"
    );
    assert_fails(
        bench.env("GUANACO_CPU_ISA", "MMX"),
        1,
        "GUANACO_CPU_ISA=MMX",
    );
}

#[test]
fn nonsense_is_a_usage_error() {
    for (flags, message) in [
        ("-p 0 -n 0", "nothing to measure"),
        ("-ub 0", "at least one"),
        ("-r 0", "above 0"),
    ] {
        assert_fails(&mut command("bench", flags), 2, message);
    }
}

#[test]
fn flags_for_several_gpus_are_accepted_with_a_note() {
    let flags = "-p 4 -n 0 -r 1 -o jsonl -ts 1/1 -sm layer,row -ot exps=CPU -mg 0 -nkvo 1 -nopo 1 --prio -1";
    let output = command("bench", flags).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(stderr.matches("has no effect").count(), 7, "{stderr}");
    assert_eq!(String::from_utf8_lossy(&output.stdout).lines().count(), 2);
}

#[test]
fn each_placement_gets_a_row() {
    let flags = "bench -p 4 -n 0 -r 1 -t 1 -dev reference/CPU -ngl 0,99 -ts 1/0,1/1 -m";
    let table = succeed(guanaco().args(flags.split(' ')).arg(fixture("llama")));
    let rows = table.lines().filter(|line| line.starts_with('|')).skip(2);
    let rows: Vec<_> = rows
        .map(|line| line.split('|').map(str::trim).collect::<Vec<_>>()[4..7].join(" "))
        .collect();
    assert_eq!(
        rows,
        [
            "CPU 0 1/0",
            "CPU 0 1/1",
            "reference 99 1/0",
            "reference,CPU 99 1/1"
        ]
    );
}
