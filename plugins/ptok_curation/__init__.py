"""Language models that curate questions, and the commands that use them on real pictures."""

import ptok


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    add = registry.add
    add("language-model", "openai", "ptok_curation.server:Server", "any OpenAI-compatible server")
    add("language-model", "local", "ptok_curation.local:Local", "a transformers chat model")
    add("command", "curate-motion", "ptok_curation.commands:motion", "camera motion to prompts")
    add("command", "curate-paths", "ptok_curation.commands:paths", "paths on top-down pictures")
