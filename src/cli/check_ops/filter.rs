//! Picks the cases that `-o` and `-p` ask for.

use anyhow::Result;
use guanaco_check::{Case, Tier};
use regex_lite::RegexBuilder;

use crate::cli::Usage;

/// ggml's op names, each with our op and a substring of its cases' parameters.
const GGML_OPS: &[(&str, &str, &str)] = &[
    ("GET_ROWS", "Embed", ""),
    ("MUL_MAT", "MatMul", ""),
    ("MUL_MAT_ID", "ExpertMatMul", ""),
    ("RMS_NORM", "Norm", "kind=Rms "),
    ("L2_NORM", "Norm", "kind=L2 "),
    ("FLASH_ATTN_EXT", "Attention", ""),
    ("TOPK_MOE", "Route", ""),
    ("ARGSORT", "TopK", "sort=yes"),
    ("SSM_CONV", "CausalConv", ""),
    ("GATED_DELTA_NET", "DeltaNet", ""),
    ("RWKV_WKV6", "Wkv", ""),
    ("ADD", "Binary", "function=Add"),
    ("MUL", "Binary", "function=Mul"),
    ("SCALE", "Unary", "function=Scale"),
    ("SILU", "Unary", "function=Silu "),
    ("GELU", "Unary", "function=Gelu "),
    ("GELU_ERF", "Unary", "function=GeluErf "),
    ("SIGMOID", "Unary", "function=Sigmoid "),
    ("TANH", "Unary", "function=Tanh "),
    ("EXP", "Unary", "function=Exp "),
    ("SOFTPLUS", "Unary", "function=Softplus "),
    ("SWIGLU", "Gated", "function=Silu "),
    ("GEGLU", "Gated", "function=Gelu "),
    ("GEGLU_ERF", "Gated", "function=GeluErf "),
    ("SWIGLU_OAI", "Gated", "function=Clamped "),
];

pub fn apply(mut cases: Vec<Case>, ops: &[String], pattern: Option<&str>) -> Result<Vec<Case>> {
    let mut known: Vec<_> = guanaco_check::cases(Tier::Full, 0)
        .iter()
        .map(|case| case.op)
        .collect();
    known.dedup();
    let selectors = ops
        .iter()
        .map(|op| Selector::parse(op.trim(), &known))
        .collect::<Result<Vec<_>, _>>()?;
    cases.retain(|case| {
        selectors.is_empty() || selectors.iter().any(|selector| selector.accepts(case))
    });
    if let Some(pattern) = pattern {
        // A pattern that is not a valid expression still matches as a substring.
        let (text, regex) = (
            pattern.to_lowercase(),
            RegexBuilder::new(pattern).case_insensitive(true).build(),
        );
        cases.retain(|Case { parameters, .. }| {
            parameters.to_lowercase().contains(&text)
                || regex.as_ref().is_ok_and(|re| re.is_match(parameters))
        });
    }
    if cases.is_empty() {
        return Err(Usage(
            "no case matches; `guanaco check-ops support -b reference` lists them".into(),
        )
        .into());
    }
    Ok(cases)
}

enum Selector<'a> {
    /// An op, and a substring of the parameters.
    Op(&'a str, &'a str),
    Case(&'a str, &'a str),
}

impl<'a> Selector<'a> {
    fn parse(text: &'a str, known: &[&'a str]) -> Result<Self, Usage> {
        let case = text.strip_suffix(')').and_then(|text| text.split_once('('));
        let name = case.map_or(text, |(name, _)| name);
        let is_named = |other: &str| {
            other
                .replace('_', "")
                .eq_ignore_ascii_case(&name.replace('_', ""))
        };
        let own = known.iter().find(|op| is_named(op)).map(|&op| (op, ""));
        let ggml = || {
            GGML_OPS
                .iter()
                .find(|entry| is_named(entry.0))
                .map(|&(_, op, part)| (op, part))
        };
        let Some((op, part)) = own.or_else(ggml) else {
            return Err(Usage(format!(
                "there is no op named {name}; the ops are {}",
                known.join(", ")
            )));
        };
        Ok(case.map_or(Self::Op(op, part), |(_, parameters)| {
            Self::Case(op, parameters)
        }))
    }

    fn accepts(&self, case: &Case) -> bool {
        match *self {
            Self::Op(op, part) => case.op == op && case.parameters.contains(part),
            Self::Case(op, parameters) => case.op == op && case.parameters == parameters,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_ggml_name_finds_cases_of_its_op() {
        let cases = guanaco_check::cases(Tier::Full, 0);
        for &(name, op, _) in GGML_OPS
            .iter()
            .chain(&[("TOP_K", "TopK", ""), ("ssm_scan", "SsmScan", "")])
        {
            let found = apply(cases.clone(), &[name.into()], None).unwrap();
            assert!(found.iter().all(|case| case.op == op), "{name}");
        }
    }
}
