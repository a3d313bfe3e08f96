# One layer for each group of the lock.
{
  gfx,
  installWheels,
  python,
}:
let
  inherit (fromTOML (builtins.readFile ./groups.toml)) groups;

  # These are used without the engine. Every other group holds only what it adds to the engine's.
  standalone = [
    "build"
    "engine"
    "tool"
  ];

  layer =
    group: _:
    installWheels {
      name = "wheels-${group}";
      # Triton is a layer of its own, since it can come from source.
      wheels = builtins.filter (wheel: wheel.name != "triton") (
        gfx.selectWheels {
          inherit group;
          python = python.pythonVersion;
          less = if builtins.elem group standalone then [ ] else [ "engine" ];
        }
      );
    };
in
builtins.mapAttrs layer groups
