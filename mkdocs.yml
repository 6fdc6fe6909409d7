site_name: dntest
site_description: Test neural networks inside a DVC pipeline.
site_dir: build/site
use_directory_urls: false # So that the pages also open from the disk.
strict: true

theme:
  name: mkdocs
  color_mode: auto
  highlightjs: false # It would be fetched from another host.
  navigation_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: {show_root_heading: true, show_source: false, heading_level: 2, members_order: source, docstring_section_style: list}

hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/

markdown_extensions:
  - toc: {permalink: "#"}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - compare.md
      - models-and-data.md
      - formats.md
      - tasks.md
      - gates.md
      - investigating.md
      - causes.md
      - labelling.md
      - methods.md
      - ci.md
      - plugins.md
  - Concepts: concepts.md
  - Reference:
      - reference.md
      - api.md
  - Evidence:
      - meter.md
      - measurements.md
      - performance.md
      - studies.md
