site_name: fedbold
site_description: Carry a resting-state fMRI classifier between hospitals while every scan stays at its site
# The built pages open from a folder. Only their search needs `mkdocs serve`.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start: index.md
  - Tasks:
      - first-report.md
      - joining.md
      - deployment.md
      - scenarios.md
  - At a site:
      - data.md
      - extracting.md
      - scores.md
      - privacy.md
  - Python: python-api.md
  - How it works:
      - methods.md
      - federation.md
      - differential-privacy.md
      - architecture.md
  - Results: results.md
  - Reference:
      - site-client: reference/site-client.md
      - coordinator: reference/coordinator.md
      - scenario: reference/scenario.md
      - reference/api.md
      - reference/study-file.md
      - reference/outputs.md
      - CHANGELOG.md

theme:
  name: mkdocs
  navigation_depth: 3
  # The highlighter would come from another host.
  highlightjs: false

extra_css: [reference/style.css]

hooks: [docs/hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [common, server, client, scenarios]
          options:
            preload_modules: [fedbold_common]
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
            show_bases: false
            show_labels: false
            filters: ["!^_"]
