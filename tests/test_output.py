from __future__ import annotations

import datetime
import enum
import json
import pickle
import uuid
from dataclasses import InitVar, dataclass, field
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypedDict, TypeVar

import attrs
import jsonschema
import pydantic
import pytest
import typing_extensions
from typing_extensions import NotRequired

from iflow_sync import IncompleteReplyError, OutputError, query, to_dict
from iflow_sync.testing import ScriptedAgent, Stop, ToolCall

T = TypeVar("T")


class Level(enum.Enum):
    LOW = "low"
    HIGH = "high"


@dataclass
class Bug:
    """A fault.

    Attributes:
        line: Counted from 1.
    """

    line: int
    note: Annotated[str, "One sentence."] = ""

    def __post_init__(self):
        if self.line < 1:
            raise ValueError("line must be positive")


@attrs.frozen
class Review:
    bugs: list[Bug]
    level: Level | None
    _due: datetime.date | None = None


class Row(TypedDict):
    name: str
    size: NotRequired[float]


@dataclass
class Tree:
    children: list[Tree]


@dataclass
class Page(Generic[T]):
    items: list[T]


@dataclass
class Bugs(Page[Bug]):
    pass


class OpenBugs(Bugs):
    pass


@dataclass
class Book(Page[list[T]], Generic[T]):
    cover: T


class Box(typing_extensions.TypedDict, Generic[T]):
    content: T


class BugBox(Box[Bug]):
    label: str


class Aliased(pydantic.BaseModel):
    user_id: int = pydantic.Field(alias="userId")


@dataclass
class Scaled:
    size: int
    factor: InitVar[int] = 1
    total: int = field(init=False, default=0)

    def __post_init__(self, factor):
        self.total = self.size * factor


@dataclass
class Swapped:
    first: int
    second: str

    def __init__(self, second, first):
        self.first, self.second = first, second


@dataclass
class Mixed:
    a: int
    b: int = field(kw_only=True)
    c: list[int] = field(default_factory=list)


class Point(NamedTuple):
    x: int
    y: int = 0


class Ticket(pydantic.BaseModel):
    level: Level
    opened: datetime.date
    votes: int = pydantic.Field(ge=0)


def ask(output, *answers):
    with ScriptedAgent(*answers) as agent:
        return query("Go", output=output, url=agent.url, keep_warm=0), agent.prompts


def schema_in(prompt):
    return json.loads(prompt.rpartition("\n")[2])


DAY = datetime.date(2030, 1, 2)
FITS = [
    (Bug, {"line": 2.0}, Bug(2)),
    (
        Review,
        {"bugs": [{"line": 1}], "level": "low", "_due": "2030-01-02"},
        Review([Bug(1)], Level.LOW, DAY),
    ),
    (Review, {"bugs": [], "level": None}, Review([], None)),
    (
        list[Row],
        [{"name": "a"}, {"name": "b", "size": 1}],
        [{"name": "a"}, {"name": "b", "size": 1.0}],
    ),
    (Tree, {"children": [{"children": []}]}, Tree([Tree([])])),
    (Page[Bug], {"items": [{"line": 1}]}, Page([Bug(1)])),
    (OpenBugs, {"items": [{"line": 1}]}, OpenBugs([Bug(1)])),
    (Book[Bug], {"items": [[{"line": 1}]], "cover": {"line": 2}}, Book([[Bug(1)]], Bug(2))),
    (BugBox, {"content": {"line": 1}, "label": "a"}, {"content": Bug(1), "label": "a"}),
    (Aliased, {"userId": 2**70 + 1}, Aliased(userId=2**70 + 1)),
    (dict[str, Any], {"a": -(10**30) - 1}, {"a": -(10**30) - 1}),
    (dict[datetime.date, int], {"2030-01-02": 2**64 + 1}, {DAY: 2**64 + 1}),
    (Scaled, {"size": 2}, Scaled(2)),
    (Point, {"x": 1}, Point(1)),
    (Point, {"y": 2, "x": 1}, Point(1, 2)),
    (Swapped, {"first": 1, "second": "a"}, Swapped("a", 1)),
    (Mixed, {"a": 1, "b": 2, "c": [3]}, Mixed(1, [3], b=2)),
    (Mixed, {"a": 1, "b": 2}, Mixed(1, b=2)),
    (list[Bug] | list[Bug | int], [{"line": 1}, 2], [Bug(1), 2]),
    (list[datetime.date | str], ["2030-01-02", "soon"], [DAY, "soon"]),
    (
        list[Ticket],
        [{"level": "high", "opened": "2030-01-02", "votes": 0}],
        [Ticket(level=Level.HIGH, opened=DAY, votes=0)],
    ),
    (dict[int, tuple[str, bool]], {"1": ["a", True]}, {1: ("a", True)}),
    (dict[Level, set[int]], {"low": [1]}, {Level.LOW: {1}}),
    (tuple[float | int, ...], [1, 1.5], (1, 1.5)),
    (list[Bug | Point | None], [{"x": 1}, {"line": 1}, None], [Point(1), Bug(1), None]),
    (Literal["yes", "no"], "no", "no"),
    (Decimal, "1.10", Decimal("1.10")),
    (
        datetime.datetime,
        "2030-01-02T03:04:05Z",
        datetime.datetime(2030, 1, 2, 3, 4, 5, tzinfo=datetime.timezone.utc),
    ),
    (dict[str, Any], {"a": [None]}, {"a": [None]}),
    (bool, False, False),
]


