"""What the benchmark's agent says. A prompt such as `chinese 5000` names a workload and a size."""

import json
import random
import string


def _pieces(count, chinese):
    chance = random.Random(count)
    letters = [chr(code) for code in range(0x4E00, 0x5E00)] if chinese else string.ascii_lowercase
    endings = ["，", "。", "", "\n"] if chinese else [" ", " ", ", ", ".\n", '" ']
    for _ in range(count):
        yield "".join(chance.choices(letters, k=chance.randint(1, 9))) + chance.choice(endings)


def source_code(size):
    line = '    total += values["item_{0}"] * {0}  # add item {0}\n'
    return "".join(line.format(number) for number in range(size // 45))[:size]


def records(count):
    """JSON for typed output."""
    rows = [
        {"id": n, "customer": name, "total": n / 8, "paid": None, "tags": ["new", name]}
        for n, name in enumerate(_pieces(count, chinese=True))
    ]
    return json.dumps(rows, ensure_ascii=False)


def _chunk(text):
    return {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}


def _tool_call(number, content):
    call = {"toolCallId": f"call-{number}", "title": f"Edit module_{number}.py", "kind": "edit"}
    arguments = {"file_path": f"/work/module_{number}.py", "old": "a = 1", "new": "a = 2"}
    yield {"sessionUpdate": "tool_call", **call, "status": "pending", "rawInput": arguments}
    yield {"sessionUpdate": "tool_call_update", **call, "status": "completed", "content": [content]}


def updates(prompt):
    """The ACP updates for a prompt."""
    name, size = prompt.split()[:2]
    size = int(size)
    if name in ("english", "chinese", "paced"):
        yield from map(_chunk, _pieces(size, name == "chinese"))
    elif name == "message":
        yield _chunk(source_code(size))
    elif name == "tools":
        for number in range(size):
            result = {"type": "content", "content": {"type": "text", "text": source_code(300)}}
            yield from _tool_call(number, result)
    elif name == "diff":
        old = source_code(size)
        new = old.replace("7 ", "8 ")
        yield from _tool_call(0, {"type": "diff", "path": "a.py", "oldText": old, "newText": new})
    elif name == "records":
        yield _chunk(f"Here is the result:\n```json\n{records(size)}\n```\nThat is all.")
    else:
        raise ValueError(f"There is no workload {name!r}.")
