# Which of the `entries` a link may lead to. Nix reads through a link, but never says where it
# leads, so this goes by content. A copy of the target counts too, which does no harm.
entries: link:
let
  inherit (builtins) all attrNames attrValues filter hashFile head match pathExists readDir;

  # Reading a file as a folder is an error that nothing can catch, so first ask for one child.
  isAlike =
    entry:
    let
      names = attrNames entry.listing;
      # Older versions of Nix do not find a child that links to nothing.
      child = head (filter (name: entry.listing.${name} != "symlink") names ++ names);
    in
    names != [ ] && pathExists (link.file + "/${child}") && readDir link.file == entry.listing;
  alike = filter isAlike entries;
  hasContentOf =
    file: entry:
    if entry.type == "directory" then
      readDir file == entry.listing && all (child: hasContentOf (file + "/${child.name}") child) (attrValues entry.children)
    else
      entry.type != "regular" || hashFile "sha256" file == entry.hash;

  hash = builtins.addErrorContext "kiln: [outside-repository] ${link.path} links to nothing, or out of the repository" (
    hashFile "sha256" link.file
  );
  # The likelier files come first, since each one must be read.
  suffixOf = entry: match ".*[.]([^.]*)" entry.name;
  among = isLikely: filter (entry: entry.type == "regular" && isLikely entry && entry.hash == hash) entries;
  tries = [
    (among (entry: entry.name == link.name))
    (among (entry: suffixOf entry == suffixOf link))
    (among (_: true))
  ];
in
rec {
  folders = if builtins.length alike > 1 then filter (hasContentOf link.file) alike else alike;
  # Ask only of a link that a build needs: if it is broken, newer versions of Nix fail here.
  files =
    if folders != [ ] || !pathExists link.file then
      [ ]
    else
      builtins.foldl' (found: more: if found == [ ] then more else found) [ ] tries;
  # Ask only of a link that should lead to a folder.
  isBroken = !pathExists "${toString link.file}/.";
}
