# yaml-language-server: $schema=../schemas/exportpipe.schema.json
extends: audio.yaml
dims:
  length: {multiple_of: null}
