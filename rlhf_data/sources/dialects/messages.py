"""Chat messages in any usual form, as those that transformers' templates take."""

import json
import re
from typing import Any

from rlhf_data.core.example import Message
from rlhf_data.sources.dialects.values import Unfit, bounded, shown, structure_in, structure_of, text_of

_ROLE_NAMES = {
    "user": "user human prompter",
    "assistant": "assistant gpt bot model ai chatgpt bard bing chatbot",
    "system": "system developer",
    "tool": "tool observation function function_response tool_response ipython",
}
ROLES = {name: role for role, names in _ROLE_NAMES.items() for name in names.split()}
_CALLERS = ("function_call", "tool_call")  # ShareGPT's roles for an assistant's turn that is a call
_ROLE_KEYS = ("role", "from", "speaker")
_CONTENT_KEYS = ("content", "value", "text", "parts")
_MEDIA_KEYS = ("image", "images", "image_url", "audio", "video")
_MEANING = ("role", "content", "tool_calls", "reasoning_content")
ASSISTANT = "\nAssistant:"
_TURN = re.compile(r"(?:\n\n|\r\n\r\n)(Human|Assistant): ?")


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and any(key.lower() in _ROLE_KEYS for key in value)


def messages_of(value: Any, name: str) -> list[Message]:
    """One message or a list of them."""
    if type(value) is dict:
        if "messages" not in value:
            return [_message(value, name)]
        value = value["messages"]
    if type(value) is not list:
        raise Unfit("malformed", f"{name} is {shown(value)}, not a list of messages")
    return [_message(item, name) for item in value]


def _message(item: Any, name: str) -> Message:
    if type(item) is not dict:
        raise Unfit("malformed", f"{name} holds {shown(item)} where a message should be")
    if len(item) == 2:  # nearly all of them
        try:
            if "role" in item:
                if ROLES[item["role"]] == item["role"] and type(item["content"]) is str:
                    return item
            elif type(item["value"]) is str:
                return {"role": ROLES[item["from"]], "content": item["value"]}
        except (KeyError, TypeError):
            pass

    known = _ROLE_KEYS + _CONTENT_KEYS
    rest = {key.lower() if key.lower() in known else key: value for key, value in item.items() if value is not None}
    speaker = next((rest.pop(key) for key in _ROLE_KEYS if key in rest), None)
    content = next((rest.pop(key) for key in _CONTENT_KEYS if key in rest), None)
    if type(speaker) is not str or not speaker.strip():
        raise Unfit("malformed", f"a message in {name} has no role")
    if any(rest.get(key) for key in _MEDIA_KEYS):
        raise Unfit("not_text", f"a message in {name} holds an image, audio or video")

    calls = [rest.pop("tool_calls", None), rest.pop("function_call", None)]
    if speaker.strip().lower() in _CALLERS:
        speaker, calls, content = "assistant", [content], ""
    calls = [_call(call, name) for group in calls for call in _listed(group, f"a tool call in {name}")]
    role = ROLES.get(speaker.strip().lower(), speaker)
    if type(content) is list and not (role == "tool" and not all(map(_is_part, content))):
        content = _joined(content, rest, name)
    elif role == "tool" and isinstance(content, dict | list):
        content = json.dumps(bounded(content, name), ensure_ascii=False)
    elif content is None and (calls or "reasoning_content" in rest or "refusal" in rest):
        content = rest.pop("refusal", "")
    message = {"role": role, "content": text_of(content, f"a message's content in {name}"), **bounded(rest, name)}
    return {**message, "tool_calls": calls} if calls else message


def _is_part(part: Any) -> bool:
    return type(part) is dict and part.get("type") in ("text", *_MEDIA_KEYS)


def _joined(parts: list[Any], rest: dict[str, Any], name: str) -> str:
    """The text of a list of parts. Reasoning among them goes to `rest`."""
    texts = []
    for part in parts:
        kind = (part.get("type") or "text") if type(part) is dict else None
        if type(part) is str:
            texts.append(part)
        elif kind in ("text", "input_text", "output_text") and not any(part.get(key) for key in _MEDIA_KEYS):
            texts.append(text_of(part.get("text", part.get("content")), f"a part's text in {name}"))
        elif kind in ("thinking", "reasoning"):
            thought = text_of(part.get("thinking") or part.get("text"), f"a part's reasoning in {name}")
            rest["reasoning_content"] = text_of(rest.get("reasoning_content", ""), "reasoning_content") + thought
        else:
            what = "an image, audio or video" if kind == "text" else f"a part of type {shown(kind)}"
            raise Unfit("not_text", f"a message in {name} holds {what}")
    return "".join(texts)


def _listed(value: Any, name: str) -> list[Any]:
    """One object or a list of them, maybe spelt as a string."""
    if type(value) is str and value.lstrip().startswith("{"):
        value = structure_of(value, name, dict)
    return [value] if type(value) is dict else structure_of(value, name, list) or []


def _call(call: Any, name: str) -> dict[str, Any]:
    function = call.get("function") or call if type(call) is dict else None
    if type(function) is not dict or type(function.get("name")) is not str:
        raise Unfit("malformed", f"a tool call in {name} names no function")
    arguments = function.get("arguments", function.get("parameters"))
    if type(arguments) is str and (parsed := structure_in(arguments)) is not None:
        arguments = parsed  # what does not parse stays as it is: a rejected reply may be wrong in just that way
    made = {"type": "function", "function": {"name": function["name"], "arguments": bounded(arguments or {}, name)}}
    return made if call.get("id") is None else {"id": text_of(call["id"], "a tool call's id"), **made}


def tools_of(value: Any) -> list[Any] | None:
    tools = [structure_of(tool, "a tool", dict) for tool in _listed(value, "tools")]
    return bounded([tool for tool in tools if tool], "tools") or None


def history_of(value: Any) -> list[Message]:
    """Earlier turns: messages, `[user, assistant]` pairs, or a transcript."""
    if type(value) is str and is_transcript(value):
        return transcript_of(value)
    turns = []
    for item in structure_of(value, "history", list) or ():
        if type(item) is list and len(item) == 2:
            turns += [user(text_of(item[0], "a turn in history")), assistant(text_of(item[1], "a turn in history"))]
        else:
            turns.append(_message(item, "history"))
    return turns


def user(content: str) -> Message:
    return {"role": "user", "content": content}


def assistant(content: str) -> Message:
    return {"role": "assistant", "content": content}


def is_transcript(value: Any) -> bool:
    """Whether this is a dialogue in Anthropic's HH form. Editors strip its opening line breaks."""
    return type(value) is str and value[:16].lstrip().startswith("Human:") and _has_reply(value)


def _has_reply(text: str) -> bool:
    return "\n" + ASSISTANT in text or "\n\r" + ASSISTANT in text


def transcript_of(text: str) -> list[Message]:
    _, *parts = _TURN.split("\n\n" + text.lstrip())
    return [{"role": ROLES[who.lower()], "content": said} for who, said in zip(parts[::2], parts[1::2], strict=True)]


def same(first: Message, second: Message) -> bool:
    """Whether two messages say the same. Arena data gives each copy its own ids and token counts."""
    return first == second or all(first.get(key) == second.get(key) for key in _MEANING)


def shared_turns(first: list[Message], second: list[Message]) -> int:
    count = 0
    for ours, theirs in zip(first, second, strict=False):
        if not same(ours, theirs):
            break
        count += 1
    return count
