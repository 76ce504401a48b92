"""Write a package that is one script."""

from derivation import out, spec

if __name__ == "__main__":
    script = out() / "bin" / spec()["name"]
    script.parent.mkdir(parents=True)
    script.write_text(spec()["text"])
    script.chmod(0o755)
