// A tool loop with the AI SDK at its defaults: node ai_sdk.mjs PROVIDER URL MODEL streamed|whole
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [provider, url, model, way] = process.argv.slice(2);
const create = provider === "anthropic" ? createAnthropic : createOpenAI;
const calls = [];

function recording(name, description, key, answer) {
  const execute = async (input) => (calls.push([name, input]), answer);
  return tool({ description, inputSchema: z.object({ [key]: z.string() }), execute });
}

const request = {
  model: create({ baseURL: `${url}/v1`, apiKey: "none" })(model),
  prompt: "When is high water?",
  tools: {
    find_port: recording("find_port", "Finds a HARBOUR_1.", "town", "RIVER_7"),
    tide: recording("tide", "The next high water.", "port", "LANTERN_9"),
  },
  stopWhen: stepCountIs(4),
};
if (provider === "openai-summary") {
  request.providerOptions = { openai: { forceReasoning: true, reasoningSummary: "auto" } };
}
const result = way === "streamed" ? streamText(request) : await generateText(request);
const thoughts = (await result.steps).map((step) => step.reasoningText ?? "");
console.log(JSON.stringify({ text: await result.text, calls, reasoning: thoughts.join("") }));
