"""Run a chat template as `apply_chat_template` does, without importing transformers."""

import json
import re
from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

from rlhf_data.core.errors import TokenizerError
from rlhf_data.core.example import Message
from rlhf_data.tokenization.spec import TokenizerSpec

BUILT_IN = """\
{%- set names = {'system': 'System', 'user': 'Human', 'assistant': 'Assistant', 'tool': 'Tool'} %}
{%- if tools and messages[0].role != 'system' %}{{ '\\n\\nSystem: ' + tools | tojson }}{% endif %}
{%- for message in messages %}
    {%- if message.role not in names %}{{ raise_exception('Unknown role: ' + message.role) }}{% endif %}
    {%- set data = message.tool_calls or (tools if loop.first and message.role == 'system' else none) %}
    {{- '\\n\\n' + names[message.role] + ': ' + (message.content or '') }}
    {%- if data %}{{ ('\\n' if message.content else '') + data | tojson }}{% endif %}
    {%- if message.role == 'assistant' %}{{ eos_token or sep_token }}{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '\\n\\nAssistant:' }}{% endif %}"""

# What a template is told that today is. Llama 3 falls back on the same day.
TODAY = datetime(2024, 7, 26)
REASONING = ("reasoning_content", "thinking", "reasoning")
_CLOCK = re.compile(r"""strftime_now\(\s*(["'])([^"'\\]*)\1\s*\)""")

# (messages, add a generation prompt, tools, the row's own template arguments) -> text
Render = Callable[[list[Message], bool, list[Any] | None, dict[str, Any] | None], str]


class Refused(Exception):
    """A row cannot be tokenized. Its arguments are those of `Dropped`, after the line."""


def source_of(spec: TokenizerSpec, tools: bool) -> str:
    """The template that applies, with the clock stopped."""
    templates = spec.facts.templates
    name = "tool_use" if tools and "tool_use" in templates else "default"
    if name not in templates:
        raise TokenizerError(
            f"The tokenizer has the chat templates {', '.join(templates)}. Give one as --chat-template."
        )
    if templates[name] == BUILT_IN and not {"eos_token", "sep_token"} & spec.facts.named_tokens.keys():
        raise no_eos()
    return _stop_clock(templates[name])


def no_eos() -> TokenizerError:
    return TokenizerError(
        "The tokenizer has no EOS token to end a response with. Name one, as in "
        """--tokenizer-kwargs '{"eos_token": "</s>"}'."""
    )


def renderer(spec: TokenizerSpec, settings_kwargs: dict[str, Any], reference: bool) -> Render:
    """With `reference`, transformers renders."""

    def render(messages: list[Message], generate: bool, tools: list[Any] | None, kwargs: dict[str, Any] | None) -> str:
        source = source_of(spec, bool(tools))
        template = compiled(source)
        values = {"tools": tools or None, **settings_kwargs, **(kwargs or {}), "add_generation_prompt": generate}
        try:
            if reference:
                return spec.reference.apply_chat_template(messages, chat_template=source, tokenize=False, **values)
            messages = [message if len(message) == 2 else _with_aliases(message) for message in messages]
            return template.render({"documents": None, **spec.facts.named_tokens, **values, "messages": messages})
        except Exception as error:  # a template can raise anything that Python can
            raise Refused("template_error", str(error) or type(error).__name__) from None

    return render


@cache
def compiled(source: str) -> Any:
    import jinja2

    try:
        return environment().from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise TokenizerError(f"The chat template has an error in line {error.lineno}: {error.message}") from None


@cache
def environment() -> Any:
    """Templates come from strangers, so they run in Jinja's sandbox."""
    from jinja2 import ext, nodes, sandbox, utils

    class Generation(ext.Extension):
        """Accepts `{% generation %}`. Masks do not depend on it."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))

    class Namespace(utils.Namespace):
        def __setitem__(self, name: str, value: Any) -> None:
            super().__setitem__(_public(name), value)

    def tojson(value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, **rest: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, **rest)

    def to_dict(*args: Any, **kwargs: Any) -> dict[Any, Any]:
        return dict(*args, **kwargs)

    def namespace(*args: Any, **kwargs: Any) -> Any:
        return Namespace({_public(name): value for name, value in dict(*args, **kwargs).items()})

    # Functions stand in for the classes `dict` and `namespace`, whose attributes lead out of the sandbox.
    to_dict.fromkeys = dict.fromkeys  # type: ignore[attr-defined]
    made = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    made.filters["tojson"] = tojson
    made.globals.update(
        raise_exception=_raise, strftime_now=lambda form: TODAY.strftime(form), dict=to_dict, namespace=namespace
    )
    return made


def _raise(message: str) -> NoReturn:
    raise ValueError(message)


def _public(name: str) -> str:
    if str(name).startswith("_"):
        raise ValueError(f"A chat template may not set the attribute {name}.")
    return name


@cache
def _stop_clock(source: str) -> str:
    """transformers' own clock cannot be replaced, so the date is written into the template."""
    return _CLOCK.sub(lambda call: repr(TODAY.strftime(call[2])), source)


def _with_aliases(message: Message) -> Message:
    """Templates look for reasoning under two names."""
    reasoning = next((message[name] for name in REASONING if name in message), None)
    return message if reasoning is None else {"thinking": reasoning, **message, "reasoning_content": reasoning}
