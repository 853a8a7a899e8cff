# `make docs` builds the site into build/site, and `.venv/bin/mkdocs serve` shows it with its search.
site_name: ginfeed
site_description: Repeatable, resumable and fast image batches for TensorFlow, JAX and PyTorch, configured in gin.
site_dir: build/site
use_directory_urls: false  # so that links also work when the site is opened from disk
exclude_docs: |
  generate.py
  __pycache__/

theme:
  name: mkdocs
  highlightjs: false  # it would be fetched from the network
  navigation_depth: 3

plugins:
  - search:
      separator: '[\s\-.`@()=,/]+'  # so that `flip` finds `@augment.flip()`

# Under --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Configs: config.md
      - Common steps: common-steps.md
  - Jobs:
      - Classification: classification.md
      - Self-supervised learning: self-supervised.md
      - Segmentation: segmentation.md
      - Detection: detection.md
      - Images with text: text.md
      - Video: video.md
      - Tiles and pairs: tiles.md
      - Other kinds of image: images.md
      - Mixing, selecting and batching: mixing.md
      - Scaling out: scaling.md
      - Serving: serving.md
      - Plugins: plugins.md
  - Guides:
      - Files and arrays: data.md
      - Records and shards: records.md
      - Trainers: trainers.md
      - Reproducibility and resuming: reproducibility.md
      - Previewing and debugging: previewing-and-debugging.md
      - Published recipes: recipes.md
      - Coming from other code: migration.md
  - Reference:
      - Python API: api.md
      - Steps and sources: steps.md
      - Presets and overlays: presets.md
      - Macros: macros.md
      - Commands: commands.md
      - Stored formats: formats.md
      - Limits: limits.md
  - About:
      - When to use ginfeed: choosing.md
      - Performance: performance.md
      - Architecture: architecture.md
