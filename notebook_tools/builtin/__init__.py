"""The stock tools. Their guards on code, paths and addresses apply however a tool is called."""

from notebook_tools.builtin.code import BashTool, RunPyTool
from notebook_tools.builtin.echo import EchoTool
from notebook_tools.builtin.files import FileReadTool, FileWriteTool
from notebook_tools.builtin.web import HttpGetTool
from notebook_tools.tools.tool import Tool

__all__ = ["BashTool", "EchoTool", "FileReadTool", "FileWriteTool", "HttpGetTool", "RunPyTool", "stock_tools"]


def stock_tools() -> list[Tool]:
    """One new instance of each, with its defaults and the working directory as its root."""
    return [EchoTool(), FileReadTool(), FileWriteTool(), HttpGetTool(), BashTool(), RunPyTool()]
