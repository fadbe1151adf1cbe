site_name: clcommons
nav:
  - Guide: index.md
  - Arrays: arrays.md
  - Lifetimes: lifetimes.md
  - Algorithms: algorithms.md
  - Drivers and installation: drivers.md
  - Performance: performance.md
  - Coming from other libraries: coming-from.md
  - Architecture: architecture.md
  - API reference: api.md
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: { warn_missing_types: false }
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
            filters: ["!^_", "^__(call|getitem)__$"]
