# A kernel's variants, as select.nix chooses them, for Nix's own system and those that are cross-built.
kernel:
let
  inherit (import ./util.nix) system;
  inherit (kernel) toolbox;
  bySystem = builtins.mapAttrs (
    _: toolchains: import ./select.nix { inherit toolchains; inherit (toolbox) tvmFfiVersion; } kernel
  ) (toolbox.crossToolchains // { ${system} = toolbox.toolchains; });
  native = bySystem.${system};
  # A noarch variant serves every system.
  others = if kernel.noarch then [ ] else builtins.attrValues (removeAttrs bySystem [ system ]);
  everywhere = key: builtins.concatMap (selection: selection.${key}) ([ native ] ++ others);
  selectionOf = toolchain: bySystem.${toolchain.system};
in
native
// {
  released = everywhere "released";
  bundled = everywhere "bundled";
  loadedBy = toolchain: (selectionOf toolchain).loadedBy toolchain;
  supports = toolchain: (selectionOf toolchain).supports toolchain;
}
