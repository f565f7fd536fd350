"""`openai`: a model behind any server that speaks OpenAI's chat API."""

from __future__ import annotations

import os
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

import ptok
from ptok_curation.model import LanguageModel, Prompt

_OPENAI = "https://api.openai.com/v1"


class ServerOptions(ptok.Options):
    # Options are saved with a run, so a key is named here and never given.
    model: str = Field(min_length=1)
    base_url: str = _OPENAI  # of a compatible server; OpenAI's by default
    key_variable: str | None = None  # OPENAI_API_KEY for OpenAI, and no key for any other server
    temperature: NonNegativeFloat | None = None  # sent with each request
    concurrency: PositiveInt = 8  # requests at once
    retries: NonNegativeInt = 5  # of a request that fails
    timeout: PositiveFloat = 120  # seconds

    @field_validator("base_url")
    @classmethod
    def _holds_no_secret(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or "@" in parts.netloc or parts.query:
            raise ValueError("give an http(s) address with no login or query; see `key_variable`.")
        return url.rstrip("/")


def _part(part: str | ptok.Picture) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": ptok.data_url(part.load(), 2048)}}


class Server(LanguageModel):
    options: ServerOptions

    @property
    def identity(self) -> Any:
        return self.options.model_dump(include={"model", "base_url", "temperature"})

    @property
    def concurrency(self) -> int:
        return self.options.concurrency

    @cached_property
    def _client(self) -> Any:
        from openai import OpenAI

        options = self.options
        variable = options.key_variable or (
            "OPENAI_API_KEY" if options.base_url == _OPENAI else None
        )
        if variable and not os.environ.get(variable):
            raise ptok.InputError(
                f"The key for {options.base_url} is not set in `key_variable`'s variable."
            )
        key = os.environ[variable].strip() if variable else "no-key"
        return OpenAI(
            api_key=key,
            base_url=options.base_url,
            max_retries=options.retries,
            timeout=options.timeout,
        )

    def generate(self, prompt: Prompt, attempt: int) -> str:
        from openai import OpenAIError

        settings = self.options.model_dump(include={"model", "temperature"}, exclude_none=True)
        messages = [{"role": "user", "content": list(map(_part, prompt))}]
        try:
            found = self._client.chat.completions.create(messages=messages, **settings)
        except OpenAIError as error:
            cause = str(error).replace(self._client.api_key, "(the key)")
            raise ptok.InputError(
                f"{self.options.base_url} fails: {cause} Replies so far are cached, so the same "
                "command goes on from here."
            ) from None
        if not getattr(found, "choices", None):
            raise ptok.InputError(f"{self.options.base_url} does not answer as a chat API does.")
        return found.choices[0].message.content or ""
