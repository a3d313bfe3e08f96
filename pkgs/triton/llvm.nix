# The LLVM that Triton's release names, by nixpkgs' recipe. Its own tests and manuals are left out.
{
  fetchCommit,
  gfx,
  platform,
}:
(platform.triton-llvm.override {
  buildDocs = false;
  buildMan = false;
  buildTests = false;
  llvmProjectsToBuild = [
    "lld"
    "llvm"
    "mlir"
  ];
}).overrideAttrs
  {
    version = "for-triton-${gfx.pins.triton-source.version}";
    src = fetchCommit gfx.pins.triton-llvm;
    # nixpkgs' edits remove tests of the commit that it has.
    patches = [ ];
    postPatch = "chmod -R u+w mlir";
  }
