"""Chats, completions, embeddings and responses through the `openai` package."""

import json

import openai
from serving import CALL, CONTEXT, QUESTION, TOO_LONG, Place, ServerTest, forcing, outline

ASKING = [{"role": "user", "content": QUESTION}]


class OpenAiTest(ServerTest):
    def setUp(self):
        self.client = self.enterContext(openai.OpenAI(base_url=f"{self.url}/v1", **self.client_options()))


class Chat(OpenAiTest):
    def test_a_stream_adds_up_to_the_whole_reply(self):
        request = {"model": "any", "messages": ASKING, "max_completion_tokens": 9, "extra_body": {"ignore_eos": True}}
        whole = self.client.chat.completions.create(**request, logprobs=True, top_logprobs=2)
        self.assertEqual((whole.choices[0].finish_reason, whole.usage.completion_tokens), ("length", 9))
        self.assertEqual([len(token.top_logprobs) for token in whole.choices[0].logprobs.content], [2] * 9)

        usage = {"include_usage": True}
        first, *middle, end, last = self.client.chat.completions.create(**request, stream=True, stream_options=usage)
        self.assertEqual(first.choices[0].delta.role, "assistant")
        self.assertEqual("".join(chunk.choices[0].delta.content for chunk in middle), whole.choices[0].message.content)
        self.assertEqual((end.choices[0].finish_reason, last.choices), ("length", []))
        self.assertEqual(last.usage.prompt_tokens_details.cached_tokens, whole.usage.prompt_tokens - 1)

    def test_a_tool_is_called_and_its_result_read(self):
        tools = [openai.pydantic_function_tool(Place, name="weather")]
        with self.client.chat.completions.stream(
            model="any", messages=ASKING, tools=tools, extra_body=forcing(CALL)
        ) as stream:
            choice = stream.get_final_completion().choices[0]
        (call,) = choice.message.tool_calls
        self.assertEqual(call.function.parsed_arguments, Place(city="Oslo", metric=True))
        self.assertEqual((choice.finish_reason, choice.message.reasoning_content), ("tool_calls", "Look it up."))

        messages = [*ASKING, choice.message, {"role": "tool", "tool_call_id": call.id, "content": "Snow."}]
        prompt = self.client.post(f"{self.url}/apply-template", cast_to=object, body={"messages": plain(messages)})
        self.assertRegex(prompt["prompt"], r"(?s)Look it up\..*<parameter=city>\nOslo.*Snow\.")
        answer = self.client.chat.completions.create(
            model="any", messages=messages, tools=tools, extra_body=forcing("It snows.")
        )
        self.assertEqual((answer.choices[0].message.content, answer.choices[0].finish_reason), ("It snows.", "stop"))

    def test_a_forced_call_fits_its_schema(self):
        tools = [openai.pydantic_function_tool(Place, name=name) for name in ["weather", "time"]]
        choice = {"type": "function", "function": {"name": "time"}}
        reply = self.client.chat.completions.parse(
            model="any", messages=ASKING, tools=tools, tool_choice=choice, reasoning_effort="none"
        )
        (call,) = reply.choices[0].message.tool_calls
        self.assertEqual((call.function.name, type(call.function.parsed_arguments)), ("time", Place))

    def test_structured_output_parses(self):
        reply = self.client.chat.completions.parse(model="any", messages=ASKING, response_format=Place, max_tokens=200)
        self.assertIsInstance(reply.choices[0].message.parsed, Place)

    def test_errors_are_of_the_client_s_own_classes(self):
        with self.assertRaises(openai.BadRequestError) as caught:
            self.client.chat.completions.create(model="any", messages=ASKING, top_p=2, stream=True)
        self.assertEqual((caught.exception.param, caught.exception.type), ("top_p", "invalid_request_error"))
        with self.assertRaises(openai.BadRequestError) as caught:
            self.client.chat.completions.create(model="any", messages=[{"role": "user", "content": TOO_LONG}])
        self.assertEqual(
            (caught.exception.type, caught.exception.body["n_ctx"]), ("exceed_context_size_error", CONTEXT)
        )
        with self.assertRaises(openai.AuthenticationError):
            self.client.with_options(api_key="wrong").chat.completions.create(model="any", messages=ASKING)
        with self.assertRaises(openai.NotFoundError):
            self.client.files.list()


def plain(messages):
    return [message if isinstance(message, dict) else json.loads(message.model_dump_json()) for message in messages]


