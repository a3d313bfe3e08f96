# The smoke test's model, as a folder that vLLM can serve offline.
{
  lib,
  fetchurl,
  linkFarm,
}:
let
  revision = "c1899de289a04d12100db370d81485cdf75e47ca";
  fetch =
    file: sha256:
    fetchurl {
      url = "https://huggingface.co/Qwen/Qwen3-0.6B/resolve/${revision}/${file}";
      inherit sha256;
    };
in
linkFarm "Qwen3-0.6B" (
  lib.mapAttrs fetch {
    "config.json" = "660db3b73d788119c04535e48cf9be5f55bc3100841a718637ae695b442f27dd";
    "generation_config.json" = "2325da0f15bb848e018c5ae071b7943332e9f871d6b60e2ed22ca97d4cb993d2";
    "model.safetensors" = "f47f71177f32bcd101b7573ec9171e6a57f4f4d31148d38e382306f42996874b";
    "tokenizer.json" = "aeb13307a71acd8fe81861d94ad54ab689df773318809eed3cbe794b4492dae4";
    "tokenizer_config.json" = "d5d09f07b48c3086c508b30d1c9114bd1189145b74e982a265350c923acd8101";
  }
)
