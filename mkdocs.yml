site_name: Notebook Tools
theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
markdown_extensions: [pymdownx.superfences, tables]
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
nav:
  - Start:
      - index.md
      - tutorial.md
  - Guides:
      - writing-tools.md
      - gallery.md
      - publishing.md
      - chat.md
      - evaluation.md
      - providers.md
      - mcp.md
      - service.md
      - agents.md
      - runtimes.md
      - packages.md
      - porting.md
  - Reference:
      - calls.md
      - publishing-rules.md
      - registry.md
      - serving.md
      - traces.md
      - package-format.md
      - stock-tools.md
      - scanner.md
      - security.md
      - cli.md
      - api.md
  - Contributing:
      - architecture.md
      - development.md
      - benchmarks.md