class Others(OpenAiTest):
    def test_the_model_is_listed(self):
        (model,) = self.client.models.list()
        self.assertEqual(self.client.models.retrieve(model.id).id, model.id)

    def test_a_completion_has_offsets_for_its_tokens(self):
        reply = self.client.completions.create(model="any", prompt="Say:", logprobs=2, extra_body=forcing(" one two"))
        text, scores = "Say:" + reply.choices[0].text, reply.choices[0].logprobs
        self.assertEqual(text, "Say: one two")
        for token, offset in list(zip(scores.tokens, scores.text_offset, strict=True))[:-1]:
            self.assertEqual(text[offset : offset + len(token)], token)

    def test_both_encodings_give_the_same_vectors(self):
        # The client asks for base64 unless told otherwise, and checks the type before it decodes that.
        lenient = self.enterContext(openai.OpenAI(base_url=self.client.base_url, api_key=self.client.api_key))
        decoded = lenient.embeddings.create(model="any", input=["one", "two"])
        floats = self.client.embeddings.create(model="any", input=["one", "two"], encoding_format="float")
        self.assertEqual([entry.index for entry in floats.data], [0, 1])
        for first, second in zip(decoded.data, floats.data, strict=True):
            self.assertAlmostEqual(sum(x * y for x, y in zip(first.embedding, second.embedding, strict=True)), 1, 5)


class Responses(OpenAiTest):
    def test_a_tool_is_called_and_its_result_read(self):
        tools = [{"type": "function", "name": "weather", "parameters": Place.model_json_schema(), "strict": True}]
        request = {"model": "any", "tools": tools, "instructions": "Be brief."}
        with self.client.responses.stream(**request, input=QUESTION, extra_body=forcing(CALL)) as stream:
            events, response = list(stream), stream.get_final_response()

        def item(name, *around):
            inner = [*(f"{part}.added" for part in around), f"{name}.delta", f"{name}.done"]
            return ["output_item.added", *inner, *(f"{part}.done" for part in around), "output_item.done"]

        items = [*item("reasoning_text", "content_part"), *item("output_text", "content_part")]
        expected = ["created", "in_progress", *items, *item("function_call_arguments"), "completed"]
        self.assertEqual(outline(events), [f"response.{name}" for name in expected])
        self.assertEqual([event.sequence_number for event in events], list(range(len(events))))
        reasoning, _, call = response.output
        self.assertEqual((reasoning.content[0].text, response.output_text), ("Look it up.", "One moment."))
        self.assertEqual(Place.model_validate_json(call.arguments), Place(city="Oslo", metric=True))
        self.assertGreater(response.usage.output_tokens_details.reasoning_tokens, 0)

        history = [
            *ASKING,
            *response.output,
            {"type": "function_call_output", "call_id": call.call_id, "output": "Snow."},
        ]
        answer = self.client.responses.create(**request, input=history, extra_body=forcing("It snows."))
        self.assertEqual((answer.status, answer.output_text), ("completed", "It snows."))
        self.assertGreater(answer.usage.input_tokens, response.usage.input_tokens + 20)

    def test_a_custom_tool_takes_free_text(self):
        tool = {
            "type": "custom",
            "name": "patch",
            "format": {"type": "grammar", "syntax": "regex", "definition": "[+-]a"},
        }
        *_, done = self.client.responses.create(
            model="any", input=QUESTION, tools=[tool], tool_choice={"type": "custom", "name": "patch"},
            reasoning={"effort": "none"}, max_output_tokens=200, stream=True,
        )  # fmt: skip
        self.assertIn(done.response.output[0].input, ["+a", "-a"])

    def test_structured_output_parses(self):
        response = self.client.responses.parse(model="any", input=QUESTION, text_format=Place, max_output_tokens=200)
        self.assertIsInstance(response.output_parsed, Place)

    def test_a_reply_that_is_cut_short_is_incomplete(self):
        *_, last = self.client.responses.create(
            model="any", input=QUESTION, max_output_tokens=3, stream=True, extra_body={"ignore_eos": True}
        )
        self.assertEqual(
            (last.type, last.response.incomplete_details.reason), ("response.incomplete", "max_output_tokens")
        )

    def test_stored_responses_are_refused_by_name(self):
        with self.assertRaises(openai.BadRequestError) as caught:
            self.client.responses.create(model="any", input=QUESTION, previous_response_id="resp_1")
        self.assertEqual(caught.exception.param, "previous_response_id")
