//! A call as an output item. Each kind of tool has its own.

use guanaco_chat::ToolCall;
use serde_json::{Value, json};

use crate::api::merged;
use crate::api::tools::{Kind, Tools, custom_input};

pub fn item(call: &ToolCall, tools: &Tools) -> Value {
    let tool = tools.find(&call.name);
    let mut name = json!({"name": tool.map_or(&call.name, |tool| &tool.name)});
    if let Some(namespace) = tool.and_then(|tool| tool.namespace.as_deref()) {
        name["namespace"] = namespace.into();
    }
    let arguments = || serde_json::from_str::<Value>(&call.arguments).unwrap_or_default();
    let item = match tools.kind_of(call) {
        Kind::Function => merged(
            json!({"type": "function_call", "arguments": call.arguments}),
            name,
        ),
        Kind::Custom => merged(
            json!({"type": "custom_tool_call", "input": custom_input(call)}),
            name,
        ),
        Kind::LocalShell => {
            json!({"type": "local_shell_call", "action": merged(json!({"type": "exec", "env": {}}), arguments())})
        }
        Kind::Shell => json!({"type": "shell_call", "action": arguments()}),
        Kind::ApplyPatch => {
            let mut operation = arguments();
            if operation["type"] != "delete_file" && operation["diff"].is_null() {
                operation = merged(operation, json!({"diff": ""}));
            }
            json!({"type": "apply_patch_call", "operation": operation})
        }
        Kind::ToolSearch => {
            json!({"type": "tool_search_call", "execution": "client", "arguments": arguments()})
        }
    };
    merged(item, json!({"call_id": call.id}))
}
