// An OpenAI-compatible server that gives prepared edits, to test everything around a model.
import { loopback } from "./salve.mjs";

/** Each reply is a list of edits; the last is repeated. */
export async function model(t, ...replies) {
  const prompts = [];
  const url = await loopback(t, (request) => {
    prompts.push(
      request
        .json()
        .messages.map(({ content }) => content)
        .join("\n"),
    );
    const edits = replies[Math.min(prompts.length, replies.length) - 1];
    const message = { role: "assistant", content: JSON.stringify({ explanation: "A prepared reply.", edits }) };
    return [200, { id: "1", model: "prepared", choices: [{ index: 0, finish_reason: "stop", message }] }];
  });
  return { prompts, settings: `[model]\nname = "ollama:prepared"\nbase_url = "${url}/v1"\n` };
}
