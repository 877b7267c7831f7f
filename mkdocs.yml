site_name: onnxloom
site_description: Build, run, validate and differentiate ONNX models.
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: teal}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal}
hooks: [scripts/manual_hooks.py]
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences, toc: {permalink: true}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            filters: ["!^_"]
            docstring_options: {warn_missing_types: false}
nav:
  - index.md
  - tour.md
  - Check and repair:
      - exporting.md
      - validation.md
      - compare-failed.md
      - repair.md
      - quantization.md
  - Run:
      - command-line.md
      - backends.md
      - text-and-speech.md
      - sequences.md
      - streaming.md
      - reference.md
      - signature.md
      - files.md
  - Differentiate and train:
      - gradients.md
      - training.md
  - Build:
      - layers.md
      - building.md
      - recurrent.md
  - Recipes:
      - recipes/export-lstm.md
      - recipes/saliency.md
      - recipes/text-classifier.md
      - recipes/teach-an-answer.md
  - Reference:
      - api/executor.md
      - api/interchange.md
      - api/functions.md
      - api/layers.md
      - operators.md
      - glossary.md
      - benchmarks.md
  - Project:
      - architecture.md
      - contributing.md
      - changelog.md