@pytest.mark.parametrize(("output", "data", "value"), FITS)
def test_an_answer_becomes_a_value(output, data, value):
    reply, [prompt] = ask(output, json.dumps(data))
    assert repr(reply.value) == repr(value)
    assert pickle.loads(pickle.dumps(reply)).value == value
    assert ask(output, json.dumps(to_dict(reply)["value"]))[0].value == value
    jsonschema.validate(data, schema_in(prompt))


@pytest.mark.parametrize(
    ("output", "answer", "problem"),
    [
        (Bug, '{"line": "1"}', '$.line: expected integer, not "1"'),
        (Bug, '{"line": true}', "expected integer, not true"),
        (Bug, '{"line": 1.5}', "expected integer, not 1.5"),
        (Bug, '{"line": 1e30}', "expected integer"),
        (Bugs, '{"items": [{"line": 3}, "junk"]}', "$.items[1]: expected an object"),
        (Bug, '{"line": 1, "note": null}', "$.note: expected string, not null"),
        (Bug, '{"lines": 1}', "$.line: is missing; $.lines: is not one of the keys (line, note)"),
        (Bug, '{"line": 0}', "line must be positive"),
        (Review, '{"bugs": [{}], "level": "mid"}', "$.bugs[0].line: is missing; $.level: expected"),
        (list[str], '"abc"', "expected an array"),
        (list[float], "[NaN]", "not valid JSON"),
        (Literal[0, 1], "true", "expected one of [0,1]"),
        (tuple[int, int], "[1, 2, 3]", "an array of 2 items"),
        (datetime.date, '"2030-02-30"', "expected a date"),
        (Ticket, '{"level": "low", "opened": "2030-01-02", "votes": "1"}', "$.votes"),
        (Annotated[int, pydantic.Field(gt=5)], "5", "greater than 5"),
        (Tree, '{"children":[' * 450 + "]}" * 450, "nested too deeply"),
        (Tree, ("\n" + '{"children":[' * 505 + "]}" * 505) * 2, "nested too deeply"),
        (list[str], '["a", 1, "b", null]', "$[1]: expected string, not 1; $[3]: expected"),
        (Bug, "I could not find any.", "no JSON value"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_nothing_is_coerced(output, answer, problem):
    with pytest.raises(OutputError) as caught:
        ask(output, answer)
    assert problem in str(caught.value)
    assert caught.value.partial == answer


@pytest.mark.parametrize(
    "answer",
    [
        'Sure!\n```json\n{"line": 2}\n```\nAnything else?',
        '```{"line": 2}```',
        'I found {"line": 2} in {the file} [1], see [this](x) :-[',
        '```json\n{"line": 2}\n```\nI ruled out {"line": 1}.',
        'It is {"line": 2}, so:\n{"line": 2}',
        'It is {"line": 2}.\n```python\nx = (\n{"line": 1}\n)\n```',
        '```json\n{"line": 2}\n```\nYour settings:\n```json\n{"debug": true}\n```',
        '<think>\n{"line": 1}\n{"oh</think>It is {"line": 2}',
    ],
)
def test_the_answer_is_picked_out_of_prose(answer):
    reply, prompts = ask(Bug, answer)
    assert (reply.value, len(prompts)) == (Bug(2), 1)


def test_brackets_and_fences_in_a_string_are_text():
    note = '} ] \\" ```json\n{"line": 1}\n```'
    answer = f"Of [1, 2]:\n```json\n{json.dumps({'line': 2, 'note': note})}\n```\nSee {{x}}."
    assert ask(Bug, answer)[0].value == Bug(2, note)


@pytest.mark.parametrize(
    ("output", "answer", "value"),
    [
        (list[str], '```json\n["a.py"]\n```\nThe result leaves out ["setup.py"].', ["a.py"]),
        (list[str], '```json\n["a.py"]\n```\nWith no match, the result is [].', ["a.py"]),
        (list[int], "```json\n[3, 7]\n```\nEach result is in the range [1, 100].", [3, 7]),
        (list[str], 'They are ["age"], from config["columns"]["all"].', ["age"]),
        (list[Bug], "I found none.\n[]", []),
        (list[Bug], '[{"line": 1}]\nOnce more:\n[{"line": 1}]', [Bug(1)]),
        (int, "I counted 3 files.\n```\n42\n```", 42),
        (bool, "I checked.\n\ntrue", True),
        (Bug | None, "There is none.\n```json\nnull\n```", None),
    ],
)
def test_small_values_in_prose(output, answer, value):
    assert ask(output, answer)[0].value == value


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        (Tree, '{"children": [{"children": []}, {"chil'),
        (Tree, '{"children": [\n{"children": []}\n,], }'),
        (Tree, '{children: [\n{"children": []}\n]}'),
        (Tree, '{"children": []}, "children": [{"children": []}]}'),
        (Bug, '[\n{"line": 1}\n]'),
        (Bug, '{"line": 1}, {"line": 2}'),
        (Bug, '{"line": 2, "note": "as in\n```json\n{"line": 1}\n```\n"}'),
        (Bug, '```json\n{"line": 1}\n```\nNo, rather {"line": 2, "no'),
        (Bug, '```json\n{"line": 1}\n```\nBetter:\n```json\n{"line": "2"}\n```'),
        (list[int], "I could not tell, see [1]."),
        (list[Bug], "To do:\n- [ ] read the code"),
        (list[int], "[[1, 2], [3"),
        (int, "[\n1\n"),
    ],
)
def test_a_fragment_or_a_draft_is_no_answer(output, answer):
    with pytest.raises(OutputError):
        ask(output, answer)


@pytest.mark.parametrize(
    ("output", "answer", "meant"),
    [
        (int, "3\n\nThey are on lines:\n10\n25\n40", 3),
        (list[str], '```json\n{"files": ["a"]}\n```\nIt leaves out ["b"].', ["a"]),
        (int, "There is 1, on line:\n10", 1),
        (list[int], "They are [3, 7].\nRange: [1, 100]", [3, 7]),
        (list[int], "It is [], as none is in [1, 100].", []),
        (list[int], "```json\n[1, 2]\n```\nActually, it is [3, 4].", [3, 4]),
        (Row, 'For example:\n```json\n{"name": "a"}\n```\nHere: {"name": "b"}', {"name": "b"}),
        (Row, '{"name": "b"}\nAnother would be:\n```json\n{"name": "a"}\n```', {"name": "b"}),
        (Any, "```json\n[1, 2]\n```\n```json\n{}\n```", {}),
    ],
)
def test_an_answer_in_doubt_is_asked_for_again(output, answer, meant):
    reply, prompts = ask(output, answer, json.dumps(meant))
    assert (reply.value, len(prompts)) == (meant, 2)


@pytest.mark.parametrize("junk", ["[", '{"', '{"a":', "[1, 2] ", "```\n", " ", '"\\'])
def test_long_junk_is_refused(junk):
    with pytest.raises(OutputError):
        ask(Bug, "So " + junk * 5_000)


def test_a_repair_says_what_is_wrong(stage):
    with stage.script('{"line": "2"}', '{"line": 2}', "Plain.").client() as client:
        assert client.chat("Go", output=Bug).value == Bug(2)
        assert client.chat("More").value is None
        assert client.history()[0].text == "Go"
    first, repair, last = stage.agent.prompts
    assert '$.line: expected integer, not "2"' in repair
    assert last == "More"
    assert schema_in(first)["description"] == "A fault."
    assert schema_in(first)["properties"] == {
        "line": {"type": "integer", "description": "Counted from 1."},
        "note": {"type": "string", "description": "One sentence."},
    }


def test_repairs_are_bounded_and_the_client_goes_on(stage):
    with stage.script("a", "b", "c", '{"line": 1}').client() as client:
        with pytest.raises(OutputError) as caught:
            client.chat("Go", output=Bug)
        assert (caught.value.partial, len(stage.agent.prompts)) == ("c", 3)
        assert client.chat("Go", output=Bug).value == Bug(1)


def test_only_the_last_passage_counts():
    assert ask(Bug, ['{"line": 1}', ToolCall("look", {}), '{"line": 2}'])[0].value == Bug(2)


def test_a_turn_that_is_cut_short_has_no_value():
    with pytest.raises(IncompleteReplyError):
        ask(int, ["12", Stop("max_tokens")])


@pytest.mark.parametrize(
    "output", [complex, list[bytes], Bug(1), {"a": int}, dict[Bug, int], "Bug"]
)
def test_an_unsupported_type_sends_nothing(output):
    with ScriptedAgent() as agent, pytest.raises(TypeError, match="output="):
        query("Go", output=output, url=agent.url)
    assert agent.received == []


def test_a_draft_before_the_last_tool_call_is_no_answer(stage):
    client = stage.script(['{"line": 1}', ToolCall("look", {})], '{"line": 2}').client()
    assert client.chat("Go", output=Bug).value == Bug(2)


def test_a_resumed_history_shows_neither_instructions_nor_repairs(stage):
    call = ToolCall("mcp__py0123abcd__stock", {"a": 1})
    with stage.script([call, "Unsure."], '{"line": 2}', "Bye.").client() as first:
        first.chat("找 bug", output=Bug)
        first.chat("Thanks")
    history = stage.client(session_id=first.session_id).history()
    assert [entry.text for entry in history] == [entry.text for entry in first.history()]
    assert history[0] == first.history()[0]
    assert history[1].content[0]["name"] == "stock"


LETTERS = Annotated[str, pydantic.Field(pattern=r"^\p{L}+$")]


def tidied(kind, mode="before"):
    """A model whose validator has Pydantic check Python values instead of JSON text."""

    def before(cls, data):
        if data.get("count") == 13:
            raise ValueError("count is unlucky")
        return data

    def wrap(cls, data, handler):
        return handler(data)

    validator = pydantic.model_validator(mode=mode)(classmethod(wrap if mode == "wrap" else before))
    return pydantic.create_model(
        "Tidied",
        __config__={"populate_by_name": True},
        __validators__={"tidy": validator},
        item=(kind, ...),
        count=(int, pydantic.Field(0, alias="total")),
    )


@pytest.mark.parametrize("mode", ["before", "wrap"])
@pytest.mark.parametrize(
    ("kind", "data", "value"),
    [
        (datetime.date, "2030-01-02", DAY),
        (int | datetime.date, "2030-01-02", DAY),
        (datetime.timedelta, "P1D", datetime.timedelta(1)),
        (Decimal, "1.50", Decimal("1.50")),
        (uuid.UUID, str(uuid.UUID(int=1)), uuid.UUID(int=1)),
        (Level, "low", Level.LOW),
        (set[LETTERS], ["é"], {"é"}),
        (tuple[int, Annotated[float, pydantic.Field(multiple_of=0.1)]], [1, 0.3], (1, 0.3)),
        (dict[int, str], {"1": "a"}, {1: "a"}),
        (dict[LETTERS, datetime.date], {"é": "2030-01-02"}, {"é": DAY}),
        (Bug, {"line": 1}, Bug(1)),
    ],
)
def test_a_pydantic_validator_does_not_spoil_a_right_answer(mode, kind, data, value):
    assert ask(tidied(kind, mode), json.dumps({"item": data}))[0].value.item == value


@pytest.mark.parametrize(
    ("kind", "data", "problem"),
    [
        (datetime.date, {"item": "2030-01-02", "total": "1"}, "$.total"),
        (datetime.date, {"item": "2030-01-02", "count": "1"}, "'count'"),
        (datetime.date, {"item": "2030-01-02T00:00:00"}, "$.item"),
        (datetime.date, {"item": 0}, "$.item"),
        (bool | datetime.date, {"item": "yes"}, "$.item"),
        (float | Decimal, {"item": "0.10"}, "$.item"),
        (int | LETTERS | set[int], {"item": "12"}, "$.item"),
        (set[int], {"item": ["1"]}, "$.item[0]"),
        (set[int], {"item": [True]}, "$.item[0]"),
        (datetime.date, {"item": "2030-01-02", "count": 13}, "count is unlucky"),
        (tuple[Bug], {"item": [{"line": 0}]}, "line must be positive"),
    ],
)
def test_a_pydantic_validator_lets_no_wrong_answer_in(kind, data, problem):
    with pytest.raises(OutputError) as caught:
        ask(tidied(kind), json.dumps(data))
    assert problem in str(caught.value)


def test_a_union_does_not_make_pydantic_coerce():
    model = pydantic.create_model("Either", item=(int | LETTERS | list[int], ...))
    with pytest.raises(OutputError, match=r"\$\.item"):
        ask(model, '{"item": "12"}')


@dataclass
class Capped:
    limit: int = pydantic.Field(5, le=10)


@attrs.define
class CappedAttrs:
    limit: int = pydantic.Field(5, le=10)


class CappedTuple(NamedTuple):
    limit: int = pydantic.Field(5, le=10)


@pytest.mark.parametrize("output", [Capped, CappedAttrs, CappedTuple])
def test_a_pydantic_field_is_no_default_of_a_plain_class(output):
    with pytest.raises(TypeError, match=r"limit: Annotated\["):
        ask(output, "{}")


def test_a_pydantic_field_is_a_default_where_pydantic_reads_it():
    holder = pydantic.create_model("Holder", capped=(Capped, ...))
    assert ask(holder, '{"capped": {}}')[0].value.capped.limit == 5
