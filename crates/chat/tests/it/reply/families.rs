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
    /// The header of an answer, and what follows the answer if calls do.
    pub answer: &'static str,
    pub after_remark: &'static str,
    /// For a second call, of `time`: what the first loses at its end, and all from there through
    /// that name. `None` where a reply has one call.
    pub between_calls: Option<(&'static str, &'static str)>,
}

const PLAIN: Family = Family {
    name: "",
    hint: "",
    opening: "",
    reasoning: "",
    call: "",
    answer: "",
    after_remark: "",
    between_calls: None,
};

impl Family {
    /// A reply is a series of messages.
    pub fn has_channels(&self) -> bool {
        !self.answer.is_empty()
    }

    /// Strings are between tags, without quotes.
    pub fn has_tags(&self) -> bool {
        ["parameter>", "</arg_value>"]
            .iter()
            .any(|tag| self.call.contains(tag))
    }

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
    between_calls: Some(("", "\n<tool_call>\n<function=time")),
    ..PLAIN
};

pub const TAGGED: Family = Family {
    name: "tagged JSON",
    hint: "<think></think><tool_call>{\"name\": f}",
    opening: "",
    reasoning: "<think>\nLet me see.\n</think>\n\n",
    call: "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"7\", \"days\": 2}}\n</tool_call>",
    between_calls: Some(("", "\n<tool_call>\n{\"name\": \"time")),
    ..PLAIN
};

pub const GRANITE: Family = Family {
    name: "Granite 3",
    hint: "<|start_of_role|><|tool_call|><think></think><response></response>",
    opening: "",
    reasoning: "<think>Let me see.</think>",
    call: r#"<|tool_call|>[{"name": "weather", "arguments": {"city": "7", "days": 2}}]"#,
    between_calls: Some(("]", r#", {"name": "time"#)),
    ..PLAIN
};

pub const HARMONY: Family = Family {
    name: "gpt-oss",
    hint: "<|channel|>final<|message|>",
    opening: "<|start|>assistant",
    reasoning: "<|channel|>analysis<|message|>Let me see.<|end|><|start|>assistant",
    call: r#"<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city":"7","days":2}"#,
    answer: "<|channel|>final<|message|>",
    ..PLAIN
};

pub const LLAMA: Family = Family {
    name: "Llama 3",
    hint: "ipython {\"parameters\": {}}",
    opening: "",
    reasoning: "",
    call: r#"{"name": "weather", "parameters": {"city": "7", "days": 2}}"#,
    ..PLAIN
};

pub const MISTRAL: Family = Family {
    name: "Mistral",
    hint: "[THINK][/THINK][TOOL_CALLS]f[ARGS]",
    opening: "",
    reasoning: "[THINK]Let me see.[/THINK]",
    call: r#"[TOOL_CALLS]weather[CALL_ID]abc123XYZ[ARGS]{"city": "7", "days": 2}"#,
    between_calls: Some(("", "[TOOL_CALLS]time")),
    ..PLAIN
};

pub const GLM: Family = Family {
    name: "GLM",
    hint: "<tool_call>f<arg_key>",
    opening: "<think>",
    reasoning: "Let me see.</think>",
    call: "<tool_call>weather<arg_key>city</arg_key><arg_value>7</arg_value>\
           <arg_key>days</arg_key><arg_value>2</arg_value></tool_call>",
    between_calls: Some(("", "<tool_call>time")),
    ..PLAIN
};

pub const DSML: Family = Family {
    name: "DeepSeek DSML",
    hint: "<｜DSML｜tool_calls>",
    call: "<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"weather\">\n\
           <｜DSML｜parameter name=\"city\" string=\"true\">7</｜DSML｜parameter>\n\
           <｜DSML｜parameter name=\"days\" string=\"false\">2</｜DSML｜parameter>\n\
           </｜DSML｜invoke>\n</｜DSML｜tool_calls>",
    between_calls: Some(("</｜DSML｜tool_calls>", "<｜DSML｜invoke name=\"time")),
    ..GLM
};

pub const R1: Family = Family {
    name: "DeepSeek R1",
    hint: "<｜tool▁calls▁begin｜>```json",
    call: "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>weather\n\
           ```json\n{\"city\": \"7\", \"days\": 2}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    between_calls: Some((
        "<｜tool▁calls▁end｜>",
        "\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>time",
    )),
    ..XML
};

