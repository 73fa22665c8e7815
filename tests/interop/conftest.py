import pytest


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    """The frameworks would otherwise send traces, wherever the environment has a key for that."""
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
