# nixpkgs' AITER package, built from another source. nixpkgs' own edits are written for its own, much older release.
{ aiter, src }:
aiter.overrideAttrs (old: {
  inherit src;
  version = src.version or "0+g${src.shortRev or "0"}";

  # AITER merges header folders with shutil as it compiles. That copies the store's read-only modes, so that the
  # second copy fails for anyone but root.
  postPatch = ''
    if [ -z "$(ls -A 3rdparty/composable_kernel)" ]; then
      echo "vllm-gfx: AITER's source lacks its submodule. Give the flake input as git+URL?submodules=1."
      exit 1
    fi
    copy='subprocess.check_call(["cp", "-rfL", "--no-preserve=mode"'
    substituteInPlace csrc/cpp_itfs/utils.py \
      --replace-warn 'shutil.copytree(include, include_dir, dirs_exist_ok=True)' "$copy, include + '/.', include_dir])" \
      --replace-warn 'shutil.copy(include, include_dir)' "$copy, include, include_dir])"
  '';

  # It asks for FlyDSL and Triton, which it needs only to run, and which the engine has from the wheel lock.
  pypaBuildFlags = [ "--skip-dependency-check" ];
  dontCheckRuntimeDeps = true;
  env = old.env or { } // {
    AITER_USE_SYSTEM_TRITON = "1";
  };
})
