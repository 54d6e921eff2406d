site_name: priorsvm
theme:
  name: readthedocs
  highlightjs: false
nav:
  - Start: index.md
  - Jobs:
      - guides/credit.md
      - guides/screening.md
      - guides/churn.md
  - Guides:
      - decisions.md
      - costs.md
      - comparing.md
      - report.md
      - reasons.md
      - schemes.md
      - rules.md
      - solvers.md
      - modelling.md
      - regression.md
      - laboratory.md
      - scale.md
      - files.md
  - Lessons:
      - lessons/1-bayes-rule.md
      - lessons/2-hinge-loss.md
      - lessons/3-costs-and-regions.md
      - lessons/4-rules-and-confidences.md
      - lessons/5-convergence.md
      - lessons/6-your-own-scheme.md
  - Reference:
      - api.md
      - measurements.md
      - limits.md
      - sources.md
      - departures.md
      - architecture.md
      - contributing.md
validation:
  anchors: warn
markdown_extensions:
  - tables
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
