import threading

from iflow_sync import Client, tool

from .model import Call


def calling(name, **arguments):
    """A call of the offered tool whose name ends so: the server's part of it is random."""
    return lambda request: Call(next(t for t in request.tools if t.endswith(name)), arguments)


def test_python_tools_and_typed_output(rig):
    threads = []

    def stock_of(item: str, shelf: int | None = None):
        """Count an item."""
        threads.append(threading.current_thread())
        return 4711

    @tool(needs_approval=True)
    def scrap_item(item: str):
        """Throw an item away."""
        threads.append("scrapped")

    rig.model.script(
        calling("stock_of", item="nut"),
        calling("scrap_item", item="nut"),
        "Plenty.",
        "```json\n[4711]\n```",
    )
    with Client(**rig.options, tools=[stock_of, scrap_item]) as client:
        reply = client.chat("How many nuts?", output=list[int])
    assert "4711" in str(rig.model.requests[1].results)
    assert (reply.value, threads) == ([4711], [threading.current_thread()])
    calls = [(call.tool_name, call.status) for call in reply.tool_calls]
    assert calls == [("stock_of", "completed"), ("scrap_item", "failed")]
    assert [request.id for request in reply.denied] == [reply.tool_calls[1].id]
