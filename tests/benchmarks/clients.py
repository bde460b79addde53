"""This library and its peers, each driven in its own documented way.

A client is a function `(address, prompts, seen) -> CPU seconds`. It runs the prompts in one
conversation, calls `seen` with each message, and counts from the end of the first prompt, which
warms it up. With no address it uses stdio.
"""

import asyncio
import time
from contextlib import AsyncExitStack

import acp
import iflow_sdk
import pydantic
import requests
import sseclient
from acp import schema
from acp.ws.client import create_websocket_stream
from ag_ui.core import Event

from iflow_sync import Client

from .frame_agent import COMMAND

ROOM = 64 << 20


def cpu_of_later_turns(turn, prompts):
    turn(prompts[0])
    start = time.process_time()
    for prompt in prompts[1:]:
        turn(prompt)
    return time.process_time() - start


async def cpu_of_later_async_turns(turn, prompts):
    await turn(prompts[0])
    start = time.process_time()
    for prompt in prompts[1:]:
        await turn(prompt)
    return time.process_time() - start


def ours(address, prompts, seen, protocol="acp"):
    def turn(prompt):
        client.send(prompt)
        for message in client.messages():
            seen(message)

    url = f"{'ws' if protocol == 'acp' else 'http'}://{address}"
    with Client(
        **({"url": url, "protocol": protocol} if address else {"agent": COMMAND})
    ) as client:
        return cpu_of_later_turns(turn, prompts)


def iflow_cli_sdk(address, prompts, seen):
    async def converse():
        async def turn(prompt):
            await client.send_message(prompt)
            async for message in client.receive_messages():
                seen(message)
                if isinstance(message, iflow_sdk.TaskFinishMessage):
                    break

        options = iflow_sdk.IFlowOptions(url=f"ws://{address}/iflow", auto_start_process=False)
        async with iflow_sdk.IFlowClient(options) as client:
            return await cpu_of_later_async_turns(turn, prompts)

    return asyncio.run(converse())


def agent_client_protocol(address, prompts, seen):
    class Listener:
        async def session_update(self, session_id, update, **more):
            seen(update)

    async def converse():
        async def turn(prompt):
            block = schema.TextContentBlock(type="text", text=prompt)
            seen(await agent.prompt(session_id=session.session_id, prompt=[block]))

        async with AsyncExitStack() as stack:
            if address:
                stream = await create_websocket_stream(f"ws://{address}/acp", max_size=ROOM)
                agent = acp.connect_to_agent(Listener(), stream)
                stack.push_async_callback(agent.close)
            else:
                child = acp.spawn_agent_process(
                    Listener(), *COMMAND, transport_kwargs={"limit": ROOM}
                )
                agent, _ = await stack.enter_async_context(child)
            await agent.initialize(protocol_version=1)
            session = await agent.new_session(cwd="/", mcp_servers=[])
            return await cpu_of_later_async_turns(turn, prompts)

    return asyncio.run(converse())


def sseclient_with_models(address, prompts, seen):
    def turn(prompt):
        body = {"threadId": "t", "runId": "r", "messages": [{"role": "user", "content": prompt}]}
        response = session.post(f"http://{address}", json=body, stream=True)
        for event in sseclient.SSEClient(response).events():
            seen(events.validate_json(event.data))

    events = pydantic.TypeAdapter(Event)
    with requests.Session() as session:
        return cpu_of_later_turns(turn, prompts)


SCRIPTS = {
    "iflow_sync": """
import sys, iflow_sync
print(iflow_sync.query("english 20", url=f"ws://{sys.argv[1]}/iflow"))
""",
    "iflow-cli-sdk": """
import sys, iflow_sdk
options = iflow_sdk.IFlowOptions(url=f"ws://{sys.argv[1]}/iflow", auto_start_process=False)
print(iflow_sdk.query_sync("english 20", options=options))
""",
    "agent-client-protocol": """
import asyncio, sys, acp
from acp.schema import TextContentBlock
from acp.ws.client import create_websocket_stream
class Listener:
    async def session_update(self, session_id, update, **more):
        print(update.content.text, end="")
async def main():
    stream = await create_websocket_stream(f"ws://{sys.argv[1]}/acp")
    agent = acp.connect_to_agent(Listener(), stream)
    await agent.initialize(protocol_version=1)
    session = await agent.new_session(cwd="/", mcp_servers=[])
    prompt = [TextContentBlock(type="text", text="english 20")]
    await agent.prompt(session_id=session.session_id, prompt=prompt)
    await agent.close()
asyncio.run(main())
""",
}
