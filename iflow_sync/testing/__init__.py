"""A scripted agent, for testing code that uses `Client` without a model."""

from ._agent import ScriptedAgent
from ._steps import (
    CallTool,
    Delay,
    Echo,
    Exit,
    Fail,
    Hang,
    Plan,
    Raw,
    Request,
    Step,
    Stop,
    Text,
    Thought,
    Tokens,
    ToolCall,
    Update,
)

__all__ = [
    "CallTool",
    "Delay",
    "Echo",
    "Exit",
    "Fail",
    "Hang",
    "Plan",
    "Raw",
    "Request",
    "ScriptedAgent",
    "Step",
    "Stop",
    "Text",
    "Thought",
    "Tokens",
    "ToolCall",
    "Update",
]
