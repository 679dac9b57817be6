//! Prints KL divergence statistics in llama.cpp's layout, so that scripts can read them.

use std::io::{self, Write};

use guanaco_eval::{Distribution, Divergence};

const PERCENTILES: [f64; 13] = [
    100.0, 99.9, 99.0, 95.0, 90.0, 75.0, 50.0, 25.0, 10.0, 5.0, 1.0, 0.1, 0.0,
];

/// From the maximum to the minimum, each with its label.
fn percentiles(distribution: &Distribution) -> impl Iterator<Item = (String, f64)> {
    let labels = PERCENTILES.map(|percent| match percent {
        100.0 => "Maximum".into(),
        50.0 => "Median".into(),
        0.0 => "Minimum".into(),
        _ => format!("{percent:4.1}%"),
    });
    labels
        .into_iter()
        .zip(distribution.percentiles(PERCENTILES))
}

pub fn print_chunk(stats: &Divergence, number: usize) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if number == 1 {
        let titles =
            ["PPL", "ln(PPL(Q)/PPL(base))", "KL Divergence"].map(|title| format!("{title:>26}"));
        writeln!(
            out,
            "chunk{}{:>22}{:>22}",
            titles.concat(),
            "Δp RMS",
            "Same top p"
        )?;
    }
    write!(out, "{number:5}")?;
    for (value, error) in [
        stats.perplexity.estimate(),
        stats.nll_difference.estimate(),
        stats.kl_divergence.mean.estimate(),
    ] {
        write!(out, "{value:13.5} ± {error:10.5}")?;
    }
    for (value, error) in [stats.squared_delta_p.sqrt(), stats.same_top.estimate()] {
        write!(out, "{value:11.3} ± {error:6.3} %")?;
    }
    writeln!(out)
}

pub fn print_summary(stats: &Divergence) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let precise = |(value, error): (f64, f64)| format!("{value:10.6} ± {error:10.6}");
    let percent = |(value, error): (f64, f64)| format!("{value:6.3} ± {error:5.3} %");

    writeln!(out, "\n====== Perplexity statistics ======")?;
    for (label, figure) in [
        ("Mean PPL(Q)", precise(stats.perplexity.estimate())),
        ("Mean PPL(base)", precise(stats.base_perplexity.estimate())),
        (
            "Cor(ln(PPL(Q)), ln(PPL(base)))",
            format!("{:6.2}%", 100.0 * stats.correlation()),
        ),
        (
            "Mean ln(PPL(Q)/PPL(base))",
            precise(stats.nll_difference.estimate()),
        ),
        ("Mean PPL(Q)/PPL(base)", precise(stats.nll_difference.exp())),
        (
            "Mean PPL(Q)-PPL(base)",
            precise(stats.perplexity_difference()),
        ),
    ] {
        writeln!(out, "{label:30}: {figure}")?;
    }

    writeln!(out, "\n====== KL divergence statistics ======")?;
    writeln!(
        out,
        "Mean    KLD: {}",
        precise(stats.kl_divergence.mean.estimate())
    )?;
    for (label, value) in percentiles(&stats.kl_divergence) {
        writeln!(out, "{label:7} KLD: {value:10.6}")?;
    }

    writeln!(out, "\n====== Token probability statistics ======")?;
    writeln!(
        out,
        "Mean    Δp: {}",
        percent(stats.delta_p.mean.estimate())
    )?;
    for (label, value) in percentiles(&stats.delta_p) {
        writeln!(out, "{label:7} Δp: {value:6.3}%")?;
    }
    writeln!(out, "RMS Δp    : {}", percent(stats.squared_delta_p.sqrt()))?;
    writeln!(out, "Same top p: {}", percent(stats.same_top.estimate()))
}
