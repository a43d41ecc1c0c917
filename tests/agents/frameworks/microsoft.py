"""A tool loop with Microsoft Agent Framework at its defaults.

python microsoft.py URL MODEL streamed|whole
"""

import asyncio
import json
import sys

from agent_framework import Agent
from agent_framework.openai import OpenAIChatClient

calls = []


def find_port(town: str) -> str:
    """Finds a HARBOUR_1."""
    calls.append(["find_port", {"town": town}])
    return "RIVER_7"


def tide(port: str) -> str:
    """The next high water."""
    calls.append(["tide", {"port": port}])
    return "LANTERN_9"


async def main(url, model, way):
    client = OpenAIChatClient(model=model, base_url=f"{url}/v1", api_key="none")
    agent, prompt = Agent(client, tools=[find_port, tide]), "When is high water?"
    if way == "streamed":
        response = await agent.run(prompt, stream=True).get_final_response()
    else:
        response = await agent.run(prompt)
    parts = [part for message in response.messages for part in message.contents]
    reasoning = "".join(part.text or "" for part in parts if part.type == "text_reasoning")
    print(json.dumps({"text": response.messages[-1].text, "calls": calls, "reasoning": reasoning}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
