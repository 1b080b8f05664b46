site_name: ray-sweeps
site_dir: build/site
strict: true
theme: {name: material, font: false}  # which would come from the network
plugins: [search, offline]
extra: {polyfills: [assets/iframe-worker.js]}  # under this name, it replaces the one that `offline` would fetch
extra_css: [assets/tables.css]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - concepts.md
  - troubleshooting.md
  - How to:
      - how-to/script.md
      - how-to/config-files.md
      - how-to/hugging-face.md
      - how-to/lightning.md
      - how-to/reinforcement-learning.md
      - how-to/several-gpus.md
      - how-to/two-machines.md
      - how-to/slurm.md
      - how-to/resuming.md
      - how-to/steering.md
      - how-to/following.md
      - how-to/comparing.md
      - how-to/small-to-large.md
      - how-to/several-objectives.md
      - how-to/final-model.md
      - how-to/ray-tune.md
      - migrating.md
      - upgrading.md
  - Reference:
      - reference/keys.md
      - reference/flags.md
      - reference/search.md
      - reference/scripts.md
      - reference/files.md
      - reference/task.md
      - reference/training.md
      - reference/gpus.md
      - reference/results.md
      - trial-process.md
  - The project:
      - benchmarks.md
      - architecture.md
      - reference/record.md
