"""FP4 checkpoints as each tool exports them. NVFP4's fused matrices have different scales, as real ones may."""

from dataclasses import dataclass

import torch

from vllm_gfx_card.quantized_weights import Format, Kind


@dataclass(frozen=True)
class Export(Format):
    def config(self):
        if self.method == "modelopt":
            ignored = ["lm_head", "*.mlp.gate"]
            return {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16, "ignore": ignored}
        if self.method != "quark":
            return super().config()

        def scheme(is_dynamic):
            fp4 = {"dtype": "fp4", "qscheme": "per_group", "group_size": self.group, "is_dynamic": is_dynamic}
            fp8 = {"dtype": "fp8_e4m3", "qscheme": "per_tensor", "is_dynamic": False}
            return [fp4, fp8] if self.kind == Kind.NVFP4 else fp4 | {"scale_format": "e8m0"}

        return {
            "quant_method": "quark",
            "global_quant_config": {"weight": scheme(False), "input_tensors": scheme(True)},
            "export": {"kv_cache_group": [], "pack_method": "reorder"},
            "exclude": ["lm_head", "model.layers.0.mlp.gate"],
            "layer_quant_config": {},
            "layer_type_quant_config": {},
        }

    def tensors(self, matrix):
        stored = super().tensors(matrix)
        if self.kind == Kind.NVFP4:
            factor = 2 ** (int(matrix.values.sum()) % 5)
            stored["weight_scale"] = (matrix.scales.float() / factor).to(matrix.scales.dtype)
            stored["weight_global_scale"] /= factor
        if self.method == "compressed-tensors":
            return stored
        stored["weight"] = stored.pop("weight_packed")
        if self.kind == Kind.NVFP4:
            stored["weight_scale_2"] = 1 / stored.pop("weight_global_scale")[0]
            stored["input_scale" if self.method == "modelopt" else "input_scale_2"] = torch.tensor(0.01)
        return stored


EXPORTS = [
    *(Export(method, 16, kind=Kind.NVFP4) for method in ("compressed-tensors", "modelopt", "quark")),
    Export("quark", 32, kind=Kind.MXFP4),
]
