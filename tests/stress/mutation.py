"""Seeded damage to JSON values and to bytes."""

import copy
import json
import os

ROUNDS = int(os.environ.get("IFLOW_SYNC_FUZZ_ROUNDS", "1"))
"""Multiplies the number of cases, for a long run by hand."""

_ODD = [
    *(None, True, False, 0, -1, 1.5, 2**63, 1e308, "", " ", "x", "\ud83d", "\0", "nan", "9" * 5000),
    *([], {}, [None], [[]], [{}], ["x"], [1], {"x": None}, {"type": []}, {"type": "text"}),
    json.loads("[" * 300 + "]" * 300),
]


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


def damaged(value, chance, keep=()):
    """A copy with one or two parts dropped or replaced, apart from the top-level keys in `keep`."""
    root = [copy.deepcopy(value)]
    places = [(at, key) for at, key in _places(root) if not (at is root[0] and key in keep)]
    places = places[1:] if keep else places
    for at, key in chance.sample(places, min(len(places), chance.choice((1, 1, 2)))):
        if isinstance(at, dict) and chance.random() < 0.2:
            del at[key]
        else:
            at[key] = chance.choice(_ODD)
    return root[0]


def one_damaged(values, chance):
    index = chance.randrange(len(values))
    return [*values[:index], damaged(values[index], chance), *values[index + 1 :]]


def garbled(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(data) + 1)
        place = slice(start, start + chance.choice((0, 1, 1, 9)))
        data[place] = chance.choice((b"", chance.randbytes(1), b"\n", b"\r", data[place] * 3))
    return bytes(data)


def pieces(data, chance):
    cuts = sorted(chance.randrange(len(data) + 1) for _ in range(chance.randint(0, 6)))
    return [data[a:b] for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True) if a < b]


def use(client, prompt="Go"):
    """Read a turn as an application would, touching all that comes out."""
    run = client.send(prompt)
    for message in run:
        repr(message)
        assert isinstance(getattr(message, "text", ""), str)
    reply = run.wait()
    repr((reply, reply.final, reply.status, client.usage, client.history()))
    return reply
