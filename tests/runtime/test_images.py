import base64
import json
import sys

import pydantic
import pytest

from pinfold.runtime import (
    Agent,
    AgentRunner,
    AnthropicLLM,
    ConfigError,
    Conversation,
    GeminiLLM,
    Image,
    Message,
    OpenAILLM,
    SessionRunner,
    SQLiteStore,
    Tool,
    mcp_tools,
)
from pinfold.testing import Reply
from support.listed_llm import ListedLLM, calls

PHOTO, SHOT = Image(b"\xff\xd8\xff\xe0 a photo"), Image(b"\x89PNG\r\n\x1a\n a screen")
AGENT = Agent("a", tools=[Tool("shoot", execute=lambda: ["The screen:", SHOT]), Tool("plain", execute=lambda: "text")])
SHOOT = ("shoot", {}), ("plain", {})


async def sent_by(llm, model):
    model.add(Reply(calls=SHOOT), "A cat.")
    assert (await AgentRunner(llm).run(AGENT, "What is it?", images=[PHOTO])).response == "A cat."
    return model.requests[-1].body


async def test_anthropic_gets_image_blocks(model):
    asked, _, results = (await sent_by(AnthropicLLM("m", **model.model_api("anthropic")), model))["messages"]
    source = {"type": "base64", "media_type": "image/jpeg", "data": PHOTO.base64}
    assert asked["content"] == [{"type": "image", "source": source}, {"type": "text", "text": "What is it?"}]
    text, image = results["content"][0]["content"]
    assert (text["text"], image["source"]["data"]) == ("The screen:\n[image]", SHOT.base64)


async def test_responses_gets_input_images(model):
    asked, *_, result, _ = (await sent_by(OpenAILLM("m", api="responses", **model.model_api("openai")), model))["input"]
    assert asked["content"][0] == {"type": "input_image", "image_url": PHOTO.data_url, "detail": "auto"}
    assert result["output"][0]["image_url"] == f"data:image/png;base64,{SHOT.base64}"


async def test_chat_gets_a_tool_s_image_after_all_results(model):
    messages = (await sent_by(OpenAILLM("m", **model.model_api("openai")), model))["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "tool", "user"]
    assert [messages[index]["content"][0]["image_url"]["url"] for index in (0, 4)] == [PHOTO.data_url, SHOT.data_url]


async def test_gemini_gets_inline_data(model):
    asked, _, results, shown = (await sent_by(GeminiLLM("m", **model.model_api("gemini")), model))["contents"]
    inline = [turn["parts"][0]["inlineData"]["data"] for turn in (asked, shown)]
    assert [base64.urlsafe_b64decode(data) for data in inline] == [PHOTO.data, SHOT.data]
    assert len(results["parts"]) == 2


async def test_images_are_stored_with_their_messages(tmp_path):
    result = await AgentRunner(ListedLLM(calls(*SHOOT), "A cat.")).run(AGENT, "", images=[PHOTO])
    for _ in range(2):
        await Conversation("c", "a", store=SQLiteStore(tmp_path / "c.db")).save(result.messages)
    assert await Conversation("c", "a", store=SQLiteStore(tmp_path / "c.db")).load() == result.messages
    adapter = pydantic.TypeAdapter(list[Message])
    assert adapter.validate_json(json.dumps(adapter.dump_python(result.messages, mode="json"))) == result.messages


async def test_an_mcp_tool_gives_its_image_and_says_whether_it_only_reads():
    server = f"""
from mcp.server import MCPServer
from mcp.server.mcpserver import Image
from mcp.types import ToolAnnotations
server = MCPServer("screen", log_level="CRITICAL")
@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def shoot():
    return Image(data={SHOT.data!r}, format="png")
@server.tool()
def click(): ...
server.run()
"""
    async with mcp_tools([sys.executable, "-c", server]) as (shoot, click):
        assert (await shoot.execute(), shoot.read_only, click.read_only) == ([SHOT], True, False)


async def test_a_coding_agent_refuses_images_rather_than_drop_them():
    for options in ({"images": [PHOTO]}, {"history": [Message("user", images=[PHOTO])]}):
        with pytest.raises(ConfigError, match="takes no images"):
            await SessionRunner("mock").run(Agent("a"), "go", **options)


def test_only_an_image_of_a_known_format_and_size_is_taken(tmp_path):
    (tmp_path / "photo.png").write_bytes(PHOTO.data)
    (tmp_path / "notes.png").write_text("no image")
    assert Image.from_path(tmp_path / "photo.png").media_type == "image/jpeg"
    for path, cause in ((tmp_path / "notes.png", "PNG, JPEG"), (tmp_path / "gone", "No such"), ("/dev/zero", "20 MB")):
        with pytest.raises(ConfigError, match=cause):
            Image.from_path(path)
