site_name: dask-coded
site_dir: build/site
strict: true
theme: readthedocs
validation:
  anchors: warn
nav:
  - Start: index.md
  - Guide: [protect.md, coded-arrays.md, multiply.md, estimators.md, deploying.md]
  - Background: [failures.md, how-it-works.md, cost-model.md, benchmarks.md]
  - Reference: [api.md, accuracy.md, reference.md, contributing.md]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            show_root_heading: true
            show_root_full_path: false
            show_source: false
