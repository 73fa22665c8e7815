"""A conversation with an agent. The card, the gallery, `agent.chat()` and the command are all views of this."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from notebook_tools import delegates
from notebook_tools.agents.choosing import model_for
from notebook_tools.agents.interrupts import Interrupts
from notebook_tools.agents.loop import Loop
from notebook_tools.agents.run import AgentError, Message, Run
from notebook_tools.agents.trace import Watcher
from notebook_tools.agents.wording import transcript
from notebook_tools.core.errors import ToolError
from notebook_tools.core.loops import at_once

if TYPE_CHECKING:
    from notebook_tools.agents.agent import Agent

Surroundings = Callable[[], AbstractContextManager[Any]]


@dataclass
class Question:
    """One question that the person asked, with its answers.

    Attributes:
        before: The messages of the conversation before this question.
        answers: A run for each time that the question was asked, including runs that failed.
    """

    prompt: str
    before: list[Message]
    answers: list[Run] = field(default_factory=list)


class Chat:
    """A conversation with an agent. Display it in a notebook, or call `ask`.

    Attributes:
        model: The model to use instead of the agent's own, unless this is None.
        questions: The conversation so far.
    """

    def __init__(self, agent: "Agent") -> None:
        self.agent, self.model, self.questions = agent, None, list[Question]()
        self.interrupts: Interrupts | None = None

    model: Any

    def ask(self, prompt: str, watcher: Watcher | None = None) -> Run:
        """Ask the next question and return its run. A run that fails or is interrupted is returned, not raised."""
        return at_once(self.answer(self.new_question(prompt), watcher, blocking=True))

    def ask_again(self, watcher: Watcher | None = None) -> Run:
        """Ask the last question again, with the tools as they are now. Both answers are kept."""
        if not self.questions:
            raise ToolError("Nothing has been asked yet.")
        return at_once(self.answer(self.questions[-1], watcher, blocking=True))

    def new_question(self, prompt: str) -> Question:
        """Make a question that continues from the latest answer. If the last question got no reply, it is left out."""
        if not prompt.strip():
            raise ToolError("Type a question first.")
        last = self.questions[-1] if self.questions else Question("", [])
        messages = last.answers[-1].messages if last.answers else []
        return Question(prompt, messages if len(messages) > len(last.before) + 1 else last.before)

    async def answer(
        self,
        question: Question,
        watcher: Watcher | None,
        *,
        blocking: bool,
        around_sync_calls: Surroundings = nullcontext,
    ) -> Run:
        """Run the agent on a question, with its text streaming. `interrupts` can stop it meanwhile."""
        if self.interrupts is not None:
            raise ToolError("The model is still answering. Wait for it, or stop it.")
        model = model_for(self.model or self.agent.model, self.agent.root)
        loop = Loop(self.agent, model, question.before, watcher or False, blocking=blocking)
        loop.streams, loop.around_sync_calls, self.interrupts = True, around_sync_calls, loop.interrupts
        try:
            await loop.run(question.prompt)
        except BaseException as error:
            if loop.result is None or not (
                isinstance(error, AgentError | KeyboardInterrupt) or loop.interrupts.is_requested
            ):
                raise
        finally:
            self.interrupts = None
        assert loop.result is not None
        if not question.answers:
            self.questions.append(question)
        question.answers.append(loop.result)
        return loop.result

    def transcript(self) -> str:
        """The conversation as plain text, masked as traces are."""
        return "\n\n".join(transcript(run.trace) for question in self.questions for run in question.answers)

    def __repr__(self) -> str:
        return f"<Chat with {self.agent.name}: call .ask(prompt), or display it in a notebook>"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        if "ipykernel" not in sys.modules:
            return {}
        return delegates.chat_mimebundle(self)
