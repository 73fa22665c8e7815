"""Finding the models that are set up here. Only servers on this machine are contacted, to list their models."""

import json
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

from notebook_tools.agents.models import MODEL_VARIABLE, OLLAMA
from notebook_tools.core.addresses import is_loopback
from notebook_tools.core.extras import require
from notebook_tools.store.project import environment

HOW_TO_GET_ONE = """No model is set up yet. Any of these will do:

1. Free, on this computer: install Ollama from ollama.com, and run `ollama pull qwen3:4b` in a terminal.
2. Another local server, such as LM Studio: put `OPENAI_BASE_URL=http://localhost:1234/v1` in the project's `.env`.
3. A provider's model: put `ANTHROPIC_API_KEY=...` or `OPENAI_API_KEY=...` in that file."""

_KEYS = {
    "anthropic": "ANTHROPIC_API_KEY",
    "openai": "OPENAI_API_KEY",
    "google": "GOOGLE_API_KEY",
    "mistral": "MISTRAL_API_KEY",
    "groq": "GROQ_API_KEY",
    "deepseek": "DEEPSEEK_API_KEY",
}


def available_models(root: Path) -> dict[str, list[str]]:
    """Names for `model=`, grouped by source: the chosen model, local servers, then each provider that has a key."""
    require("pydantic_ai", "models")
    from pydantic_ai.models import known_model_names

    settings = environment(root)
    groups = {
        "Chosen": [name] if (name := settings.get(MODEL_VARIABLE, "").strip()) else [],
        "Ollama": _local_models("ollama", settings.get("OLLAMA_BASE_URL") or OLLAMA, settings.get("OLLAMA_API_KEY")),
        "Local server": _local_models(
            "openai-chat", settings.get("OPENAI_BASE_URL", ""), settings.get("OPENAI_API_KEY")
        ),
    }
    for provider, key in _KEYS.items():
        if settings.get(key) and not (provider == "openai" and groups["Local server"]):
            groups[provider] = [name for name in known_model_names() if name.startswith(f"{provider}:")]
    return {group: names for group, names in groups.items() if names}


def free_choice(groups: Mapping[str, list[str]]) -> str:
    """The model to preselect: the chosen one, or else a local one. A paid model is never picked automatically."""
    return next((groups[group][0] for group in ("Chosen", "Ollama", "Local server") if group in groups), "")


def _local_models(provider: str, url: str, key: str | None) -> list[str]:
    with suppress(OSError, HTTPException, ValueError, LookupError, TypeError):
        if is_loopback(urlsplit(url).hostname or ""):
            request = Request(f"{url.rstrip('/')}/models", headers={"Authorization": f"Bearer {key}"} if key else {})
            with build_opener(ProxyHandler({})).open(request, timeout=1) as reply:
                return [f"{provider}:{model['id']}" for model in json.load(reply)["data"] if "embed" not in model["id"]]
    return []
