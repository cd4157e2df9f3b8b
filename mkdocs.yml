site_name: lyamap
site_description: Mocks and 3D maps of the Lyman-alpha forest
use_directory_urls: false  # so that site/index.html opens without a server
strict: true

theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 3
extra_css: [docs/site/style.css, docs/site/code.css]

# The hooks lay the site out as the repository is, so paths here start at its root.
hooks: [docs/site/hooks.py]
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md, examples, src]
nav:
  - Home: README.md
  - Guide:
      - docs/forest.md
      - docs/lightcones.md
      - docs/correlate.md
      - docs/mocks.md
      - docs/snapshots.md
      - docs/evolve.md
      - docs/maps.md
      - docs/surveys.md
      - docs/structures.md
      - docs/matter.md
      - docs/scale.md
      - examples/README.md
  - Reference:
      - docs/api.md
      - docs/glossary.md
      - docs/formats.md
      - docs/methods.md
      - docs/measurements.md
  - Project:
      - CONTRIBUTING.md
      - docs/architecture.md
      - CHANGELOG.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
