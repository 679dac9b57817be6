//! The built-in template for Gemma 4, against prompts that Google's template gives.

use guanaco_chat::{ChatRequest, Message, Part};
use serde_json::json;

use super::{TestChat, calls_of, question, reasoned_calls, tool, with_tools};

#[test]
fn calls_and_their_results_share_a_turn() {
    let parameters = json!({"type": "object", "properties": {"k": {"type": "array", "items": {"type": "integer"}}}});
    let calls = [Part::tool_call("1", "f", json!({"k": [1, 2], "b": true}))];
    let messages = vec![
        Message::system("s"),
        Message::user("u"),
        reasoned_calls("r", &calls),
        Message::tool_result("1", "ok"),
    ];
    let request = ChatRequest {
        messages,
        tools: vec![tool("f", parameters)],
        reasoning: Some(true),
        ..question()
    };
    let expected = "<|turn>system\n<|think|>\ns<|tool>declaration:f{description:'',parameters:{properties:\
        {k:{items:{type:'INTEGER'},type:'ARRAY'}},type:'OBJECT'}}<tool|><turn|>\n<|turn>user\nu<turn|>\n\
        <|turn>model\n<|channel>thought\nr\n<channel|><|tool_call>call:f{b:true,k:[1,2]}<tool_call|>\
        <|tool_response>response:f{value:'ok'}<tool_response|>";
    assert_eq!(
        TestChat::new("gemma4", true).prepare(&request).text,
        expected.replace('\'', "<|\"|>")
    );
}

#[test]
fn replies_are_read_as_gemmas() {
    for (name, empty_thought) in [
        ("gemma4", "<|channel>thought\n<channel|>"),
        ("gemma4-small", ""),
    ] {
        let model = TestChat::new(name, true);
        let prompt = model
            .prepare(&ChatRequest {
                reasoning: Some(false),
                ..question()
            })
            .text;
        assert_eq!(
            prompt,
            format!("<|turn>user\nIs it raining?<turn|>\n<|turn>model\n{empty_thought}")
        );

        let text = "<|channel>thought\nHm<channel|><|tool_call>call:weather{city:<|\"|>Puno<|\"|>}<tool_call|>";
        let reply = model.parse(
            &ChatRequest {
                reasoning: Some(true),
                ..with_tools()
            },
            text,
        );
        assert_eq!(calls_of(&reply), [("weather", json!({"city": "Puno"}))]);
        assert_eq!(
            (reply.reasoning.as_str(), reply.content.as_str()),
            ("Hm", "")
        );
    }
}
