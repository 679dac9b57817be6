//! Grammars for one call in each format.

use super::lark::{ANY, BuildResult, Lark, SPACE, either, quote};
use super::values::{Notation, Values, mark};
use super::xml;
use crate::reply::format::{CallSyntax, harmony};
use crate::reply::tool::CompiledTool;

/// A call in XML, from its name on. One that `is_tagged` includes its closer.
pub fn xml(lark: &mut Lark<'_>, tool: &CompiledTool, is_tagged: bool) -> BuildResult<String> {
    let arguments = xml::arguments(lark, &tool.parameters, is_tagged)?;
    Ok(lark.rule(&format!("{} {arguments}", xml_name(tool))))
}

pub fn xml_name(tool: &CompiledTool) -> String {
    quote(&format!("{}>\n", tool.name))
}

/// A call of `tool`, without the markers that are the same for every tool.
pub fn call(lark: &mut Lark<'_>, syntax: CallSyntax, tool: &CompiledTool) -> BuildResult<String> {
    let name = &tool.name;
    let arguments = match syntax {
        CallSyntax::Xml => xml(lark, tool, true)?,
        CallSyntax::Gemma => Values::new(lark, &tool.parameters, Notation::Gemma).arguments()?,
        _ => Values::new(lark, &tool.parameters, Notation::Json).arguments()?,
    };
    let body = match syntax {
        CallSyntax::Xml => return Ok(arguments),
        CallSyntax::Gemma => format!("{} {arguments}", quote(&format!("call:{name}"))),
        CallSyntax::Json { .. } => {
            let key = r#"/,[ \n]{0,12}"arguments": ?/"#;
            format!(
                r#"/\{{[ \n]{{0,12}}"name": ?/ {} {key} {arguments} {SPACE} "}}""#,
                quote(&quote(name))
            )
        }
        CallSyntax::Bare => {
            format!(
                r#"{} /, ?"parameters": ?/ {arguments} "}}""#,
                bare_head(lark, std::slice::from_ref(name))
            )
        }
        CallSyntax::Mistral => {
            let id = format!("{} /[0-9A-Za-z]{{9}}/", lark.literal("[CALL_ID]"));
            format!(
                "{} ({id})? {} {arguments}",
                quote(name),
                lark.literal("[ARGS]")
            )
        }
        CallSyntax::Harmony => {
            use harmony::{CHANNEL, CONSTRAIN, MESSAGE};
            let to = format!(" to=functions.{name}");
            let heads = [
                format!("{CHANNEL}commentary{to}"),
                format!("{CHANNEL}analysis{to}"),
                format!("{to}{CHANNEL}commentary"),
            ];
            let types = [
                "",
                " json",
                " code",
                &format!(" {CONSTRAIN}json"),
                &format!("{CONSTRAIN}json"),
            ];
            let types = lark.rule(&either(
                types.map(|kind| lark.literal(&format!("{kind}{MESSAGE}"))),
            ));
            format!(
                "{} {types} {arguments}",
                either(heads.map(|head| lark.literal(&head)))
            )
        }
    };
    Ok(lark.rule(&body))
}

/// A terminal for the start of a bare call, up to where it can no longer be an answer in JSON.
pub fn bare_head(lark: &mut Lark<'_>, names: &[String]) -> String {
    let names = either(names.iter().map(|name| quote(&quote(name))));
    lark.terminal(&format!(
        r#"/\{{[ \n]{{0,8}}("type": ?"function",[ \n]{{0,8}})?"name": ?/ {names}"#
    ))
}

/// A terminal for the texts that do not start as a bare call.
pub fn no_bare_call(lark: &mut Lark<'_>, tools: &[CompiledTool]) -> String {
    let names = either(tools.iter().map(|tool| quote(&quote(&tool.name))));
    lark.terminal(&format!(
        r#"{ANY} & ~(/\s*\{{\s*("type"\s*:\s*"function"\s*,\s*)?"name"\s*:\s*/ {names} {ANY})"#
    ))
}

/// A bare call lexed as JSON, for when an answer in JSON is allowed instead.
pub fn bare_json(lark: &mut Lark<'_>, tool: &CompiledTool) -> BuildResult<String> {
    let arguments = Values::new(lark, &tool.parameters, Notation::Json).arguments()?;
    let [open, colon, comma, close] = ['{', ':', ',', '}'].map(|sign| mark(lark, sign));
    let [name_key, name, key] = ["name", &tool.name, "parameters"].map(|text| quote(&quote(text)));
    Ok(lark.rule(&format!(
        "{open} {name_key} {colon} {name} {comma} {key} {colon} {arguments} {close}"
    )))
}
