# The repository around a kernel, as a tree of entries. A folder or a file is read at most once,
# and only when something asks for it.
{
  # The kernel's folder.
  path,
  # Null in a flake. Otherwise `top`, and `linked`: the paths in it that the kernel's links use.
  checkout,
}:
let
  inherit (import ./util.nix) optional partsOf;
  inherit (builtins) attrValues concatMap filter head length mapAttrs match tail;

  # Nix copies a flake's whole repository to the store, even if the flake is in a subfolder.
  text = builtins.unsafeDiscardStringContext (toString path);
  inStore = builtins.substring 0 (builtins.stringLength builtins.storeDir + 1) text == "${builtins.storeDir}/";
  depth =
    if checkout != null then
      length (partsOf text) - length (partsOf checkout.top)
    else if inStore then
      length (partsOf text) - length (partsOf builtins.storeDir) - 1
    else
      0;
  climbed = builtins.foldl' (
    { folder, parts }: _: { folder = dirOf folder; parts = [ (baseNameOf folder) ] ++ parts; }
  ) { folder = path; parts = [ ]; } (builtins.genList (index: index) depth);

  entryAt =
    parent: name: type:
    let
      entry = rec {
        inherit name parent type;
        # From the repository's top, which has "".
        path = if parent == null || parent.path == "" then name else "${parent.path}/${name}";
        file = if parent == null then climbed.folder else parent.file + "/${name}";
        listing = if type == "directory" then builtins.readDir file else { };
        children = mapAttrs (entryAt entry) listing;
        directives = import ./directives.nix path file;
        targets = import ./links.nix searched entry;
        hash = builtins.hashFile "sha256" file;
      };
    in
    entry;
  top = entryAt null "" "directory";
  at = builtins.foldl' (entry: name: entry.children.${name}) top;
  allBelow = entry: [ entry ] ++ concatMap allBelow (attrValues entry.children);
  # A checkout may hold environments and data sets, so Kiln's commands say where to look.
  searched =
    if checkout == null then allBelow top else concatMap (linked: allBelow (at (partsOf linked))) checkout.linked;

  # Where the parts of a path lead from `entry`: to `end`s, through what is `passed`, or `out`.
  walk =
    step: entry: parts:
    if parts == [ ] then
      [ { end = entry; } ]
    else if entry.type == "symlink" then
      [ { passed = entry; } ]
      ++ optional entry.targets.isBroken { out = entry; }
      ++ concatMap (folder: walk step folder parts) entry.targets.folders
    else if entry.type != "directory" then
      [ ]
    else if head parts == "." then
      walk step entry (tail parts)
    else if head parts != ".." then
      step entry parts
    else if entry.parent == null then
      [ { out = entry; } ]
    else
      [ { passed = entry; } ] ++ walk step entry.parent (tail parts);
  byName = entry: parts: if entry.listing ? ${head parts} then walk byName entry.children.${head parts} (tail parts) else [ ];
  byPattern =
    visible: entry: parts:
    let
      onward = walk (byPattern visible);
      pattern = head parts;
      matching = filter (child: builtins.elem child.name (import ./patterns.nix [ child.name ] [ pattern ])) (visible entry);
    in
    if pattern == "**" then
      onward entry (if tail parts == [ ] then [ "*" ] else tail parts)
      ++ concatMap (child: if child.type == "directory" then onward child parts else [ ]) (visible entry)
    else if entry.listing ? ${pattern} then
      onward entry.children.${pattern} (tail parts)
    else
      concatMap (child: onward child (tail parts)) matching;
in
{
  inherit top searched;
  kernel = at (map builtins.unsafeDiscardStringContext climbed.parts);
  # The kernel's path from the top.
  place = builtins.unsafeDiscardStringContext (builtins.concatStringsSep "/" climbed.parts);
  # An absolute path leads nowhere.
  follow = entry: name: if match "/.*" name == null then walk byName entry (partsOf name) else [ ];
  # The same with wildcards, which match only the children that `visible` gives.
  matching = visible: entry: name: if match "/.*" name == null then walk (byPattern visible) entry (partsOf name) else [ ];
}
