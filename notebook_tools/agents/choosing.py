"""Turning an agent's `model` argument into a `Model`."""

from pathlib import Path

from notebook_tools.agents.models import MODEL_VARIABLE, Model
from notebook_tools.core.errors import ToolError
from notebook_tools.store.project import environment


def model_for(given: object, root: Path) -> Model:
    """The model that an agent was given, or else the one that the environment names."""
    if isinstance(given, Model):
        return given
    given = given or environment(root).get(MODEL_VARIABLE, "").strip()
    if not given:
        raise ToolError(
            'No model is chosen. Pass model="anthropic:NAME", "openai:NAME", "ollama:NAME" or a pydantic-ai model, '
            f"or set {MODEL_VARIABLE} to such a name. To run without one, pass a ScriptedModel([...])."
        )
    from notebook_tools.agents.providers import ProviderModel

    return ProviderModel(given, root)
