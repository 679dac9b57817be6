"""Messages through the `anthropic` package."""

import anthropic
from serving import CALL, CONTEXT, QUESTION, TOO_LONG, Place, ServerTest, forcing, outline

ASKING = {"model": "any", "max_tokens": 300, "messages": [{"role": "user", "content": QUESTION}]}
TOOLS = [{"name": name, "input_schema": Place.model_json_schema()} for name in ["weather", "time"]]


class Messages(ServerTest):
    def setUp(self):
        self.client = self.enterContext(anthropic.Anthropic(base_url=self.url, **self.client_options()))

    def test_a_stream_adds_up_to_the_whole_message(self):
        request = {**ASKING, "system": "Be brief.", "max_tokens": 9, "extra_body": {"ignore_eos": True}}
        whole = self.client.messages.create(**request)
        with self.client.messages.stream(**request) as stream:
            text, streamed = "".join(stream.text_stream), stream.get_final_message()
        self.assertEqual(text, whole.content[0].text)
        self.assertEqual((streamed.stop_reason, streamed.usage.output_tokens), ("max_tokens", 9))
        counted = self.client.messages.count_tokens(model="any", system="Be brief.", messages=ASKING["messages"])
        self.assertEqual(
            (streamed.usage.input_tokens, streamed.usage.cache_read_input_tokens), (1, counted.input_tokens - 1)
        )

    def test_events_come_in_order(self):
        events = list(self.client.beta.messages.create(**ASKING, tools=TOOLS, stream=True, extra_body=forcing(CALL)))
        block = ["content_block_start", "content_block_delta", "content_block_stop"]
        self.assertEqual(outline(events), ["message_start", *block * 3, "message_delta", "message_stop"])
        deltas = [event.delta for event in events if event.type == "content_block_delta"]
        self.assertEqual(outline(deltas), ["thinking_delta", "signature_delta", "text_delta", "input_json_delta"])

    def test_a_tool_is_called_and_its_result_read(self):
        with self.client.messages.stream(**ASKING, tools=TOOLS, extra_body=forcing(CALL)) as stream:
            message = stream.get_final_message()
        thinking, text, call = message.content
        self.assertEqual(
            (thinking.thinking, text.text, message.stop_reason), ("Look it up.", "One moment.", "tool_use")
        )
        self.assertEqual((call.name, call.input), ("weather", {"city": "Oslo", "metric": True}))

        def history(result):
            results = [{"type": "tool_result", "tool_use_id": call.id, "content": [{"type": "text", "text": result}]}]
            return [
                *ASKING["messages"],
                {"role": "assistant", "content": message.content},
                {"role": "user", "content": results},
            ]

        answer = self.client.messages.create(
            **{**ASKING, "messages": history("1")}, tools=TOOLS, extra_body=forcing("It snows.")
        )
        self.assertEqual((answer.content[0].text, answer.stop_reason), ("It snows.", "end_turn"))
        longer = self.client.messages.count_tokens(model="any", messages=history("1234"), tools=TOOLS)
        self.assertEqual(longer.input_tokens, answer.usage.input_tokens + answer.usage.cache_read_input_tokens + 3)

    def test_a_named_tool_is_called_with_thinking_off(self):
        choice = {"type": "tool", "name": "time"}
        (call,) = self.client.messages.create(
            **ASKING, tools=TOOLS, tool_choice=choice, thinking={"type": "disabled"}
        ).content
        self.assertEqual(call.name, "time")
        Place.model_validate(call.input)

    def test_a_stop_sequence_is_reported(self):
        message = self.client.messages.create(**ASKING, stop_sequences=["2"], extra_body=forcing("123"))
        self.assertEqual(
            (message.content[0].text, message.stop_reason, message.stop_sequence), ("1", "stop_sequence", "2")
        )

    def test_structured_output_parses(self):
        self.assertIsInstance(self.client.messages.parse(**ASKING, output_format=Place).parsed_output, Place)

    def test_errors_are_of_the_client_s_own_classes(self):
        with self.assertRaises(anthropic.BadRequestError) as caught:
            self.client.messages.create(**{**ASKING, "messages": [{"role": "user", "content": TOO_LONG}]})
        error = anthropic.types.ErrorResponse.model_validate({**caught.exception.body}).error
        self.assertRegex(error.message, rf"prompt is too long: \d+ tokens > {CONTEXT} maximum")
        with self.assertRaisesRegex(anthropic.BadRequestError, "tool_choice.*date"):
            self.client.messages.create(**ASKING, tools=TOOLS, tool_choice={"type": "tool", "name": "date"})
        with self.assertRaises(anthropic.AuthenticationError):
            self.client.with_options(api_key="wrong").messages.create(**ASKING)
