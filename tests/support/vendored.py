"""Make the `tiny` kernel take its answer from a vendored library that build.toml does not list."""


def vendor(tiny):
    """Return the library's 400 headers, each of which is included."""
    names = [f"lib/part{part}/file{file}.hpp" for part in range(20) for file in range(20)]
    for name in names:
        tiny.write(f"third_party/{name}", f"// {name}\n")
    tiny.write(f"third_party/{names[-1]}", '#define VALUE "one"\n')
    tiny.write("third_party/value.h", "".join(f"#include <{name}>\n" for name in names))
    tiny.edit("build.toml", '["include"]', '["third_party"]')
    return [f"third_party/{name}" for name in names]
