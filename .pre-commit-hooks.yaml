- id: exportpipe-check
  name: exportpipe check
  description: Finds every fault in exportpipe configs, without running any model code.
  entry: exportpipe check --quiet
  language: python
  language_version: python3.14
  # Files that start with an underscore are bases, and are checked through the configs that extend them.
  files: (^|/)configs/(.*/)?[^_/][^/]*\.ya?ml$
  require_serial: true
