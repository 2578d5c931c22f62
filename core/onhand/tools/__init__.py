"""Tools: the decorator, their schemas, and the dispatch of a model's calls."""

from onhand.tools._call import Middleware, ToolCall
from onhand.tools._result import Image, ToolFailure, ToolResult
from onhand.tools._tool import Tool, tool
from onhand.tools._toolset import Toolset

__all__ = [
    "Image",
    "Middleware",
    "Tool",
    "ToolCall",
    "ToolFailure",
    "ToolResult",
    "Toolset",
    "tool",
]
