"""A tool for demonstrations and tests."""

from pydantic import BaseModel, Field

from notebook_tools.builtin.base import StockTool
from notebook_tools.core.definition import ToolPermission


class EchoInput(BaseModel):
    message: str = Field(description="The text to return.", max_length=1_000_000)


class EchoOutput(BaseModel):
    echoed: str


class EchoTool(StockTool):
    """Return a message unchanged."""

    name = "echo"
    action = "read"
    permissions = (ToolPermission.NONE,)
    timeout = 10
    input_model = EchoInput
    output_model = EchoOutput

    def run(self, input: EchoInput) -> EchoOutput:
        return EchoOutput(echoed=input.message)
