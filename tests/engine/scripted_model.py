"""A checkpoint that plays an agent's model: it calls a tool until it has been asked for a summary, and then ends.

Its next token depends only on the last one. The chat template ends each prompt with a cue, and a cue leads to one
token that holds a whole reply.
"""

import json

import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from dev.setup import small_models

SUMMARY, DONE, COMMAND = "The mock has counted for long enough.", "The mock is done.", "seq 100 600"


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


REPLIES = {
    "Bash": call("Bash", command=COMMAND),
    "exec_command": call("exec_command", cmd=COMMAND),
    "summary": f"<summary>{SUMMARY}</summary>",
    "done": DONE,
}
TEMPLATE = r"""
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor -%}
{%- for message in messages %}{{ message.role }}: {{ message.content }}{{ message.tool_calls or "" }}{% endfor -%}
{%- set shell = (tools or []) | map(attribute="function.name") | select("in", ["Bash", "exec_command"]) | first -%}
{%- set last = messages[-2:] | map(attribute="content") | join -%}
{%- if "create a detailed summary" in last or "handoff summary" in last %}<cue summary>
{%- elif not shell or "counted for long enough" in messages | map(attribute="content") | join %}<cue done>
{%- else %}<cue {{ shell }}>{% endif -%}
{#- Hermes' dialect: <tool_call>{"name": ... -#}
"""


def write_model(folder, context):
    tokenizer = AutoTokenizer.from_pretrained(
        small_models.CHAT, revision=small_models.REVISIONS[small_models.CHAT]
    )
    cues = [f"<cue {name}>" for name in REPLIES]
    tokenizer.add_tokens([*cues, *REPLIES.values()])
    tokenizer.chat_template, tokenizer.model_max_length = TEMPLATE, context
    size = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    end = tokenizer.eos_token_id
    config = LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=context, eos_token_id=end, **size)
    model = LlamaForCausalLM(config).requires_grad_(False)
    for parameter in model.model.layers.parameters():
        parameter.zero_()
    inputs, outputs, basis = model.model.embed_tokens.weight, model.lm_head.weight.zero_(), torch.eye(32)
    inputs[:], outputs[end] = basis[0], 10 * basis[0]
    for index, pair in enumerate(zip(cues, REPLIES.values(), strict=True), 1):
        cue, reply = tokenizer.convert_tokens_to_ids(list(pair))
        inputs[cue], outputs[reply] = basis[index], 10 * basis[index]
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
