site_name: ptok
strict: true
exclude_docs: "*.py"
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Quick start: index.md
  - Concepts: concepts.md
  - Using:
      - Composing token types: composing.md
      - Config: config.md
      - Data: data.md
      - Commands: commands.md
      - Training: training.md
      - Evaluation: evaluation.md
      - Imagination: imagination.md
      - Continuous latents and BAGEL: latents.md
      - In the browser: serve.md
  - Extending:
      - Tutorial: tutorial.md
      - Plugins: plugins.md
  - Measured:
      - Results: results.md
      - Performance: performance.md
  - Reference:
      - The papers: papers.md
      - Options: reference/options.md
      - Command line: reference/cli.md
      - Hooks and interfaces: reference/hooks.md
