# The Python of torchaudio's wheel, which resamples sound and makes spectrograms. vLLM calls nothing of its compiled
# part, and nixpkgs' build for ROCm may be in no cache.
{
  lib,
  gfx,
  installWheels,
  python,
}:
installWheels {
  pname = "torchaudio";
  inherit (gfx.pins.torchaudio) version;
  wheels = [ (gfx.pins.torchaudio // { name = "torchaudio"; }) ];
  postInstall = "find $out/${python.sitePackages} -name '*.so*' -type f -delete";
  passthru.pythonImportsCheck = [ "torchaudio" ];
  meta.license = lib.licenses.bsd2;
}