pub const KIMI: Family = Family {
    name: "Kimi K2",
    hint: "<think><|tool_calls_section_begin|><|tool_call_argument_begin|>",
    reasoning: "<think>Let me see.</think>",
    call: "<|tool_calls_section_begin|><|tool_call_begin|>functions.weather:0<|tool_call_argument_begin|>\
           {\"city\": \"7\", \"days\": 2}<|tool_call_end|><|tool_calls_section_end|>",
    between_calls: Some((
        "<|tool_calls_section_end|>",
        "<|tool_call_begin|>functions.time",
    )),
    ..PLAIN
};

pub const LFM: Family = Family {
    name: "LFM2",
    hint: "</think>List of tools: []",
    call: r#"<|tool_call_start|>[weather(city="7", days=2)]<|tool_call_end|>"#,
    between_calls: Some(("]<|tool_call_end|>", ", time")),
    ..KIMI
};

pub const GLIMMER: Family = Family {
    name: "Muse Glimmer",
    hint: "<atem:function_calls><|message|><|eom|>",
    opening: "<|start|>assistant",
    reasoning: " to=self<|message|>Let me see.<|eom|><|start|>assistant",
    call: " to=weather<|message|><atem:function_calls>\n<atem:invoke name=\"weather\">\n\
           <atem:parameter name=\"city\">7</atem:parameter>\n<atem:parameter name=\"days\">2</atem:parameter>\n\
           </atem:invoke>\n</atem:function_calls>",
    answer: " to=user<|message|>",
    after_remark: "<|eom|><|start|>assistant",
    between_calls: Some(("", "<|eom|><|start|>assistant to=time")),
};

pub const FAMILIES: &[Family] = &[
    XML,
    TAGGED,
    GRANITE,
    HARMONY,
    LLAMA,
    MISTRAL,
    GLM,
    DSML,
    R1,
    KIMI,
    LFM,
    GLIMMER,
    Family {
        name: "MiniMax M2",
        hint: "<minimax:tool_call><parameter name=\"k\">",
        call: "<minimax:tool_call>\n<invoke name=\"weather\">\n<parameter name=\"city\">7</parameter>\n\
               <parameter name=\"days\">2</parameter>\n</invoke>\n</minimax:tool_call>",
        between_calls: Some(("</minimax:tool_call>", "<invoke name=\"time")),
        ..XML
    },
    Family {
        name: "DeepSeek V3.1",
        hint: "<｜tool▁calls▁begin｜>",
        call: "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>weather<｜tool▁sep｜>{\"city\": \"7\", \"days\": 2}\
               <｜tool▁call▁end｜><｜tool▁calls▁end｜>",
        between_calls: Some(("<｜tool▁calls▁end｜>", "<｜tool▁call▁begin｜>time")),
        ..GLM
    },
    Family {
        name: "Hunyuan",
        hint: "<think><tool_calls><tool_call>```json",
        call: "<tool_calls><tool_call>weather\n```json\n{\"city\": \"7\", \"days\": 2}\n```</tool_call></tool_calls>",
        between_calls: Some(("</tool_calls>", "\n<tool_call>time")),
        ..TAGGED
    },
    Family {
        name: "Gemma 4",
        hint: "<|channel>thought<channel|><|tool_call>call:f",
        opening: "",
        reasoning: "<|channel>thought\nLet me see.\n<channel|>",
        call: "<|tool_call>call:weather{days:2,city:<|\"|>7<|\"|>}<tool_call|>",
        between_calls: Some(("", "<|tool_call>call:time")),
        ..PLAIN
    },
    Family {
        name: "Nemotron Nano v2",
        hint: "<TOOLCALL>",
        call: r#"<TOOLCALL>[{"name": "weather", "arguments": {"city": "7", "days": 2}}]</TOOLCALL>"#,
        between_calls: Some(("]</TOOLCALL>", r#", {"name": "time"#)),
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
