// Runs before the page. Lets a test choose what the model says, and halt its stream part-way.

window.script = { requests: [] };

const realFetch = window.fetch;
window.fetch = async (path, options) => {
  if (!path.endsWith("chat/completions")) return realFetch(path, options);
  const { grammar, haltAfter, requests } = window.script;
  const body = JSON.parse(options.body);
  requests.push(body);
  const response = await realFetch(path, { ...options, body: JSON.stringify({ ...body, grammar }) });
  if (!haltAfter || !response.ok) return response;

  const events = (await response.text()).split(/(?<=\n\n)/);
  let said = "";
  const count = events.findIndex((event) => {
    const { content, reasoning_content } = JSON.parse(event.slice("data:".length)).choices[0].delta;
    said += content ?? reasoning_content ?? "";
    return said.includes(haltAfter);
  });
  const start = (stream) => {
    // Byte by byte, so that lines and characters are split.
    const send = (part) => new TextEncoder().encode(part.join("")).forEach((byte) => stream.enqueue(Uint8Array.of(byte)));
    send(events.slice(0, count + 1));
    window.script.resume = () => send(events.slice(count + 1));
    window.script.disconnect = () => stream.close();
    options.signal.onabort = () => stream.error(options.signal.reason);
  };
  return new Response(new ReadableStream({ start }));
};
