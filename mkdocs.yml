site_name: phasejax
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  anchors: warn
theme: readthedocs
markdown_extensions:
  - pymdownx.snippets: { check_paths: true }
  - toc: { permalink: true, toc_depth: 3 }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members: false
            force_inspection: true # the fields of a `Value` become its arguments only when it is imported
            merge_init_into_class: true
            docstring_options: { warnings: false }
nav:
  - index.md
  - tutorial.md
  - From your data:
      [measured-patterns.md, ptychography.md, fourier-ptychography.md, holograms.md, bragg.md, measured-images.md, stacks.md, checks.md]
  - Design: [systems.md, modulator.md, mask-design.md, own-models.md]
  - Generated shots: [generated-shot.md, own-optics.md]
  - Reference: [methods.md, files.md, conventions.md, speed.md, figures.md, api.md, changelog.md, architecture.md]
