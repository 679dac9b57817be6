"""Writes crates/chat/tests/fixtures/expected.json: what transformers renders for each template and conversation.

Needs the package `transformers`. The project's own templates are stored with their output. The published
ones, in $GUANACO_CONFORMANCE/templates and in llama.cpp's models/templates at $GUANACO_TEMPLATES, belong to others,
so only digests of their output are stored.
"""

import json
import os
from pathlib import Path
from typing import Any

from transformers.utils.chat_template_utils import _normalize_chat_messages, render_jinja_template

Json = dict[str, Any]

FIXTURES = Path(__file__).resolve().parent.parent / "crates/chat/tests/fixtures"
# Goes in front of a published template, so that its output does not depend on the day.
FIXED_CLOCK = "{% macro strftime_now(format) %}2026-01-02{% endmacro %}"
# The families in llama.cpp's collection that the corpus lacks.
COLLECTED = (
    "GLM-* *SmolLM3* *Kimi-K2* LFM* MiniMax-M2* deepseek-ai-* *Phi-3* *Ministral* *glimmer* *Laguna* *Hy3* *Devstral*"
)

PLAN_TRIP = {
    "name": "plan_trip",
    "description": 'Plans a trip <fast> & "cheap"\nin Perú',
    "parameters": {
        "type": "object",
        "properties": {
            "to": {"type": "string", "description": "The city's name"},
            "mode": {"type": "string", "enum": ["bus", "foot"], "default": "bus"},
            "days": {"type": "integer", "minimum": 1, "default": 2},
            "budget": {"type": "number", "multipleOf": 1e-05, "nullable": True},
            "stops": {"type": "array", "items": {"type": "string"}, "description": "Places"},
            "legs": {
                "type": "array",
                "items": {"type": "object", "properties": {"km": {"type": "number"}}, "required": ["km"]},
            },
            "extras": {"type": "object", "properties": {"guide": {"type": "boolean"}}, "required": []},
            "note": {"type": ["string", "null"], "default": None},
            "size": {"oneOf": [{"type": "string", "description": "Named"}, {"type": "integer"}]},
        },
        "required": ["to"],
        "additionalProperties": False,
    },
}
CLOCK = {"name": "clock", "description": "Tells the time", "parameters": {"type": "object", "properties": {}}}
TOOLS = [{"type": "function", "function": function} for function in [PLAN_TRIP, CLOCK]]
ARGUMENTS = {
    "to": 'Cusco\'s "old" town\n日本',
    "days": 3,
    "budget": 2.0,
    "stops": ["a", "b"],
    "extras": {"guide": True, "tip": 1e-07},
    "note": None,
    "flexible": False,
}


def say(role: str, content: Any, **more: Any) -> Json:
    return {"role": role, "content": content, **more}


def call(id: str, name: str, arguments: Any) -> Json:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def conversations() -> dict[str, Json]:
    system, question = say("system", "Be brief."), say("user", " How far is Puno?\n")
    answer, again = say("assistant", "Far. "), say("user", "¿Y Lima?")
    trip, clock = call("call00001", "plan_trip", ARGUMENTS), call("call00002", "clock", {})
    results = [
        say("tool", '{"km": 390}', tool_call_id="call00001", name="plan_trip"),
        say("tool", "noon", tool_call_id="call00002", name="clock"),
    ]
    called = say("assistant", "", tool_calls=[trip])
    reasoned = say("assistant", "Far.", reasoning_content="\nIt is by the lake.\n")
    parts = [{"type": "text", "text": "One. "}, {"type": "text", "text": "Two."}]
    as_text = call("call00001", "plan_trip", '{"to": "Puno"}')

    def with_tools(*messages: Json) -> Json:
        return {"messages": messages, "tools": TOOLS}

    return {
        "question": {"messages": [question]},
        "system": {"messages": [system, question]},
        "history": {"messages": [system, question, answer, again]},
        "history_without_system": {"messages": [question, answer, again]},
        "finished": {"messages": [question, reasoned], "add_generation_prompt": False},
        "late_system": {"messages": [system, question, system]},
        "two_questions": {"messages": [question, again]},
        "parts": {"messages": [say("system", parts), say("user", parts), say("assistant", parts), again]},
        "reasoning": {"messages": [question, reasoned, again], "kwargs": {"enable_thinking": True, "thinking": True}},
        "inline_reasoning": {"messages": [question, say("assistant", "<think>\nHm.\n</think>\n\nFar."), again]},
        "no_thinking": {"messages": [question], "kwargs": {"enable_thinking": False, "reasoning_effort": "low"}},
        "documents": {"messages": [question], "kwargs": {"documents": [{"doc_id": 1, "title": "T", "text": "Far"}]}},
        "no_tools": {"messages": [question], "tools": []},
        "tools": with_tools(question),
        "tool_result": with_tools(system, question, called, results[0]),
        "tool_history": with_tools(question, called, results[0], reasoned, again),
        "tool_reasoning": with_tools(question, called | {"reasoning_content": "Ask."}, results[0]),
        "tool_null_content": with_tools(question, called | {"content": None}, results[0]),
        "tool_no_content": with_tools(question, {"role": "assistant", "tool_calls": [trip]}, results[0]),
        "tool_text_arguments": with_tools(question, called | {"tool_calls": [as_text]}, results[0]),
        "parallel_tools": with_tools(question, say("assistant", "Wait.", tool_calls=[trip, clock]), *results),
    }


def render(template: str, conversation: Json) -> str | None:
    """None if transformers fails."""
    try:
        rendered, _ = render_jinja_template(
            conversations=[_normalize_chat_messages(conversation["messages"])],
            tools=conversation.get("tools"),
            chat_template=template,
            add_generation_prompt=conversation.get("add_generation_prompt", True),
            bos_token="<s>",
            eos_token="</s>",
            **conversation.get("kwargs", {}),
        )
    except Exception:  # A template can raise anything
        return None
    return str(rendered[0])


def digest(text: str | None) -> str | None:
    """64-bit FNV-1a."""
    if text is None:
        return None
    state = 0xCBF29CE484222325
    for byte in text.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return f"{state:016x}"


def digests(paths: list[Path], cases: dict[str, Json]) -> Json:
    templates = {path.name: FIXED_CLOCK + path.read_text(encoding="utf-8") for path in sorted(paths)}
    return {
        file: {name: digest(render(template, case)) for name, case in cases.items()}
        for file, template in templates.items()
    }


def main() -> None:
    cases = conversations()
    published = digests([*Path(os.environ["GUANACO_CONFORMANCE"], "templates").glob("*.jinja")], cases)
    folder = Path(os.environ["GUANACO_TEMPLATES"])
    collected = digests([path for pattern in COLLECTED.split() for path in folder.glob(pattern)], cases)
    own = {
        path.name: render(path.read_text(encoding="utf-8"), cases["tool_history"])
        for path in sorted(FIXTURES.glob("*.jinja"))
    }
    fixture = {"clock": FIXED_CLOCK, "conversations": cases, "own": own, "published": published, "collected": collected}
    (FIXTURES / "expected.json").write_text(json.dumps(fixture, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
