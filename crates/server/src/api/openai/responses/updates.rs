//! Items of the input that change the request's settings from there on.

use serde_json::Value;

use crate::api::tools::Tools;
use crate::error::Result;
use crate::field::Field;

#[derive(Default)]
pub struct Updates<'a> {
    pub effort: Option<&'a Value>,
    pub format: Option<Field<'a>>,
}

pub fn read<'a>(input: &Field<'a>, tools: &mut Tools) -> Result<Updates<'a>> {
    let mut updates = Updates::default();
    if !input.value.is_array() {
        return Ok(updates);
    }
    for item in input.items()? {
        match item.value["type"].as_str() {
            Some("additional_tools" | "tool_search_output") => {
                item.get("tools")
                    .items()?
                    .try_for_each(|tool| tools.define(&tool))?;
            }
            Some("configuration_update") => {
                let effort =
                    Some(&item.value["reasoning"]["effort"]).filter(|effort| !effort.is_null());
                updates.effort = effort.or(updates.effort);
                updates.format = Some(item.get("text").get("format"))
                    .filter(Field::is_present)
                    .or(updates.format);
                change_tools(&item.get("tools").object()?, tools)?;
            }
            _ => {}
        }
    }
    Ok(updates)
}

fn change_tools(change: &Field<'_>, tools: &mut Tools) -> Result<()> {
    if change.get("replace").is_present() {
        tools.disable_all();
    }
    change
        .get("remove")
        .items()?
        .for_each(|reference| tools.set_enabled(reference.value, false));
    for entry in change
        .get("replace")
        .items()?
        .chain(change.get("add").items()?)
    {
        match entry.get("definition") {
            definition if definition.is_present() => tools.define(&definition)?,
            _ => tools.set_enabled(&entry.value["reference"], true),
        }
    }
    Ok(())
}
