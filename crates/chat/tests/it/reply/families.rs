//! A small template for each family, and a reply as its models write one.

use super::TestChat;

pub struct Family {
    pub name: &'static str,
    /// What the template tells the model about the format.
    hint: &'static str,
    /// The end of the prompt.
    opening: &'static str,
    /// The reasoning "Let me see.", if the family reasons.
    pub reasoning: &'static str,
    /// A call of `weather` for the city "7" and 2 days.
    pub call: &'static str,
}

impl Family {
    pub fn model(&self, has_controls: bool) -> TestChat {
        let Self { hint, opening, .. } = self;
        let turns =
            "{{ tools | tojson }}{% for m in messages %}({{ m.role }}){{ m.content }}{% endfor %}";
        TestChat::new(
            &format!("{{% raw %}}{hint}{{% endraw %}}{turns}(assistant){opening}"),
            has_controls,
        )
    }
}

/// Each family with markers as control tokens, and as text.
pub fn all() -> impl Iterator<Item = (&'static Family, TestChat)> {
    FAMILIES
        .iter()
        .flat_map(|family| [true, false].map(|has_controls| (family, family.model(has_controls))))
}

pub const XML: Family = Family {
    name: "XML",
    hint: "<tool_call><function=f><parameter=k>",
    opening: "<think>\n",
    reasoning: "Let me see.\n</think>\n\n",
    call: "<tool_call>\n<function=weather>\n<parameter=days>\n2\n</parameter>\n<parameter=city>\n7\n</parameter>\n\
           </function>\n</tool_call>",
};

pub const TAGGED: Family = Family {
    name: "tagged JSON",
    hint: "<think></think><tool_call>{\"name\": f}",
    opening: "",
    reasoning: "<think>\nLet me see.\n</think>\n\n",
    call: "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"7\", \"days\": 2}}\n</tool_call>",
};

pub const GRANITE: Family = Family {
    name: "Granite 3",
    hint: "<|start_of_role|><|tool_call|><think></think><response></response>",
    opening: "",
    reasoning: "<think>Let me see.</think>",
    call: r#"<|tool_call|>[{"name": "weather", "arguments": {"city": "7", "days": 2}}]"#,
};

pub const HARMONY: Family = Family {
    name: "gpt-oss",
    hint: "<|channel|>final<|message|>",
    opening: "<|start|>assistant",
    reasoning: "<|channel|>analysis<|message|>Let me see.<|end|><|start|>assistant",
    call: r#"<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city":"7","days":2}"#,
};

pub const LLAMA: Family = Family {
    name: "Llama 3",
    hint: "ipython {\"parameters\": {}}",
    opening: "",
    reasoning: "",
    call: r#"{"name": "weather", "parameters": {"city": "7", "days": 2}}"#,
};

pub const MISTRAL: Family = Family {
    name: "Mistral",
    hint: "[THINK][/THINK][TOOL_CALLS]f[ARGS]",
    opening: "",
    reasoning: "[THINK]Let me see.[/THINK]",
    call: r#"[TOOL_CALLS]weather[CALL_ID]abc123XYZ[ARGS]{"city": "7", "days": 2}"#,
};

pub const FAMILIES: &[Family] = &[
    XML,
    TAGGED,
    GRANITE,
    HARMONY,
    LLAMA,
    MISTRAL,
    Family {
        name: "Gemma 4",
        hint: "<|channel>thought<channel|><|tool_call>call:f",
        opening: "",
        reasoning: "<|channel>thought\nLet me see.\n<channel|>",
        call: "<|tool_call>call:weather{days:2,city:<|\"|>7<|\"|>}<tool_call|>",
    },
    Family {
        name: "Nemotron Nano v2",
        hint: "<TOOLCALL>",
        call: r#"<TOOLCALL>[{"name": "weather", "arguments": {"city": "7", "days": 2}}]</TOOLCALL>"#,
        ..XML
    },
    Family {
        name: "Mistral Nemo",
        hint: "[TOOL_CALLS]",
        call: r#"[TOOL_CALLS][{"name": "weather", "arguments": {"city": "7", "days": 2}}]"#,
        ..LLAMA
    },
    Family {
        name: "generic JSON",
        hint: "",
        reasoning: "",
        ..TAGGED
    },
];
