site_name: Kiln
site_description: Builds PyTorch compute kernels that kernels.get_kernel loads
theme:
  name: readthedocs
  # It would be fetched from another host.
  highlightjs: false
markdown_extensions:
  - toc:
      permalink: true
# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Guide:
      - guide/tutorial.md
      - guide/migrating.md
      - guide/building.md
      - guide/linking.md
      - guide/generating.md
      - guide/several-kernels.md
      - guide/testing.md
      - guide/backward.md
      - guide/layers.md
      - guide/verifying.md
      - guide/inline.md
      - guide/bindings.md
      - guide/operators.md
      - guide/releasing.md
      - guide/arm.md
      - guide/wheels.md
      - guide/nix.md
      - guide/troubleshooting.md
  - Reference:
      - Commands: reference/commands.md
      - reference/build-toml.md
      - reference/checks.md
      - reference/formats.md
      - reference/error-codes.md
      - reference/stability.md
      - reference/limits.md
      - reference/tested.md
      - reference/benchmarks.md
      - reference/glossary.md
  - Internals:
      - internals/architecture.md
      - internals/optimisations.md
