# `make docs` builds the manual into site/. Neither the build nor the pages fetch anything from another host.
site_name: Stoker
site_description: A fast drop-in data pipeline for PyTorch
strict: true
use_directory_urls: false # So that site/index.html also opens without a server.

theme:
  name: readthedocs
  highlightjs: false # It would come from another host. Pygments colours the code instead.
  navigation_depth: 2
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

hooks: [tools/site_examples.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false # Read the source, and import nothing.
            docstring_section_style: list
            extensions: [griffe_sphinx] # Reads the `#:` comments of attributes.
            filters:
              - "!^_"
              - "!^(check_worker_number_rationality|pad_columns|patch|stream_fusion|takes_columns|weights)$"
              - "!^(resources|train_list)$"
            inherited_members: [__init__, register]
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_labels: false
            show_bases: false
            show_root_toc_entry: false
            show_source: false

nav:
  - index.md
  - Getting started:
      - install.md
      - from-torch.md
      - basics.md
      - examples.md
  - Guides by task:
      - images.md
      - masks-and-yolo.md
      - text.md
      - tables.md
      - remote.md
      - streams.md
      - gpu.md
      - distributed.md
      - frameworks.md
  - While you train:
      - checkpoints.md
      - speed.md
      - bottleneck.md
      - looking.md
  - Reference:
      - datasets.md
      - ready-datasets.md
      - transforms.md
      - collation.md
      - cli.md
      - differences.md
      - limits.md
      - benchmarks.md
  - API:
      - api/stoker.md
      - api/datasets.md
      - api/transforms.md
      - api/functional.md
      - api/tv_tensors.md
      - api/collate.md
      - api/samplers.md
      - api/io.md
      - api/interop.md
  - Contributing:
      - architecture.md
      - native.md
      - core.md
