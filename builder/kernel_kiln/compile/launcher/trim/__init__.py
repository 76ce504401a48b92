"""Replace Torch's umbrella headers, which include all of it, with the parts that a source uses."""
