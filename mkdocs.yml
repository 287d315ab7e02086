site_name: torchrec_io
strict: true
validation:
  anchors: warn
  omitted_files: warn
not_in_nav: /examples/
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/site_pages.py]
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions: [admonition, pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true, toc_depth: 3}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            allow_inspection: false
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            extensions: [docs/section_names.py]
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - Home: index.md
  - Start:
      - Tutorial: tutorial.md
      - Installing: installing.md
  - Guides:
      - Classification: classification.md
      - Detection and segmentation: detection.md
      - Robot episodes and clips: steps.md
      - Language models: packing.md
      - Tables: tables.md
      - Lightning: lightning.md
      - Hugging Face Trainer: hugging-face.md
      - Buckets: remote.md
      - A job that waits for data: waiting.md
      - From tf.data, DALI or tfrecord: migrating.md
      - Short answers: recipes.md
  - Topics:
      - Reading: reading.md
      - Features: features.md
      - Transforms: transforms.md
      - Many GPUs: distributed.md
      - Formats: formats.md
      - TFDS: tfds.md
      - Writing: writing.md
      - Errors and damage: damage.md
  - Reference:
      - API: api.md
      - The command: command.md
      - Performance: performance.md
      - Indexes and saved states: stored-data.md
      - Development: development.md
      - Changelog: CHANGELOG.md
