"""Synthetic quantised models of one layer: the checkpoint, vLLM's model of it, and what float64 makes of it."""

import importlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from vllm_gfx_card.quantized_weights import Format, Matrix, matrix
from vllm_gfx_card.reference import normal

LAYER, VOCABULARY = "model.layers.0", 64
# vLLM's linear layers, and the checkpoint's that each is made of.
FUSED = {
    "self_attn.qkv_proj": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "self_attn.o_proj": ("self_attn.o_proj",),
    "mlp.gate_up_proj": ("mlp.gate_proj", "mlp.up_proj"),
    "mlp.down_proj": ("mlp.down_proj",),
}
CLASSES = {"qwen3": "Qwen3ForCausalLM", "qwen3_moe": "Qwen3MoeForCausalLM", "gpt_oss": "GptOssForCausalLM"}
BIASED = FUSED["self_attn.qkv_proj"]


def vllm(module: str) -> Any:
    return importlib.import_module(f"vllm.{module}")


@dataclass(frozen=True)
class Checkpoint:
    format: Format
    hidden: int = 256
    intermediate: int = 128
    heads: int = 2
    kv_heads: int = 1
    head_size: int = 64
    experts: int = 0
    top_k: int = 2
    dtype: torch.dtype = torch.float16

    def config(self) -> dict[str, Any]:
        moe = {"num_experts": self.experts, "num_experts_per_tok": self.top_k, "norm_topk_prob": True}
        return {
            "architectures": ["Qwen3MoeForCausalLM" if self.experts else "Qwen3ForCausalLM"],
            "model_type": "qwen3_moe" if self.experts else "qwen3",
            "hidden_size": self.hidden,
            "intermediate_size": self.intermediate,
            **({**moe, "moe_intermediate_size": self.intermediate} if self.experts else {}),
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_size,
            "attention_bias": True,
            "num_hidden_layers": 1,
            "vocab_size": VOCABULARY,
            "max_position_embeddings": 128,
            "tie_word_embeddings": True,
            "dtype": str(self.dtype).removeprefix("torch."),
            "quantization_config": self.format.config(),
        }

    @cached_property
    def matrices(self) -> dict[str, Matrix]:
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        shapes = {f"self_attn.{name}_proj": (keys, self.hidden) for name in "kv"}
        shapes |= {"self_attn.q_proj": (queries, self.hidden), "self_attn.o_proj": (self.hidden, queries)}
        for mlp in [f"mlp.experts.{index}" for index in range(self.experts)] or ["mlp"]:
            shapes |= {f"{mlp}.{name}_proj": (self.intermediate, self.hidden) for name in ("gate", "up")}
            shapes[f"{mlp}.down_proj"] = self.hidden, self.intermediate
        return {name: self.matrix(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}

    def matrix(self, *shape: int, seed: int) -> Matrix:
        form = self.format
        return matrix(
            *shape,
            group=form.group,
            zeros=form.zeros,
            kind=form.kind,
            dtype=self.dtype,
            seed=seed,
            order_seed=0 if form.act_order and form.method == "gptq" else None,
        )

    def bias(self, name: str) -> torch.Tensor:
        rows = len(self.matrices[name].values)
        return normal(rows, seed=sum(name.encode())).to(self.dtype) * (name in BIASED)

    def tokens(self, count: int, size: float = 1, seed: int = 0) -> torch.Tensor:
        """Activations. The router takes its logits from the first few, and no two of those are close."""
        x = normal(count, self.hidden, seed=seed) * size
        x[:, : self.experts] = x[:, : self.experts].argsort() / 4
        return x.to(self.dtype)

    def tensors(self) -> dict[str, torch.Tensor]:
        layer = {
            f"{name}_layernorm.weight": torch.ones(self.hidden).to(self.dtype)
            for name in ("input", "post_attention")
        }
        layer |= {f"self_attn.{name}_norm.weight": torch.ones(self.head_size).to(self.dtype) for name in "qk"}
        layer |= (
            {"mlp.gate.weight": torch.eye(self.experts, self.hidden).to(self.dtype)} if self.experts else {}
        )
        for name, each in self.matrices.items():
            layer |= {f"{name}.{part}": tensor for part, tensor in self.format.tensors(each).items()}
            layer |= {f"{name}.bias": self.bias(name)} if name in BIASED else {}
        return {
            "model.embed_tokens.weight": torch.ones(VOCABULARY, self.hidden).to(self.dtype),
            "model.norm.weight": torch.ones(self.hidden).to(self.dtype),
            **{f"{LAYER}.{name}": tensor for name, tensor in layer.items()},
        }

    def inputs(self, fused: str) -> int:
        return self.matrices[FUSED[fused][0]].values.size(1)

    def linear(self, fused: str, x: torch.Tensor) -> torch.Tensor:
        parts = [x.double() @ self.matrices[name].exact().T + self.bias(name) for name in FUSED[fused]]
        return torch.cat(parts, dim=-1)

    def moe(self, x: torch.Tensor) -> torch.Tensor:
        x, out = x.double(), torch.zeros(x.shape, dtype=torch.float64)
        logits, choices = x[:, : self.experts].topk(self.top_k)
        shares = torch.zeros(len(x), self.experts).double().scatter(1, choices, logits.softmax(-1))
        for index in choices.unique().tolist():
            out += shares[:, index, None] * self.expert(index, x)
        return out

    def expert(self, index: int, x: torch.Tensor) -> torch.Tensor:
        gate, up, down = (
            self.matrices[f"mlp.experts.{index}.{name}_proj"].exact() for name in ("gate", "up", "down")
        )
        return (torch.nn.functional.silu(x @ gate.T) * (x @ up.T)) @ down.T


@dataclass(frozen=True)
class WithSharedExpert(Checkpoint):
    """As in Qwen3.5's 4-bit checkpoints, the shared expert and its gate keep 16 bits. It needs AWQ."""

    shared: int = 64

    def config(self) -> dict[str, Any]:
        kept = self.format.config() | {"modules_to_not_convert": ["shared_expert", "mlp.gate"]}
        return super().config() | {
            "shared_expert_intermediate_size": self.shared,
            "quantization_config": kept,
        }

    @cached_property
    def plain(self) -> dict[str, torch.Tensor]:
        shapes = {f"shared_expert.{name}_proj": (self.shared, self.hidden) for name in ("gate", "up")}
        shapes |= {
            "shared_expert.down_proj": (self.hidden, self.shared),
            "shared_expert_gate": (1, self.hidden),
        }
        return {
            name: (normal(*shape, seed=seed) * shape[1] ** -0.5).to(self.dtype)
            for seed, (name, shape) in enumerate(shapes.items(), 100)
        }

    def tensors(self) -> dict[str, torch.Tensor]:
        return super().tensors() | {f"{LAYER}.mlp.{name}.weight": each for name, each in self.plain.items()}

    def shared_expert(self, x: torch.Tensor) -> torch.Tensor:
        gate, up, down, share = (each.double().T for each in self.plain.values())
        x = x.double()
        return torch.sigmoid(x @ share) * ((torch.nn.functional.silu(x @ gate) * (x @ up)) @ down)

    def moe(self, x: torch.Tensor) -> torch.Tensor:
        return super().moe(x) + self.shared_expert(x)


class Unquantised(WithSharedExpert):
    """The same values, all in 16 bits."""

    def config(self) -> dict[str, Any]:
        return {key: value for key, value in super().config().items() if key != "quantization_config"}

    def tensors(self) -> dict[str, torch.Tensor]:
        own = {f"{LAYER}.{name}.weight": each.exact().to(self.dtype) for name, each in self.matrices.items()}
        return own | {
            name: each for name, each in super().tensors().items() if name.endswith((".weight", ".bias"))
        }


@dataclass(frozen=True)
class GptOss(Checkpoint):
    """Its experts alone are quantised. They have biases, and their gates and values alternate."""

    def config(self) -> dict[str, Any]:
        ignored = {"ignore": ["lm_head", "re:.*router$", "re:.*attn.*"]}
        return super().config() | {
            "architectures": ["GptOssForCausalLM"],
            "model_type": "gpt_oss",
            "num_local_experts": self.experts,
            "tie_word_embeddings": False,
            "quantization_config": self.format.config() | ignored,
        }

    @cached_property
    def stacks(self) -> dict[str, tuple[list[Matrix], torch.Tensor]]:
        """Each product's matrices and biases."""
        shapes = {"w13": (2 * self.intermediate, self.hidden), "w2": (self.hidden, self.intermediate)}
        return {
            name: (
                [self.matrix(*shape, seed=len(name) * self.experts + each) for each in range(self.experts)],
                normal(self.experts, shape[0], seed=len(name)).to(self.dtype),
            )
            for name, shape in shapes.items()
        }

    def tensors(self) -> dict[str, torch.Tensor]:
        mlp = {
            "router.weight": torch.eye(self.experts, self.hidden),
            "router.bias": torch.zeros(self.experts),
        }
        for name, (matrices, biases) in self.stacks.items():
            stored = [
                self.format.tensors(each) | {"bias": bias}
                for each, bias in zip(matrices, biases, strict=True)
            ]
            for part in stored[0].keys() - {"weight_shape"}:
                if self.format.method == "mxfp4":
                    projection = "gate_up_proj" if name == "w13" else "down_proj"
                    mlp[f"experts.{projection}_{part}"] = torch.stack([each[part] for each in stored])
                else:
                    mlp |= {f"experts.{n}.{name}_{part}": each[part].clone() for n, each in enumerate(stored)}
        return self.other_tensors() | {f"{LAYER}.mlp.{name}": tensor for name, tensor in mlp.items()}

    def other_tensors(self) -> dict[str, torch.Tensor]:
        """No test reads these, but a checkpoint that lacks them is refused."""
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        shapes: dict[str, tuple[int, ...]] = {f"{LAYER}.self_attn.sinks": (self.heads,)}
        for name in ("model.norm", f"{LAYER}.input_layernorm", f"{LAYER}.post_attention_layernorm"):
            shapes[f"{name}.weight"] = (self.hidden,)
        for name in ("model.embed_tokens", "lm_head"):
            shapes[f"{name}.weight"] = VOCABULARY, self.hidden
        for name, rows in {"q": queries, "k": keys, "v": keys, "o": self.hidden}.items():
            shapes[f"{LAYER}.self_attn.{name}_proj.weight"] = rows, queries if name == "o" else self.hidden
            shapes[f"{LAYER}.self_attn.{name}_proj.bias"] = (rows,)
        return {name: torch.ones(shape, dtype=self.dtype) for name, shape in shapes.items()}

    def expert(self, index: int, x: torch.Tensor) -> torch.Tensor:
        def project(name: str, x: torch.Tensor) -> torch.Tensor:
            matrices, biases = self.stacks[name]
            return x @ matrices[index].exact().T + biases[index]

        both = project("w13", x)
        gate, up = both[..., ::2].clamp(max=7), both[..., 1::2].clamp(-7, 7)
        return project("w2", (up + 1) * gate * torch.sigmoid(1.702 * gate))


@dataclass(frozen=True)
class Model:
    whole: Any
    config: Any

    @property
    def layer(self) -> Any:
        return self.whole.get_submodule(LAYER)

    def linear(self, fused: str, x: torch.Tensor) -> torch.Tensor:
        out: torch.Tensor = self.layer.get_submodule(fused)(x)[0]
        return out

    @contextmanager
    def stepping(self, tokens: int) -> Iterator[None]:
        with vllm("forward_context").set_forward_context(None, self.config, num_tokens=tokens):
            yield

    def moe(self, x: torch.Tensor) -> torch.Tensor:
        with self.stepping(len(x)):
            out: torch.Tensor = self.layer.mlp(x)
        return out


def register_overrides() -> None:
    """As a worker does before it builds a model."""
    vllm("platforms").current_platform.register_triton_kernel_overrides()


def start_as_one_worker(device: str) -> None:
    register_overrides()
    if torch.distributed.is_initialized():
        return
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group(
        "gloo", store=torch._C._distributed_c10d.HashStore(), rank=0, world_size=1
    )
    vllm("distributed").init_distributed_environment(world_size=1, rank=0, local_rank=0, backend="gloo")
    vllm("distributed").initialize_model_parallel(backend="gloo")
    vllm("distributed").get_tp_group().device = torch.device(device)
    vllm("v1.worker.workspace").init_workspace_manager(torch.device(device))
    # vLLM would start a process to inspect a class that it knows only by name.
    for module, name in CLASSES.items():
        models = vllm("model_executor.models")
        models.ModelRegistry.register_model(name, getattr(vllm(f"model_executor.models.{module}"), name))


def load(
    checkpoint: Checkpoint,
    device: str,
    tensors: dict[str, torch.Tensor] | None = None,
    quantization: str | None = None,
    **settings: Any,
) -> Model:
    """Write the checkpoint, or other `tensors` in its place, and load it as a worker does."""
    configs = vllm("config")
    with configs.set_current_vllm_config(configs.VllmConfig()):
        start_as_one_worker(device)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(checkpoint.config()))
        save_file(tensors or checkpoint.tensors(), Path(folder, "model.safetensors"))
        config = configs.VllmConfig(
            model_config=configs.ModelConfig(
                folder,
                dtype=checkpoint.dtype,
                quantization=quantization,
                skip_tokenizer_init=True,
                enforce_eager=True,
            ),
            load_config=configs.LoadConfig(device=device, use_tqdm_on_load=False),
            **settings,
        )
        with configs.set_current_vllm_config(config):
            model = vllm("model_executor.model_loader").get_model(vllm_config=config)
    return Model(model, config)
